"""Quantisation against TensorFlow, bit for bit: an error in the last place can move a value a whole level."""

import itertools

import numpy as np
import pytest

from tests.support.kernels import AGREES, DECLINES, RAISES, check, sample

pytestmark = pytest.mark.tensorflow

MODES = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
RANGES = [
    tuple(np.float32(pair))
    for pair in [(-6, 6), (0, 255), (-0.37, 2.9), (0.3, 7.1), (-5.3, -1.1), (-128, 127)]
]
LOWS, HIGHS = np.float32([-1.3, 0, -4]), np.float32([2.2, 3.5, 0.7])
X = np.concatenate([sample("float32", 3001), np.arange(-130, 260, 0.5, np.float32)])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["quint8", "qint8", "quint16", "qint16", "qint32"])
def test_dequantize(mode, dtype):
    if (mode, dtype) == ("SCALED", "qint32"):
        assert check("Dequantize", np.int32(1), *RANGES[0], T=dtype, mode=mode, may_decline=True) == DECLINES
        return
    limits = np.iinfo(dtype[1:])
    x = np.linspace(limits.min, limits.max, 258).astype(dtype[1:])
    for bounds, narrow in itertools.product([*RANGES, np.float32([2, 2])], [False, True]):
        assert (
            check("Dequantize", x, *bounds, T=dtype, mode=mode, narrow_range=narrow, shapes=False) == AGREES
        )
    outcome = check("Dequantize", x.reshape(2, 3, -1), LOWS, HIGHS, T=dtype, mode=mode, axis=1)
    assert outcome == (RAISES if mode == "MIN_FIRST" else AGREES)
    outcome = check("Dequantize", x, *RANGES[2], T=dtype, mode=mode, dtype="bfloat16")
    assert outcome == (AGREES if mode == "MIN_COMBINED" else RAISES)
    assert check("Dequantize", x, LOWS, HIGHS, T=dtype, mode=mode) == RAISES
    assert check("Dequantize", x, *RANGES[0], T=dtype, mode=mode, axis=-2, may_decline=True) == DECLINES


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["quint8", "qint8", "quint16", "qint16"])
def test_quantize(mode, dtype):
    attrs = {"T": dtype, "mode": mode}
    for bounds, narrow in itertools.product([*RANGES, np.float32([0, 0])], [False, True]):
        if mode == "SCALED" and dtype.startswith("qu") and bounds[1] < 0:
            continue  # no scale takes a negative range to unsigned integers
        assert check("QuantizeV2", X, *bounds, narrow_range=narrow, shapes=False, **attrs) == AGREES
    outcome = check("QuantizeV2", X, *RANGES[-1], round_mode="HALF_TO_EVEN", **attrs)
    assert outcome == (AGREES if mode == "SCALED" else RAISES)
    outcome = check("QuantizeV2", X[:300].reshape(2, 3, -1), LOWS, HIGHS, axis=1, **attrs)
    assert outcome == (RAISES if mode == "MIN_FIRST" else AGREES)
    assert check("QuantizeV2", X, np.float32(1), np.float32(0), **attrs) == RAISES


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("range_given", [False, True])
@pytest.mark.parametrize("signed", [False, True])
def test_quantize_and_dequantize(dtype, range_given, signed):
    x, attrs = X.astype(dtype), {"range_given": range_given, "signed_input": signed}
    for bounds, rounding, narrow in itertools.product(RANGES, ["HALF_TO_EVEN", "HALF_UP"], [False, True]):
        options = {"round_mode": rounding, "narrow_range": narrow, "shapes": False} | attrs
        outcome = check("QuantizeAndDequantizeV2", x, *np.array(bounds, dtype), may_decline=True, **options)
        assert outcome == (DECLINES if range_given and not signed and bounds[1] < 0 else AGREES)
    bounds = LOWS.astype(dtype), HIGHS.astype(dtype)
    outcome = check("QuantizeAndDequantizeV4", x[:300].reshape(2, 3, -1), *bounds, axis=1, **attrs)
    assert outcome == (RAISES if range_given else AGREES)
    assert check("QuantizeAndDequantizeV3", x, bounds[0][0], bounds[1][0], np.int32(5), **attrs) == AGREES
    assert check("QuantizeAndDequantizeV3", x, bounds[0][0], bounds[1][0], np.int32(0), **attrs) == RAISES


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("bits", [2, 8, 16])
def test_fake_quant(bits, narrow):
    attrs = {"num_bits": bits, "narrow_range": narrow}
    for low, high in RANGES:
        assert check("FakeQuantWithMinMaxArgs", X, min=low, max=high, **attrs) == AGREES
        assert check("FakeQuantWithMinMaxVars", X, low, high, **attrs) == AGREES
    assert check("FakeQuantWithMinMaxVars", X, np.float32(0), np.float32(0), **attrs) == AGREES
    for highs in (HIGHS, HIGHS * np.float32([1, 0, 1])):
        assert (
            check("FakeQuantWithMinMaxVarsPerChannel", X[:3000].reshape(-1, 3), LOWS, highs, **attrs)
            == AGREES
        )
    assert check("FakeQuantWithMinMaxVarsPerChannel", X, LOWS, HIGHS, **attrs) == RAISES
    assert check("FakeQuantWithMinMaxArgs", X, min=1.0, max=1.0, **attrs) == RAISES


@pytest.mark.parametrize("bounds", RANGES)
def test_quantized_layer(bounds):
    a, b = sample("uint8", (7, 33), scale=40), sample("uint8", (5, 33), seed=1, scale=40)
    types = {"T1": "quint8", "T2": "quint8"}
    assert check("QuantizedMatMul", a, b, *bounds, *RANGES[2], transpose_b=True, **types) == AGREES
    assert check("QuantizedMatMul", a, b, *bounds, *RANGES[2], **types) == RAISES
    for op in ("QuantizedRelu", "QuantizedRelu6"):
        assert check(op, a, *bounds, Tinput="quint8") == AGREES
    sums = sample("int32", 3000, scale=1e5)
    for wide in (np.float32(bounds), np.float32([-4321.5, 4321.5])):
        assert check("RequantizationRange", sums, *wide, Tinput="qint32") == AGREES
        outcome = check("Requantize", sums, *wide, *bounds, Tinput="qint32", out_type="quint8")
        assert outcome == (RAISES if bounds[0] > 0 else AGREES)
