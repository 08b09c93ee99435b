"""Folded bits depend neither on the CPU's vector instructions nor on how the inputs lie in memory."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphopt.ops.evaluate import infer_outputs
from graphopt.ops.known import Known
from tests.support.kernels import make_node, run

UNARY = [
    "Exp",
    "Expm1",
    "Log",
    "Log1p",
    "Sin",
    "Cos",
    "Tan",
    "Tanh",
    "Sigmoid",
    "Rsqrt",
    "Atan",
    "Sinh",
    "Square",
]
BINARY = ["Mul", "RealDiv", "Pow", "Xlogy", "MatMul"]
REDUCTIONS = ["Sum", "Mean", "Prod", "EuclideanNorm", "Cumsum"]


def digests(layout=np.ascontiguousarray):
    """A hash of each op's result on fixed inputs, which are made without any inexact function."""
    real, imag = np.random.default_rng(0).integers(2**39, 2**40, (2, 96, 96)) / 2**39 - 0.5
    found = {}
    for dtype in ("float16", "float32", "float64", "complex64", "complex128"):
        x = (real + 1j * imag if "complex" in dtype else real).astype(dtype)
        cases = [(op, layout(x)) for op in UNARY]
        cases += [(op, layout(x), layout(x[::-1])) for op in BINARY]
        cases += [(op, layout(x[:12]), np.int32(0)) for op in REDUCTIONS]
        if "complex" not in dtype:
            cases += [("Erf", layout(x))] if dtype != "float64" else []
            cases += [("Atan2", layout(x), layout(x[::-1])), ("L2Loss", layout(x[:2, :8]))]
        for op, *inputs in cases:
            found[f"{op} {dtype}"] = hashlib.sha256(run(op, *inputs)[0].tobytes()).hexdigest()
    return found


def test_without_vector_instructions():
    features = np.show_config("dicts")["SIMD Extensions"].get("found")
    if not features:
        pytest.skip("numpy dispatches on no feature of this CPU")
    plain = {
        "NPY_DISABLE_CPU_FEATURES": " ".join(features),
        "OPENBLAS_CORETYPE": "Nehalem",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-FMA4,-AVX512F",
    }
    script = "import json, tests.ops.test_reproducible as t; print(json.dumps(t.digests()))"
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", script], cwd=root, env=os.environ | plain)
    assert json.loads(output) == digests()


def test_in_another_layout():
    assert digests(np.asfortranarray) == digests()


def partly(*elements):
    return Known.of_elements(np.array(elements, object), np.dtype(np.int32))


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("AddV2", (None, 9)),
        ("Sub", (None, 5)),
        ("Mul", (None, 14)),
        ("FloorDiv", (None, 3)),
        ("Maximum", (None, 7)),
    ],
)
def test_partly_known_shapes_pass_through_arithmetic(op, expected):
    node, _ = make_node(op, np.int32(0), np.int32(0))
    [result] = infer_outputs(node, [partly(None, 7), Known.of(np.array(2, np.int32))])
    assert result.ints() == expected


def test_partly_known_shapes_pass_through_integer_casts_only():
    for target, expected in {"int64": (None, 7), "float32": (None, None)}.items():
        node, _ = make_node("Cast", np.int32(0), DstT=target)
        assert infer_outputs(node, [partly(None, 7)])[0].ints() == expected
