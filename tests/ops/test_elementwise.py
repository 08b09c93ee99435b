"""Elementwise math, comparison and casts against TensorFlow."""

import itertools

import numpy as np
import pytest

from graphopt.ir import dtypes
from graphopt.ops.common import SMALL_SIZE
from graphopt.ops.evaluate import run_kernel
from graphopt.ops.registry import KernelError, Unsupported
from graphopt.schema.signatures import declared_attrs, has_cpu_kernel, op_signature
from tests.support.kernels import (
    AGREES,
    COMPLEX,
    DECLINES,
    FLOATS,
    NUMBERS,
    RAISES,
    check,
    edge_values,
    make_node,
    run,
    sample,
    tensor,
)

pytestmark = pytest.mark.tensorflow

# The most that each op may differ from TensorFlow on floats, in units of the last place.
UNARY = {
    "Abs": 0, "Neg": 0, "Sign": 0, "Square": 0, "Floor": 0, "Ceil": 0, "Rint": 0, "Round": 0,
    "IsNan": 0, "IsInf": 0, "IsFinite": 0, "Invert": 0, "PopulationCount": 0, "Conj": 0,
    "Sqrt": 2, "Rsqrt": 4, "Reciprocal": 2, "Inv": 2, "Exp": 4, "Expm1": 4, "Log": 4, "Log1p": 4,
    "Sigmoid": 8, "Sin": 2, "Cos": 2, "Tan": 4, "Asin": 4, "Acos": 4, "Atan": 4, "Sinh": 4, "Cosh": 4,
    "Tanh": 8, "Asinh": 4, "Acosh": 4, "Atanh": 4, "Erf": 8, "Erfc": 16,
    "Lgamma": 128, "Ndtri": 8, "Erfinv": 8,
}  # fmt: skip
BINARY = {
    "Add": 0, "AddV2": 0, "Sub": 0, "Mul": 0, "Div": 0, "RealDiv": 0, "TruncateDiv": 0, "FloorDiv": 0,
    "Mod": 0, "TruncateMod": 0, "FloorMod": 0, "Maximum": 0, "Minimum": 0, "SquaredDifference": 0,
    "DivNoNan": 0, "MulNoNan": 0, "Xdivy": 0, "Xlogy": 4, "Xlog1py": 4, "Pow": 4, "Atan2": 4, "NextAfter": 0,
    "Equal": 0, "NotEqual": 0, "Less": 0, "LessEqual": 0, "Greater": 0, "GreaterEqual": 0,
    "ApproximateEqual": 0, "BitwiseAnd": 0, "BitwiseOr": 0, "BitwiseXor": 0, "LeftShift": 0, "RightShift": 0,
    "SigmoidGrad": 2, "TanhGrad": 2, "SqrtGrad": 2, "RsqrtGrad": 2, "ReciprocalGrad": 2, "InvGrad": 2,
}  # fmt: skip
LONG = 67  # reaches TensorFlow's vector code, and the scalar code that finishes after it
REPEATS = 17
GROUP = SMALL_SIZE // REPEATS  # a Session keeps the denormals of larger tensors


def dtypes_of(op):
    allowed = declared_attrs(op_signature(op))["T"].allowed_values.list.type
    types = {name: dtypes.from_numpy(name) for name in NUMBERS}
    return [name for name, t in types.items() if t in allowed and has_cpu_kernel(op, lambda attr, t=t: t)]


def tolerance(ulps, dtype):
    return max(ulps, 2) * 8 if dtype in COMPLEX else ulps


def check_groups(op, operands, **options):
    """Check all the cases that folding accepts, short and long; a declined case must not hide the others."""
    node, _ = make_node(op, *operands, **{name: value for name, value in options.items() if name != "ulps"})
    accepted = [folds(node, case) for case in zip(*operands, strict=True)]
    kept = [operand[accepted] for operand in operands]
    for start in range(0, len(kept[0]), GROUP):
        repeated = [np.repeat(operand[start : start + GROUP], REPEATS) for operand in kept]
        assert check(op, *repeated, shapes=False, **options) == AGREES
    for index in range(0, len(kept[0]), 1 if len(kept[0]) < 40 else 23):
        assert check(op, *(operand[index] for operand in kept), shapes=False, **options) == AGREES
    return sum(accepted)


def folds(node, inputs):
    try:
        with np.errstate(all="ignore"):
            run_kernel(node, [np.asarray(value) for value in inputs], reproducible=True)
    except (KernelError, Unsupported):
        return False
    return True


@pytest.mark.parametrize(("op", "dtype"), [(op, dtype) for op in UNARY for dtype in dtypes_of(op)])
def test_unary(op, dtype):
    ulps = tolerance(UNARY[op], dtype)
    x = sample(dtype, LONG, scale=1)
    if op in ("Ndtri", "Erfinv"):
        x = np.abs(x) / 4
    assert check(op, x, ulps=ulps, atol=2e-15 if op == "Lgamma" else 0, shapes=False) == AGREES
    assert check(op, x[:0].reshape(2, 0)) == AGREES
    assert check_groups(op, [edge_values(dtype)], ulps=ulps) >= 4


@pytest.mark.parametrize(("op", "dtype"), [(op, dtype) for op in BINARY for dtype in dtypes_of(op)])
def test_binary(op, dtype):
    ulps = tolerance(BINARY[op], dtype)
    x, y = sample(dtype, LONG), sample(dtype, LONG, seed=1)
    if dtype not in FLOATS + COMPLEX:
        y = np.abs(y) % 9 + 1
    assert check(op, x, y, ulps=ulps, shapes=False) == AGREES
    edges = edge_values(dtype)[:: 3 if dtype in COMPLEX else 1]
    assert check_groups(op, [np.repeat(edges, len(edges)), np.tile(edges, len(edges))], ulps=ulps) >= 4


SHAPES = [(), (1,), (3,), (0,), (2, 3), (2, 1), (1, 3), (0, 3), (4, 1, 3)]


@pytest.mark.parametrize("op", ["AddV2", "Less", "Equal", "Maximum", "DivNoNan", "Pow", "Xlogy", "Complex"])
def test_broadcasting(op):
    outcomes = {
        check(op, np.abs(sample("float32", a)), np.abs(sample("float32", b, seed=1)), ulps=4)
        for a, b in itertools.combinations_with_replacement(SHAPES, 2)
    }
    assert outcomes == {AGREES, RAISES}


def test_broadcasting_has_a_rank_limit():
    assert check("Mul", sample("float32", (2, 1, 2, 1, 2)), sample("float32", (2, 1, 2, 1))) == AGREES
    assert check("Mul", sample("float32", (2, 1, 2, 1, 2)), sample("float32", (2, 1, 2, 1, 2, 1))) == RAISES
    assert check("Mul", sample("float32", (2,) * 7), sample("float32", (2, 2))) == AGREES


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "Maximum", "Minimum"])
def test_shape_arithmetic(op):
    assert check(op, np.int32([7, -7, 2**31 - 1, 9]), np.int32([2, 2, 2, -4])) == AGREES
    assert check(op, np.int64([[6], [5]]), np.int64([4, 3])) == AGREES


@pytest.mark.parametrize("op", ["Div", "TruncateDiv", "FloorDiv", "Mod", "FloorMod"])
def test_integer_division_by_zero(op):
    assert check(op, np.int32([1, 2]), np.int32([1, 0])) == RAISES
    assert check(op, np.int32([]), np.int32(0)) == AGREES


def test_negative_integer_power():
    assert check("Pow", np.int32([1, 2]), np.int32(-1)) == RAISES


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -0.5, -1])
def test_power_with_scalar_exponent(exponent):
    assert check("Pow", sample("float32", LONG), np.float32(exponent), ulps=4) == AGREES
    check("Pow", np.float32([0, -0.0, -np.inf, np.inf]), np.float32(exponent), may_decline=True)


@pytest.mark.parametrize("op", ["Erf", "Erfc"])
def test_the_quick_error_functions_of_a_session(op):
    x = np.concatenate([np.linspace(-8, 8, 70_001), np.geomspace(1e-30, 1, 500), [np.inf, -np.inf, np.nan]])
    assert check(op, x.astype(np.float32), ulps=UNARY[op], shapes=False) == AGREES


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Maximum", [np.float32(0), np.float32(-0.0)]),
        ("Mul", [np.complex64(np.inf), np.complex64(1j)]),
        ("Sqrt", [np.complex64(complex(-1, -0.0))]),
        ("ClipByValue", [np.float32(1), np.float32(2), np.float32(0)]),
    ],
)
def test_platform_dependent_results_are_declined_only_when_folding(op, inputs):
    assert check(op, *inputs, may_decline=True) == DECLINES
    assert run(op, *inputs, reproducible=False)[0].shape == ()


@pytest.mark.parametrize("op", ["Equal", "NotEqual"])
def test_equal(op):
    assert check(op, tensor(["a", "a\0", ""]), tensor("a")) == AGREES
    assert check(op, np.array([True, False]), np.array(True)) == AGREES
    assert check(op, np.int8([1, 2]), np.int8(1), T="qint8") == AGREES
    for a, b in itertools.combinations(SHAPES, 2):
        assert check(op, sample("int32", a), sample("int32", b), incompatible_shape_error=False) == AGREES


def test_logic():
    x, y = np.array([[True], [False]]), np.array([True, False])
    assert check("LogicalAnd", x, y) == check("LogicalOr", x, y) == check("LogicalNot", x) == AGREES


@pytest.mark.parametrize("op", ["Select", "SelectV2"])
def test_select(op):
    shapes = [(), (1,), (2,), (3,), (2, 3), (0, 3)]
    outcomes = {
        check(op, sample("bool", c, seed=4), sample("int32", a), sample("int32", b, seed=1), may_decline=True)
        for c, a in itertools.product(shapes, shapes)
        for b in {a, (), (3,)}
    }
    assert outcomes == {AGREES, RAISES}
    for dtype in ("string", "bfloat16", "complex64"):
        assert check(op, np.array([True, False]), sample(dtype, 2), sample(dtype, 2, seed=1)) == AGREES


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint8"])
def test_clip(dtype):
    x = sample(dtype, (2, 9))
    for low, high in itertools.product([(), (2, 9), (9,)], repeat=2):
        outcome = check("ClipByValue", x, np.full(low, 1, dtype), np.full(high, 3, dtype))
        assert outcome == (RAISES if (9,) in (low, high) else AGREES)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int32", "uint8"])
def test_add_n(dtype):
    for count in (1, 2, 3, 11):
        terms = [sample(dtype, (2, 5), seed) for seed in range(count)]
        assert check("AddN", terms, ulps=4, atol=1e-5 if count > 2 else 0) == AGREES
    assert check("AddN", [sample(dtype, 2), sample(dtype, 1)]) == RAISES


def test_add_n_edges():
    assert check("AddN", [np.float32([-0.0, 0, np.inf])] * 3) == AGREES
    assert check("AddN", list(np.float32([1e8, 1, -1e8])), may_decline=True) == DECLINES


@pytest.mark.parametrize(("dtype", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_complex_parts(dtype, part):
    for op, ulps in {"Real": 0, "Imag": 0, "ComplexAbs": 4, "Angle": 4}.items():
        assert check(op, sample(dtype, (2, 9)), ulps=ulps, Tout=part) == AGREES
        assert check_groups(op, [edge_values(dtype)], ulps=ulps, Tout=part) >= 4
    assert check("Complex", edge_values(part), edge_values(part)[:, None], Tout=dtype) == AGREES


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_bucketize(dtype):
    assert check("Bucketize", edge_values(dtype), boundaries=[-2.0, 0.0, 0.1, 2.0, 2.0]) == AGREES
    assert check("Bucketize", sample(dtype), boundaries=[1.0, 0.0]) == RAISES


@pytest.mark.parametrize("source", [*NUMBERS, "bool"])
def test_cast(source):
    values = np.concatenate([edge_values(source), sample(source, 8, scale=30)])
    if source in ("float64", "int32", "int64", "uint64"):  # these round differently in two steps than in one
        values = np.append(values, np.array([2049 + 2**-30, 2**30 + 2**22 + 1], source))
    for target in [*NUMBERS, "bool"]:
        assert check_groups("Cast", [values], DstT=target) >= 4


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(FLOATS, 2)))
def test_truncating_cast(source, target):
    values = np.concatenate([edge_values(source), sample(source, 12)])
    if (source, target) in [("float16", "bfloat16"), ("float64", "bfloat16")]:
        assert check("Cast", values, DstT=target, Truncate=True, may_decline=True) == DECLINES
    else:
        assert check_groups("Cast", [values], DstT=target, Truncate=True) >= 12


def test_cast_limits():
    assert check("Cast", np.int64([3, 2**40 + 1, -5]), DstT="int32") == AGREES
    assert check("Cast", np.float32(300.5), DstT="uint8", may_decline=True) == DECLINES
    assert check("Cast", np.float32(2**31), DstT="int32", may_decline=True) == DECLINES
    assert check("Cast", tensor("1"), DstT="int32") == RAISES


def test_bitcast():
    types = ["uint8", "float16", "int32", "float32", "int64"]
    outcomes = {
        check("Bitcast", np.abs(sample(source, shape)), type=target)
        for source, target in itertools.product(types, types)
        for shape in [(), (2,), (3, 4), (0, 2)]
    }
    assert outcomes == {AGREES, RAISES}
    assert run("Bitcast", np.int32(-1), type="float32")[0].tobytes() == b"\xff" * 4
