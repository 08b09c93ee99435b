"""Matrix products and Einsum against TensorFlow."""

import itertools

import numpy as np
import pytest

from tests.support.kernels import AGREES, COMPLEX, DECLINES, FLOATS, RAISES, check, sample

pytestmark = pytest.mark.tensorflow

SLACK = {"float16": 0.02, "bfloat16": 0.1, "float64": 1e-14, "complex128": 1e-14}


@pytest.mark.parametrize("dtype", [*FLOATS, *COMPLEX, "int32", "int64"])
def test_types_and_transposes(dtype):
    a, b = sample(dtype, (2, 5, 5), scale=1), sample(dtype, (2, 5, 5), seed=1, scale=1)
    options = {"ulps": 2, "atol": SLACK.get(dtype, 2e-6), "shapes": False}
    for x, y in itertools.product([False, True], repeat=2):
        assert check("MatMul", a[0], b[0], transpose_a=x, transpose_b=y, **options) == AGREES
        assert check("BatchMatMulV2", a, b, adj_x=x, adj_y=y, **options) == AGREES
    check("Einsum", [a, b], equation="bij,bkj->bki", may_decline=a.itemsize == 2, **options)


@pytest.mark.parametrize("op", ["MatMul", "BatchMatMul", "BatchMatMulV2"])
def test_shapes(op):
    outcomes = {
        check(op, sample("int32", a), sample("int32", b))
        for a in [(3,), (2, 3), (2, 0), (0, 3), (4, 2, 3), (1, 2, 3)]
        for b in [(), (3, 1), (0, 2), (4, 3, 2), (5, 1, 3, 2)]
    }
    assert outcomes == {AGREES, RAISES}


def test_mixed_types():
    assert (
        check("BatchMatMulV3", sample("int8", (2, 3), scale=30), sample("uint8", (3, 2)), Tout="int32")
        == AGREES
    )
    x = sample("float32", (2, 3, 3))
    assert check("BatchMatMulV3", x, x, Tout="float32", atol=1e-5) == AGREES


def test_weights_fold_but_cancellation_and_overflow_do_not():
    a, b = sample("float32", (64, 512), scale=1), sample("float32", (512, 64), seed=1, scale=1)
    assert check("MatMul", a, b, atol=1e-4) == AGREES
    assert check("MatMul", np.float32([[1, -1], [np.inf, 0]]), np.float32([[2, 0], [2, 1]])) == AGREES
    assert check("MatMul", np.broadcast_to(np.float32(2), (3, 4)), np.ones((4, 2), np.float32)) == AGREES
    for row in ([1e8, 1, -1e8], [3e38, 3e38, -3e38]):
        assert check("MatMul", np.float32([row]), np.ones((3, 1), np.float32), may_decline=True) == DECLINES


@pytest.mark.parametrize(
    ("equation", "shapes", "outcome"),
    [
        ("ij->ji", [(2, 3)], AGREES),
        ("ii->i", [(3, 3)], AGREES),
        ("iji->", [(3, 2, 3)], AGREES),
        ("->", [()], AGREES),
        ("...i->i...", [(2, 3, 4)], AGREES),
        ("i,j->ij", [(2,), (3,)], AGREES),
        (",i->i", [(), (3,)], AGREES),
        ("abc,cde->abde", [(2, 3, 4), (4, 2, 2)], AGREES),
        ("aecd,abcd->acbe", [(2, 3, 2, 4), (2, 5, 2, 4)], AGREES),
        ("ab,cb->c", [(2, 3), (4, 3)], AGREES),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)], AGREES),
        ("i...j,j->...i", [(2, 4, 3), (3,)], AGREES),
        ("...i,i->", [(3,), (3,)], AGREES),
        ("ij,jk->ik", [(2, 0), (0, 3)], AGREES),
        ("i->ii", [(2,)], DECLINES),
        ("ij,jk->ik", [(2, 1), (3, 3)], RAISES),
        ("ij,jk->ik", [(2, 3)], RAISES),
        ("ij->i", [(2,)], RAISES),
        ("...ij->i", [(2,)], RAISES),
        ("...i->i", [(2, 3)], RAISES),
        ("ii->i", [(2, 3)], RAISES),
        ("ij", [(2, 3)], RAISES),
    ],
)
def test_einsum(equation, shapes, outcome):
    operands = [sample("int32", shape, seed) for seed, shape in enumerate(shapes)]
    assert check("Einsum", operands, equation=equation, may_decline=True) == outcome


def test_cross():
    for dtype in ("float32", "int32"):
        assert check("Cross", sample(dtype, (4, 3)), sample(dtype, (4, 3), seed=1), atol=1e-6) == AGREES
    for shape in [(), (2,)]:
        assert check("Cross", sample("int32", shape), sample("int32", shape)) == RAISES
