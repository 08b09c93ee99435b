"""The array ops on the values and forms that random calls seldom reach."""

import numpy as np
import pytest

from graphopt.ir import dtypes
from graphopt.ops.registry import Unsupported
from graphopt.schema.signatures import has_cpu_kernel
from tests.support.kernels import (
    AGREES,
    DECLINES,
    FLOATS,
    RAISES,
    check,
    edge_values,
    make_node,
    run,
    sample,
    tensor,
)

pytestmark = pytest.mark.tensorflow


def ints(*values):
    return tensor(values, "int32")


def int32(value):
    return tensor(value, "int32")


@pytest.mark.parametrize("name", dtypes.QUANTIZED.values())
def test_quantised_tensors_move_as_their_integers(name):
    x = sample(name[1:], (2, 3))
    assert check("Identity", x, T=name) == AGREES
    assert check("Reshape", x, ints(-1), T=name) == AGREES
    assert check("ConcatV2", [x, x], int32(1), T=name) == AGREES
    assert check("GatherV2", x, ints(2, 0), int32(1), Tparams=name) == AGREES
    check("StridedSlice", x, ints(1), ints(2), ints(1), T=name)
    check("Pack", [x, x], T=name)
    check("Split", int32(0), x, num_split=2, T=name)
    check("Transpose", x, ints(1, 0), T=name)
    check("Tile", x, ints(1, 2), T=name)
    check("Pad", x, ints([0, 1], [1, 0]), T=name)


def test_strings_keep_their_zero_bytes():
    x = tensor([b"a\0", b"", b"\0\xff"])
    assert check("StridedSlice", x, ints(0), ints(1), ints(1), shrink_axis_mask=1) == AGREES
    assert check("GatherV2", x, int32(0), int32(0)) == AGREES
    assert check("GatherNd", x, ints(0)) == AGREES
    assert check("Unpack", x, num=3) == AGREES
    assert check("Fill", ints(2), tensor(b"a\0")) == AGREES
    assert check("PadV2", x, ints([1, 1]), tensor(b"\0")) == AGREES
    assert check("OneHot", ints(1), int32(2), tensor(b"a\0"), tensor(b"\0")) == AGREES


def test_old_graphs_may_confuse_scalars_and_vectors():
    x = sample("float32", (2, 3))
    assert check("Reshape", x, int32(6)) == AGREES
    assert check("Fill", int32(3), tensor([1.5], "float32")) == AGREES
    assert check("Range", ints(0), ints(3), ints(1)) == AGREES
    assert check("ConcatV2", [x, x], ints(1)) == AGREES
    assert check("ExpandDims", x, ints(-1)) == AGREES


@pytest.mark.parametrize(("shape", "asked"), [((0, 6), (0, -1)), ((0, 6), (-1, 0, 4)), ((0, 6), (-1, 4))])
def test_reshape_of_an_empty_tensor_infers_a_size(shape, asked):
    assert check("Reshape", np.zeros(shape, np.float32), ints(*asked)) == AGREES


def test_negative_axes_in_a_permutation():
    assert check("Transpose", sample("int32", (2, 3)), ints(-1, 0)) == AGREES
    assert check("Transpose", sample("int32", (2, 3)), ints(-1, 1)) == RAISES


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_extreme_integers_do_not_overflow(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for numbers in [(low, high, high // 2), (high, low, low), (high - 2, high, 1), (0, 1, high)]:
        assert check("Range", *(tensor(x, dtype) for x in numbers)) == AGREES
    for numbers in [(low, high, high), (high, low, low), (high, low, -1)]:
        assert check("StridedSlice", ints(1, 2, 3), *(tensor([x], dtype) for x in numbers)) == AGREES
    for index in (low, high):
        assert check("GatherV2", ints(1, 2), tensor([index], dtype), int32(0)) == RAISES
        assert check("GatherNd", ints(1, 2), tensor([[index]], dtype)) == RAISES
        assert check("OneHot", tensor([index], dtype), int32(2), int32(1), int32(0)) == AGREES


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_ranges(dtype):
    for numbers in [(0, np.inf, 1), (0, np.nan, 1), (0, 1, np.nan), (0, 1, 0), (1, 0, 1)]:
        assert check("Range", *(tensor(x, dtype) for x in numbers)) == RAISES
    for numbers in [(-0.0, 2, 1), (-0.0, -2, -1), (0, 1, np.inf), (0, 3000, 1), (0.1, 500, 0.1)]:
        assert check("Range", *(tensor(x, dtype) for x in numbers)) == AGREES


@pytest.mark.parametrize("dtype", FLOATS)
def test_searches_among_zeros_infinities_and_nan(dtype):
    x = tensor([0.0, np.nan, -0.0, np.inf, 1, np.nan, -np.inf, 1, 0.0], dtype)
    check("Where", x, may_decline=dtype == "float16")
    for values, may_decline in ((x, x.itemsize == 2), (abs(x), False)):
        assert check("UniqueWithCounts", values, out_idx="int32", may_decline=may_decline) != RAISES
        assert check("ListDiff", values, values[1:3], out_idx="int32", may_decline=may_decline) != RAISES
    assert check("TopKV2", x, int32(3), index_type="int32", may_decline=True) == DECLINES
    for k in range(8):
        assert check("TopKV2", x[x == x], int32(k), index_type="int32") == AGREES


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Where", [edge_values("float32")], {}),
        ("Unique", [edge_values("float64")], {}),
        ("Range", [tensor(x, "float32") for x in (0, 1e-39, 1e-40)], {}),
        ("ScatterNd", [ints([0]), tensor([1e-40], "float32"), ints(1)], {}),
        ("TensorScatterUpdate", [ints(0), ints([0], [0]), ints(1, 2)], {}),
        ("TensorScatterMax", [tensor([0], "float32"), ints([0]), tensor([np.nan], "float32")], {}),
        ("TopKV2", [ints(1, 3, 2), int32(2)], {"sorted": False}),
        ("DynamicStitch", [[ints(2)], [ints(7)]], {}),
        ("ParallelDynamicStitch", [[ints(0, 0)], [ints(7, 8)]], {}),
    ],
)
def test_unspecified_results_are_not_folded(op, inputs, attrs):
    with pytest.raises(Unsupported):
        run(op, *inputs, **attrs)


def test_repeated_indices_are_added_in_order():
    updates = tensor([1e8, 1, -1e8, 1], "float32")
    assert check("ScatterNd", ints([0], [0], [0], [0]), updates, ints(1)) == AGREES


@pytest.mark.parametrize("op", ["CheckNumerics", "CheckNumericsV2"])
def test_check_numerics(op):
    assert check(op, sample("float32", (2, 3)), message="m") == AGREES
    assert check(op, tensor([1, np.inf], "float32"), message="m") == RAISES
    assert check(op, tensor([np.nan], "bfloat16"), message="m") == RAISES


def test_the_first_top_k_has_no_kernel_left():
    node, _ = make_node("TopK", ints(1, 2), k=1)
    assert not has_cpu_kernel("TopK", node.attr)
    assert check("TopK", ints(1, 2), k=1) == RAISES


def test_more_parts_than_a_shape_has_dimensions():
    assert check("SplitV", np.arange(302), ints(*[1] * 299, -1), int32(0), num_split=300) == AGREES


def test_broadcasting_over_many_axes():
    assert check("BroadcastTo", sample("int32", (1, 2) * 3), ints(*[2] * 6)) == RAISES
    assert check("BroadcastTo", sample("int32", (1, 1, 1, 2, 2, 2)), ints(*[2] * 6)) == AGREES
