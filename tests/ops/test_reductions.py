"""Reductions, scans and segment ops against TensorFlow."""

import itertools

import numpy as np
import pytest

from tests.support.kernels import (
    AGREES,
    COMPLEX,
    DECLINES,
    FLOATS,
    NUMBERS,
    RAISES,
    check,
    edge_values,
    sample,
    tensor,
)

pytestmark = pytest.mark.tensorflow

REAL = [dtype for dtype in NUMBERS if dtype not in COMPLEX]
REDUCTIONS = [(op, dtype) for op in ("Sum", "Mean", "Prod", "EuclideanNorm") for dtype in NUMBERS]
REDUCTIONS += [(op, dtype) for op in ("Max", "Min") for dtype in REAL] + [("All", "bool"), ("Any", "bool")]


def positive(dtype, shape):
    """Values that do not cancel, so that a bound in units of the last place holds for their sums."""
    values = sample("float64", shape, scale=1) ** 2 + 1
    return (values * (1 + 0.25j) if dtype in COMPLEX else values).astype(tensor(0, dtype).dtype)


@pytest.mark.parametrize(("op", "dtype"), REDUCTIONS)
def test_reduction(op, dtype):
    x = positive(dtype, (2, 3, 2)) if dtype in FLOATS + COMPLEX else sample(dtype, (2, 3, 2))
    ulps = 0 if op in ("Max", "Min") else 4
    strict = op != "EuclideanNorm" or dtype in ("float32", "float64", "int32")
    for axes in ([0], [-1], [1], [], [0, 2]):
        check(op, x, np.int32(axes), ulps=ulps, shapes=False, may_decline=not strict)
    for axis in (0, 1):
        check(op, x[:0, 0], np.int32(axis), shapes=False, may_decline=dtype in COMPLEX)


@pytest.mark.parametrize("op", ["Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm", "ArgMax", "ArgMin"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "int8", "int64", "uint64"])
def test_reduction_of_edge_values(op, dtype):
    edges = edge_values(dtype)
    pairs = np.array(list(itertools.product(edges, edges)), edges.dtype)
    outcomes = [
        check(op, row, np.int32(0), ulps=16, may_decline=True, shapes=False)
        for pair in pairs[:: 11 if len(pairs) > 200 else 5]
        for row in (pair, np.tile(pair, 20))
    ]
    assert AGREES in outcomes


@pytest.mark.parametrize("keep_dims", [False, True])
def test_reduction_axes(keep_dims):
    outcomes = {
        check("Sum", sample("int32", shape), np.array(axes, np.int64), keep_dims=keep_dims)
        for shape in [(), (3,), (1, 2), (2, 0, 3)]
        for axes in [0, -1, [], [0, 1], [1, -1], [0, 0], [3], [[0], [2]]]
    }
    assert outcomes == {AGREES, RAISES}


@pytest.mark.parametrize(
    ("op", "values"),
    [
        ("Sum", np.float32([1e8, 1, -1e8])),
        ("Sum", np.float32([3e38, 3e38, -3e38])),
        ("Sum", np.float64([1e20, 1, -1e20])),
        ("Sum", np.ones(5000, np.float16)),
        ("Sum", np.full((200_000, 2), 0.1, np.float32)),
        ("Sum", np.float32([[1e8, 1e8], [1, 1e8], [-1e8, 1e8]])),
        ("Mean", np.float32([3e38, 3e38])),
        ("Prod", np.float32([1e30, 1e30, 1e-30])),
        ("Prod", np.float32([1e-30, 1e-30, 1e30])),
        ("EuclideanNorm", np.float32([1e30, 1])),
        ("EuclideanNorm", np.float32([1e-30, 1e-30])),
        ("Max", np.float32([0, -0.0])),
    ],
)
def test_results_that_depend_on_the_order_are_declined(op, values):
    assert check(op, values, np.int32(0), may_decline=True) == DECLINES


def test_ordinary_sums_are_not_declined():
    assert check("Sum", np.float32([3, -1, -2, 0.5, -0.5]), np.int32(0)) == AGREES
    assert check("Sum", np.ones((200_000, 2), np.float32), np.int32(0)) == AGREES
    assert check("Sum", sample("float32", (256, 512), scale=0.05), np.int32(0), atol=1e-5) == AGREES
    assert check("Sum", positive("bfloat16", (500, 3)), np.int32(0), ulps=1) == AGREES
    assert check("Mean", positive("float32", 1_000_000), np.int32(0), ulps=32) == AGREES


@pytest.mark.parametrize("dtype", FLOATS)
def test_l2_loss(dtype):
    for shape in [(), (0,), (2, 3)]:
        assert check("L2Loss", sample(dtype, shape), ulps=4) == AGREES


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_arg_extremum(op):
    for dtype in [*REAL, "bool"]:
        assert check(op, sample(dtype, (3, 40)), np.int32(1), shapes=False) == AGREES
    assert check(op, np.float32([np.nan, 1, np.nan, 1]), np.int32(0), output_type="int32") == AGREES
    outcomes = {
        check(op, sample("int32", shape), np.array(axis))
        for shape in [(), (3,), (2, 0), (2, 3), (1,) * 8]
        for axis in [0, -1, 2, [0]]
    }
    assert outcomes == {AGREES, RAISES}


@pytest.mark.parametrize("op", ["Cumsum", "Cumprod"])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_scan(op, dtype):
    x = sample(dtype, (3, 20), scale=1)
    for axis, exclusive, reverse in itertools.product([0, -1], [False, True], [False, True]):
        options = {"exclusive": exclusive, "reverse": reverse, "may_decline": dtype in COMPLEX}
        check(op, x, np.int32(axis), shapes=False, **options)
    assert check(op, x, np.int32(2)) == check(op, x, np.int32([0])) == RAISES


def test_scan_edges():
    assert check("Cumsum", np.float32([-0.0, 1e8, 1, -1e8, np.inf]), np.int32(0)) == AGREES
    assert check("Cumsum", np.zeros((0, 2), np.float32), np.int32(0), exclusive=True) == AGREES
    assert check("CumulativeLogsumexp", sample("float32", (3, 9)), np.int32(1), ulps=4, atol=1e-6) == AGREES


@pytest.mark.parametrize("kind", ["Sum", "Prod", "Max", "Min"])
def test_unsorted_segments(kind):
    op = f"UnsortedSegment{kind}"
    for dtype in REAL:
        x = positive(dtype, (5, 2))
        assert check(op, x, np.int32([2, 0, -1, 2, 2]), np.int32(4), ulps=2, shapes=False) == AGREES
    outcomes = {
        check(
            op, sample("int32", shape), np.array(ids, np.int64), np.array(count, np.int32), may_decline=True
        )
        for shape in [(), (2,), (2, 2), (2, 0), (0, 2)]
        for ids in [1, [], [1, 1], [0, 5], [[0, 1], [1, -1]]]
        for count in [2, 0, -1, [2]]
    }
    assert {AGREES, RAISES} <= outcomes


@pytest.mark.parametrize("kind", ["Sum", "Prod", "Max", "Min", "Mean"])
def test_sorted_segments(kind):
    op = f"Segment{kind}"
    for dtype in REAL:
        options = {"ulps": 2, "may_decline": kind == "Prod" and dtype in FLOATS, "shapes": False}
        check(op, positive(dtype, (5, 2)), np.int32([0, 0, 0, 2, 3]), **options)
    outcomes = {
        check(op, sample("int32", shape), np.array(ids, np.int64))
        for shape in [(), (2,), (2, 2), (2, 0), (0, 2)]
        for ids in [1, [], [1, 1], [1, 0], [-1, 0], [0, 1, 2]]
    }
    assert outcomes == {AGREES, RAISES}


@pytest.mark.parametrize("kind", ["Sum", "Mean", "SqrtN"])
def test_sparse_segments(kind):
    x, op = positive("float32", (4, 2)), f"SparseSegment{kind}"
    outcomes = set()
    for indices, ids in [([3, 0, 0], [0, 2, 2]), ([], []), ([4], [0]), ([0, 1], [1, 0]), ([0], [0, 0])]:
        outcomes.add(check(op, x, np.int32(indices), np.int32(ids), ulps=2))
        for count in (4, 2, -1):
            outcomes.add(
                check(f"{op}WithNumSegments", x, np.int32(indices), np.int32(ids), np.int32(count), ulps=2)
            )
    assert outcomes == {AGREES, RAISES}


@pytest.mark.parametrize(
    ("op", "attrs"), [("Bincount", {}), ("DenseBincount", {}), ("DenseBincount", {"binary_output": True})]
)
def test_bincount(op, attrs):
    outcomes = set()
    for values in map(np.int32, [[1, 1, 7, 0], [[1, 1], [2, 9]], [], [-1], 1]):
        for weights in (np.float32([]), positive("float32", values.shape), sample("int64", values.shape)):
            for size in (3, 0, -1):
                outcomes.add(check(op, values, np.int32(size), weights, ulps=1, **attrs))
    assert outcomes == {AGREES, RAISES}
