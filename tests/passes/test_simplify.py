"""Each exact simplification, beside the near miss that it must leave alone."""

import itertools

import numpy as np
import pytest

import graphopt
from tests.support.rewrites import assert_same_bits, awkward_values, computing_ops, optimized
from tests.support.sketch import Sketch, reasons, value_of


class Expressions(Sketch):
    """Names the nodes itself. An input that is no tensor name or tuple of them becomes a Const."""

    def __init__(self):
        super().__init__()
        self.names = (f"n{index}" for index in itertools.count())

    def __call__(self, op, *inputs, **attrs):
        return self.op(next(self.names), op, *map(self.tensor, inputs), **attrs)

    def tensor(self, given):
        if isinstance(given, tuple):
            return [self.tensor(each) for each in given]
        return given if isinstance(given, str) else self.const(next(self.names), given)

    def ints(self, x):
        return self("Cast", self("Greater", x, 0.0), DstT="int32")

    def dim(self, x, axis):
        return self("StridedSlice", self("Shape", x), [axis], [axis + 1], [1], shrink_axis_mask=1)


def strided(s, x, begin, end, strides=None, **masks):
    return s("StridedSlice", x, begin, end, strides or [1] * len(begin), **masks)


def outputs_of(name, *ports):
    return tuple(f"{name}:{port}" for port in ports)


def empty(*shape):
    return np.zeros(shape, np.float32)


S, OPEN, LOOSE = (2, 1, 3), (None, 1, 3), (None, None, 3)
INTS = "Greater Cast"
# The declared shape of `x`, the expression, and the ops that must be left.
CASES = {
    "reshape": (S, lambda s, x: s("Reshape", x, [2, -1, 3]), ""),
    "reshape, one unknown": (OPEN, lambda s, x: s("Reshape", x, [-1, 1, 3]), ""),
    "reshape to own shape": (None, lambda s, x: s("Reshape", x, s("Shape", x)), ""),
    "reshape of unknown": (LOOSE, lambda s, x: s("Reshape", x, [-1, 2, 3]), "Reshape"),
    "reshape chain": (None, lambda s, x: s("Reshape", s("Reshape", x, [6]), [3, -1]), "Reshape"),
    "reshape and back": (OPEN, lambda s, x: s("Reshape", s("Reshape", x, [-1, 3]), [-1, 1, 3]), ""),
    "computed target": (LOOSE, lambda s, x: s("Reshape", x, s("Pack", (s.dim(x, 0), 3))), "Reshape"),
    "two computed": (
        LOOSE,
        lambda s, x: s("Reshape", x, s("Pack", (s.dim(x, 0), -1))),
        "Shape StridedSlice Pack Reshape",
    ),
    "transpose": (None, lambda s, x: s("Transpose", x, [0, 1, 2]), ""),
    "square transpose": (
        S,
        lambda s, x: s("Transpose", s("Tile", x, [1, 2, 1]), [1, 0, 2]),
        "Tile Transpose",
    ),
    "transpose chain": (
        None,
        lambda s, x: s("Transpose", s("Transpose", x, [1, 2, 0]), [0, 2, 1]),
        "Transpose",
    ),
    "transpose and back": (None, lambda s, x: s("Transpose", s("Transpose", x, [1, 2, 0]), [2, 0, 1]), ""),
    "unit transpose": (S, lambda s, x: s("Reshape", s("Transpose", x, [1, 0, 2]), [6]), "Reshape"),
    "real transpose": (S, lambda s, x: s("Reshape", s("Transpose", x, [2, 1, 0]), [6]), "Transpose Reshape"),
    "expand, squeeze": (None, lambda s, x: s("Squeeze", s("ExpandDims", x, -1), squeeze_dims=[-1]), ""),
    "squeeze, expand": (LOOSE, lambda s, x: s("ExpandDims", s("Squeeze", x, squeeze_dims=[-2]), 1), ""),
    "other axis": (
        None,
        lambda s, x: s("Squeeze", s("ExpandDims", x, 0), squeeze_dims=[2]),
        "ExpandDims Squeeze",
    ),
    "expand twice": (OPEN, lambda s, x: s("ExpandDims", s("ExpandDims", x, 0), -1), "Reshape"),
    "cast": (None, lambda s, x: s("Cast", x, DstT="float32"), ""),
    "bitcast": (None, lambda s, x: s("Bitcast", x, type="float32"), ""),
    "wide and back": (S, lambda s, x: s("Cast", s("Cast", s.ints(x), DstT="int64"), DstT="int32"), INTS),
    "narrow and back": (S, lambda s, x: s("Cast", s("Cast", x, DstT="float16"), DstT="float32"), "Cast Cast"),
    "slice": (OPEN, lambda s, x: s("Slice", x, [0, 0, 0], [-1, 1, 3]), ""),
    "slice of unknown": (OPEN, lambda s, x: s("Slice", x, [0, 0, 0], [1, 1, 3]), "Slice"),
    "slice from one": (S, lambda s, x: s("Slice", x, [1, 0, 0], [-1, 1, 3]), "Slice"),
    "strided": (OPEN, lambda s, x: strided(s, x, [0, 0], [0, 9], end_mask=1), ""),
    "ellipsis": (OPEN, lambda s, x: strided(s, x, [0, 0], [0, 3], ellipsis_mask=1), ""),
    "ellipsis, short": (S, lambda s, x: strided(s, x, [0, 0], [0, 2], ellipsis_mask=1), "StridedSlice"),
    "backwards": (S, lambda s, x: strided(s, x, [0], [0], [-1], begin_mask=1, end_mask=1), "StridedSlice"),
    "tile": (None, lambda s, x: s("Tile", x, [1, 1, 1]), ""),
    "pad": (None, lambda s, x: s("MirrorPad", s("Pad", x, [[0, 0]] * 3), [[0, 0]] * 3, mode="REFLECT"), ""),
    "real pad": (None, lambda s, x: s("Pad", x, [[0, 0], [0, 1], [0, 0]]), "Pad"),
    "broadcast": (S, lambda s, x: s("BroadcastTo", x, [2, 1, 3]), ""),
    "real broadcast": (LOOSE, lambda s, x: s("BroadcastTo", x, [2, 4, 3]), "BroadcastTo"),
    "reverse": (OPEN, lambda s, x: s("ReverseV2", x, [1]), ""),
    "real reverse": (OPEN, lambda s, x: s("ReverseV2", x, [0, 1]), "ReverseV2"),
    "proven shape": (S, lambda s, x: s("EnsureShape", x, shape=OPEN), ""),
    "checked shape": (OPEN, lambda s, x: s("EnsureShape", x, shape=S), "EnsureShape"),
    "add one tensor": (None, lambda s, x: s("AddN", (x,)), ""),
    "split in one": (None, lambda s, x: s("Split", 0, x, num_split=1), ""),
    "concat one": (S, lambda s, x: s("ConcatV2", (empty(2, 0, 3), x), -2), ""),
    "concat two": (S, lambda s, x: s("Concat", 0, (x, empty(0, 1, 3), x)), "Concat"),
    "concat of split": (
        None,
        lambda s, x: s("ConcatV2", outputs_of(s("Split", 0, x, num_split=2), 0, 1), 0),
        "",
    ),
    "concat, swapped": (
        S,
        lambda s, x: s("ConcatV2", outputs_of(s("Split", 0, x, num_split=2), 1, 0), 0),
        "Split ConcatV2",
    ),
    "concat across": (
        S,
        lambda s, x: s("ConcatV2", outputs_of(s("Split", 0, x, num_split=2), 0, 1), 1),
        "Split ConcatV2",
    ),
    "pack of unpack": (S, lambda s, x: s("Pack", outputs_of(s("Unpack", x, num=2), 0, 1), axis=-3), ""),
    "pack across": (
        S,
        lambda s, x: s("Pack", outputs_of(s("Unpack", x, num=2), 0, 1), axis=2),
        "Unpack Pack",
    ),
    "unpack of pack": (S, lambda s, x: s("Unpack", s("Pack", (x, s("Abs", x))), num=2) + ":1", "Abs"),
    "unpack across": (S, lambda s, x: s("Unpack", s("Pack", (x, x)), num=2, axis=1), "Pack Unpack"),
    "element": (
        S,
        lambda s, x: strided(s, s("Pack", (x, s("Abs", x))), [-1], [0], shrink_axis_mask=1),
        "Abs",
    ),
    "sublist": (S, lambda s, x: strided(s, s("Pack", (x, x)), [0], [1]), "Pack StridedSlice"),
    "no axes": (None, lambda s, x: s("Mean", x, np.zeros(0, np.int32)), ""),
    **{
        f"{op} of one": (OPEN, lambda s, x, op=op: s(op, x, [1], keep_dims=True), "")
        for op in ("Sum", "Prod", "Mean", "Max", "Min")
    },
    "sum of unknown": (LOOSE, lambda s, x: s("Sum", x, [0], keep_dims=True), "Sum"),
    "keep dims": (OPEN, lambda s, x: s("Reshape", s("Mean", x, [1, 2]), [-1, 1, 1]), "Mean"),
    "drop dims": (
        S,
        lambda s, x: s("Squeeze", s("Any", s("Less", x, 0.0), 0, keep_dims=True), squeeze_dims=[0]),
        "Less Any",
    ),
    "other dims": (S, lambda s, x: s("Reshape", s("Mean", x, [1, 2]), [1, 2, 1]), "Mean Reshape"),
    "select": (S, lambda s, x: s("SelectV2", [False] * 3, s("Abs", x), x), ""),
    "select rows": (None, lambda s, x: s("Select", [True] * 2, x, s("Abs", x)), ""),
    "select, mixed": (S, lambda s, x: s("Select", [True, False], x, s("Abs", x)), "Abs Select"),
    "select, wider": (S, lambda s, x: s("SelectV2", True, x, empty(4, 1)), "SelectV2"),
    "times one": (None, lambda s, x: s("RealDiv", s("Mul", 1.0, x), 1.0), ""),
    "times ones": (LOOSE, lambda s, x: s("Mul", x, [1.0] * 3), ""),
    "ones that broadcast": (S, lambda s, x: s("Mul", x, [[1.0]] * 4), "Mul"),
    "ones that may": (LOOSE, lambda s, x: s("Mul", x, [[1.0]] * 4), "Mul"),
    "ones that add an axis": (S, lambda s, x: s("Mul", x, [[[[1.0]]]]), "Mul"),
    "one over": (S, lambda s, x: s("RealDiv", 1.0, x), "RealDiv"),
    "complex one": (S, lambda s, x: s("Mul", s("Cast", x, DstT="complex64"), np.complex64(1)), "Cast Mul"),
    "float zero": (S, lambda s, x: s("AddV2", x, 0.0), "AddV2"),
    "times zero": (S, lambda s, x: s("Mul", x, 0.0), "Mul"),
    "floor": (S, lambda s, x: s("FloorDiv", x, 1.0), "FloorDiv"),
    "integers": (S, lambda s, x: s("FloorDiv", s("Sub", s("AddV2", 0, s.ints(x)), 0), 1), INTS),
    "zero minus": (S, lambda s, x: s("Sub", 0, s.ints(x)), f"{INTS} Sub"),
    "booleans": (S, lambda s, x: s("LogicalOr", False, s("LogicalAnd", s("Less", x, 0.0), True)), "Less"),
    "and itself": (S, lambda s, x: s("LogicalAnd", s("Less", x, 0.0), s("Less", x, 0.0)), "Less"),
    "negated twice": (None, lambda s, x: s("Neg", s("Neg", x)), ""),
    "negated factor": (None, lambda s, x: s("Mul", s("Neg", x), 0.7), "Mul"),
    "halved": (None, lambda s, x: s("Mul", s("Mul", [0.3, -0.9, 1.0], x), 0.5), "Mul"),
    "doubled": (None, lambda s, x: s("Mul", 1.1, s("Mul", x, -2.0)), "Mul"),
    "overflows first": (None, lambda s, x: s("Mul", s("Mul", x, 1.5), 0.5), "Mul Mul"),
    "rounds twice": (None, lambda s, x: s("Mul", s("Mul", x, 0.3), 0.7), "Mul Mul"),
}


def built(name):
    shape, expression, _ = CASES[name]
    s = Expressions()
    s.op("out", "Identity", expression(s, s.input("x", shape)))
    return s.graph


@pytest.mark.parametrize("name", CASES)
def test_what_is_left(name):
    assert computing_ops(optimized(built(name))[0]) == CASES[name][2].split()


@pytest.mark.parametrize("name", CASES)
def test_every_bit_stays(tf, name):
    feeds = [{"x": awkward_values(S)}, {"x": np.random.default_rng(0).normal(size=S)}]
    assert_same_bits(built(name), optimized(built(name))[0], *feeds)


def test_a_target_with_a_zero_is_not_guessed(tf):
    s = Expressions()
    x = s.input("x", (None, 0, 3))
    s.op("out", "Reshape", x, s("Pack", (s.dim(x, 0), 0)))
    assert_same_bits(s.graph, optimized(s.graph)[0], {"x": empty(5, 0, 3)})


def test_an_empty_tensor_keeps_the_reshape_that_settles_a_wildcard(tf):
    s = Expressions()
    s.op("out", "Reshape", s("Reshape", s.input("x"), [0, 2]), s.input("target", (2,), "int32"))
    assert_same_bits(s.graph, optimized(s.graph)[0], {"x": empty(0, 3, 4), "target": [0, -1]})


@pytest.mark.parametrize("second_target", [[3, 2], [2, 3]])
def test_a_dropped_operand_still_puts_the_node_in_its_branch(tf, second_target):
    s = Expressions()
    x, flag = s.input("x", (2, 3)), s.input("flag", (), "bool")
    pivot = s("Identity", s("Switch", flag, flag) + ":1")
    s.op("out", "Reshape", s("Reshape", x, s.const("flat", [6], after=[pivot])), s.tensor(second_target))
    result, _ = optimized(s.graph)
    assert "flat" not in result
    assert_same_bits(s.graph, result, *({"x": awkward_values((2, 3)), "flag": f} for f in (False, True)))


def test_a_new_operand_is_in_the_loop(tf):
    s = Expressions()

    def body(value, pivot):
        flat = s("Reshape", value, s("Pack", (s("Size", value),)))
        return s("Reshape", s("Cumsum", flat, s.const("axis", 0, after=[pivot])), s("Shape", value))

    s.op("out", "Identity", s.loop("loop", s.input("x", (None, 3)), 3, body))
    result, _ = optimized(s.graph)
    assert not {"Size", "Pack"} & set(computing_ops(result))
    assert_same_bits(s.graph, result, {"x": np.arange(6).reshape(2, 3)})


def test_an_input_that_only_gave_a_dimension_can_still_be_fed(tf):
    s = Expressions()
    s.op("out", "Reshape", s.input("x"), s("Pack", (s.dim(s.input("like", (None,)), 0), 3)))
    result, _ = optimized(s.graph)
    assert computing_ops(result) == ["Reshape"]
    assert_same_bits(s.graph, result, {"x": awkward_values((6,)), "like": [0, 0]})


@pytest.mark.parametrize("options", [{"keep": ["inner"]}, {"inputs": ["inner"]}, {"skip_ops": ["Neg"]}])
def test_a_protected_node_is_not_looked_through(options):
    s = Sketch()
    s.op("out", "Neg", s.op("inner", "Neg", s.input("x")))
    assert optimized(s.graph, **options)[0]["out"].inputs[0].node == "inner"


def test_a_node_on_another_device_is_not_looked_through():
    s = Sketch()
    s.op("out", "Neg", s.op("inner", "Neg", s.input("x"), device="/device:GPU:0"))
    assert computing_ops(optimized(s.graph)[0]) == ["Neg", "Neg"]


def test_a_snapshot_of_a_variable_stays():
    s = Expressions()
    s.op("out", "Mul", s("Identity", s("VariableV2", dtype="float32", shape=(2,))), s.tensor(1.0))
    result, report = optimized(s.graph)
    assert result["out"].op == "Mul"
    assert "changed in place" in reasons(report)["out"]


def test_the_copy_that_an_in_place_op_writes_into_stays():
    s = Expressions()
    s.op("out", "InplaceAdd", s("Mul", s.input("x"), 1.0), s.tensor([0]), s.tensor([1.0]))
    assert computing_ops(optimized(s.graph)[0]) == ["Mul", "InplaceAdd"]


def test_a_long_chain_goes_in_one_sweep():
    s, steps = Expressions(), []
    x = s.input("x", (2, 3, 4))
    for _ in range(301):
        x = s("Transpose", x, [1, 2, 0])
    s.op("out", "Abs", x)
    graphopt.optimize(s.graph, progress=steps.append)
    [transpose] = [node for node in s.graph if node.op == "Transpose"]
    assert value_of(s.graph, transpose.inputs[1].node).tolist() == [1, 2, 0]
    assert steps.count("simplify") <= 3


def random_step(s, rng, x, shape):
    """A random shape op on `x`, and the shape of its result."""
    rank, units = len(shape), [axis for axis, size in enumerate(shape) if size == 1]
    match rng.integers(9):
        case 0 if rank < 5:
            axis = int(rng.integers(-rank - 1, rank + 1))
            expanded = s("ExpandDims", x, axis) if rng.integers(2) else s("Pack", (x,), axis=axis)
            return expanded, np.expand_dims(empty(*shape), axis).shape
        case 1 | 2 if units:
            axis = int(rng.choice(units) - rank * rng.integers(2))
            return s("Squeeze", x, squeeze_dims=[axis]), np.squeeze(empty(*shape), axis).shape
        case 3 | 4:
            order = rng.permutation(rank)
            return s("Transpose", x, order), tuple(shape[axis] for axis in order)
        case 5 if rank:
            axis, keep = int(rng.integers(rank)), bool(rng.integers(2))
            return s("Sum", x, axis, keep_dims=keep), empty(*shape).sum(axis, keepdims=keep).shape
        case 6 if rank:
            sizes = [int(rng.choice([-1, size, min(size, 1)])) for size in shape]
            result = tuple(size if wanted < 0 else wanted for wanted, size in zip(sizes, shape, strict=True))
            return s("Slice", x, [0] * rank, sizes), result
    order = rng.permutation(rank + 1)[: max(rank, 1) + 1]
    kept = [axis for axis in order if axis < rank or rank < 4]
    result = tuple((*shape, 1)[axis] for axis in kept)
    target = [
        s.dim(x, int(axis)) if axis < rank and rng.random() < 0.3 else (*shape, 1)[axis] for axis in kept
    ]
    if all(shape) and rng.integers(2):
        target[rng.integers(len(target))] = -1
    return s("Reshape", x, s("Pack", tuple(target))), result


@pytest.mark.parametrize("seed", range(10))
def test_random_chains_of_shape_ops(tf, seed):
    rng, s, feed, outputs = np.random.default_rng(seed), Expressions(), {}, []
    for chain in range(12):
        shape = tuple(rng.choice([0, 1, 2, 3], rng.integers(4), p=[0.1, 0.4, 0.3, 0.2]).tolist())
        declared = None if rng.random() < 0.15 else [None if rng.random() < 0.3 else size for size in shape]
        x = s.input(f"x{chain}", declared)
        feed[x] = awkward_values(shape, seed) if chain % 2 else rng.normal(size=shape)
        for step in range(6):
            x, shape = random_step(s, rng, x, shape)
            if step == 5 or rng.random() < 0.15:
                outputs.append(x)
    result, _ = optimized(s.graph, outputs)
    assert any(change.cause == "simplify" for change in result.changes_since(0))
    assert_same_bits(s.graph, result, feed, outputs=outputs)
