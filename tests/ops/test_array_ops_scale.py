"""Huge and partly known tensors in the array ops. No TensorFlow is needed."""

import numpy as np
import pytest

from graphopt.ir.tensors import distinct_part
from graphopt.ops.evaluate import infer_outputs, op_table
from graphopt.ops.known import Known
from graphopt.ops.registry import Call, KernelError, Unsupported
from tests.support.kernels import make_node, run, tensor

M = 10**6
SEVEN = tensor(7, "float32")
SPLAT = np.broadcast_to(SEVEN, (M, M))
STRIPES = np.broadcast_to(np.arange(M, dtype=np.float32), (M, M))
ZERO = np.int32(0)


def ints(*values):
    return tensor(values, "int64")


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "shape"),
    [
        ("Fill", [ints(M, M), SEVEN], {}, (M, M)),
        ("BroadcastTo", [SEVEN, ints(M, M)], {}, (M, M)),
        ("Tile", [SPLAT, ints(2, 1)], {}, (2 * M, M)),
        ("Reshape", [SPLAT, ints(-1)], {}, (M * M,)),
        ("Transpose", [SPLAT, ints(1, 0)], {}, (M, M)),
        ("Roll", [SPLAT, ints(1), ints(0)], {}, (M, M)),
        ("Pack", [[SPLAT, SPLAT]], {}, (2, M, M)),
        ("ConcatV2", [[SPLAT, SPLAT], ZERO], {}, (2 * M, M)),
        ("Split", [ZERO, SPLAT], {"num_split": 2}, (M // 2, M)),
        ("Slice", [SPLAT, ints(1, 0), ints(-1, -1)], {}, (M - 1, M)),
        ("GatherV2", [SPLAT, ints(5, 6), ZERO], {}, (2, M)),
    ],
)
def test_a_splat_stays_one_element(op, inputs, attrs, shape):
    result = run(op, *inputs, **attrs)[0]
    assert result.shape == shape
    assert distinct_part(result).ravel().tolist() == [7]


def test_a_few_elements_of_a_huge_view_cost_little():
    assert run("GatherNd", STRIPES, ints([5, 6]))[0].tolist() == [6]
    assert run("GatherV2", STRIPES, np.int64(3), ZERO)[0][:3].tolist() == [0, 1, 2]
    assert run("ExpandDims", STRIPES, ZERO)[0].shape == (1, M, M)


@pytest.mark.parametrize(
    ("op", "inputs", "shape"),
    [
        ("Range", [np.int64(0), np.int64(M * M), np.int64(1)], (M * M,)),
        ("LinSpace", [SEVEN, SEVEN, np.int64(M * M)], (M * M,)),
        ("OneHot", [np.arange(M), np.int32(M), SEVEN, SEVEN], (M, M)),
        ("Tile", [ints(1, 2), ints(M * M)], (2 * M * M,)),
        ("Pad", [ints(1), ints([0, M * M])], (M * M + 1,)),
        ("TopKV2", [np.empty((M * M, 0), np.float32), ZERO], (M * M, 0)),
        ("Diag", [STRIPES[0]], (M, M)),
        ("Reshape", [STRIPES, ints(-1)], (M * M,)),
        ("ScatterNd", [ints([0]), ints(1), ints(M * M)], (M * M,)),
        ("Fill", [ints(2**40, 2**40), SEVEN], (2**40, 2**40)),
        ("Fill", [ints(0, 2**62, 2**62), SEVEN], (0, 2**62, 2**62)),
        ("Reshape", [SEVEN, ints(*[1] * 70)], (1,) * 70),
    ],
)
def test_a_result_too_large_to_hold_still_has_a_shape(op, inputs, shape):
    node, arrays = make_node(op, *inputs)
    assert infer_outputs(node, [Known.of(array) for array in arrays])[0].shape == shape
    with pytest.raises(Unsupported):
        run(op, *inputs)


@pytest.mark.parametrize("op", ["Transpose", "Tile"])
def test_a_huge_argument_is_refused_unread(op):
    with pytest.raises(KernelError):
        run(op, SEVEN, np.broadcast_to(ZERO, M * M))


def test_a_size_must_fit_its_type():
    assert run("Size", SPLAT, out_type="int64")[0] == M * M
    with pytest.raises(KernelError, match="int32"):
        run("Size", SPLAT)


def partly(*elements):
    return Known.of_elements(np.array(elements, object), np.dtype(np.int64))


def inferred(op, *knowns, **attrs):
    node, _ = make_node(op, *[ints(0)] * len(knowns), **attrs)
    return infer_outputs(node, knowns)[0]


def test_values_follow_from_partly_known_shapes():
    assert inferred("Shape", Known((None, 3))).ints() == (None, 3)
    assert inferred("Rank", Known((None, 3))).value == 2
    assert inferred("Size", Known((None, 0))).value == 0
    assert not inferred("Size", Known((None, 3))).is_constant
    assert inferred("OnesLike", Known((2,))).value.tolist() == [1, 1]
    assert inferred("BroadcastArgs", partly(None, None, 1), partly(4, 1, None)).ints() == (4, None, None)


@pytest.mark.parametrize(
    ("op", "knowns", "shape"),
    [
        ("Reshape", [Known(), partly(None, 4, -1)], (None, 4, None)),
        ("Reshape", [Known((2, 6)), partly(None, 4)], (3, 4)),
        ("Reshape", [Known(), Known((2,))], (None, None)),
        ("Fill", [partly(None, 5), Known(())], (None, 5)),
        ("Tile", [Known((2, 3)), partly(None, 2)], (None, 6)),
        ("BroadcastTo", [Known((3, 1)), partly(None, None)], (3, None)),
        ("Slice", [Known((4, 6)), partly(None, 1), partly(2, -1)], (2, 5)),
        ("StridedSlice", [Known((4, 6, 2)), partly(0, 1), partly(None, 3), partly(1, 1)], (None, 2, 2)),
        ("Transpose", [Known((None, 6)), partly(1, 0)], (6, None)),
    ],
)
def test_partly_known_arguments_give_partly_known_shapes(op, knowns, shape):
    assert inferred(op, *knowns).shape == shape


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "expected"),
    [
        ("StridedSlice", [ints(-1, 3), ints(0), ints(1), ints(1)], {"shrink_axis_mask": 1}, None),
        ("ConcatV2", [[ints(-1, -1), ints(3)], ZERO], {}, [None, None, 3]),
        ("Pack", [[np.int64(-1), np.int64(3)]], {}, [None, 3]),
        ("GatherV2", [ints(-1, 3), ints(1, 0), ZERO], {}, [3, None]),
        ("Tile", [ints(-1, 3), ints(2)], {}, [None, 3, None, 3]),
        ("ReverseV2", [ints(-1, 3), ints(0)], {}, [3, None]),
        ("Fill", [ints(2), np.int64(-1)], {}, [None, None]),
    ],
)
def test_unknown_elements_move_like_any_other(op, inputs, attrs, expected):
    node, arrays = make_node(op, *inputs, **attrs)
    entry = op_table()[op]
    arrays[entry.moves] = [np.where(x == -1, None, x.astype(object)) for x in arrays[entry.moves]]
    assert entry.kernel(Call(node, True), *arrays).tolist() == expected
