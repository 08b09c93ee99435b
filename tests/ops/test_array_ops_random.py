"""Every array op against TensorFlow, on random calls: results, errors and inferred shapes."""

import math

import numpy as np
import pytest

from graphopt.ops.registry import KernelError
from tests.support.array_cases import check_damaged_calls, check_random_calls
from tests.support.kernels import run, tensor

CASES = {}
MAY_DECLINE = set()


def case(*ops, may_decline=False):
    def register(function):
        for op in ops:
            CASES[op] = lambda dice, op=op: function(dice, op)
        MAY_DECLINE.update(ops if may_decline else ())
        return function

    return register


@case("Identity", "Snapshot", "StopGradient", "PreventGradient", "DeepCopy", "Rank", "ZerosLike", "OnesLike")
@case("MatrixDiag", "MatrixDiagPart")
def any_tensor(d, op):
    return [d.data(d.shape())]


@case("Where", may_decline=True)
def where(d, op):
    return [d.data(d.shape())]


@case("Shape", "Size", "ShapeN")
def measure(d, op):
    x = d.data(d.shape())
    return [x, d.data(d.shape())] if op == "ShapeN" else x, {"out_type": d.index_type}


@case("IdentityN")
def identity_n(d, op):
    return [[d.data(d.shape()), d.data(d.shape(), "int64")]]


@case("EnsureShape")
def ensure_shape(d, op):
    shape = d.shape()
    return d.data(shape), {"shape": [d.choice((size, size, size, None, 2)) for size in shape]}


@case("BroadcastArgs", "BroadcastGradientArgs", may_decline=True)
def broadcast_args(d, op):
    shape = d.shape()
    return [d.ints([d.choice((size, 1)) for size in shape[d.choice((0, 0, 1, 2)) :]]) for _ in range(2)]


@case("ConcatOffset")
def concat_offset(d, op):
    shape = d.shape(1)
    axis = d.randrange(-len(shape), len(shape))
    shapes = [
        [d.randrange(5) if i == axis % len(shape) else n for i, n in enumerate(shape)] for _ in range(3)
    ]
    return d.ints(axis, "int32"), [d.ints(shape) for shape in shapes]


@case("InvertPermutation")
def invert_permutation(d, op):
    size = d.randrange(6)
    return [d.ints(d.sample(range(size), size))]


@case("Fill")
def fill(d, op):
    return d.ints(d.shape()), d.data(())


@case("Range")
def numbers(d, op):
    dtype = d.choice(("float32", "float32", "float64", "int32", "int64", "float16", "bfloat16"))
    start, delta = round(d.uniform(-9, 9), d.randrange(3)), round(d.uniform(-4, 4), d.randrange(1, 3))
    limit = start + delta * d.choice((d.randrange(-1, 60), d.uniform(0, 60)))
    return [tensor([x] if d.chance(0.05) else x, dtype) for x in (start, limit, delta)]


@case("LinSpace")
def lin_space(d, op):
    dtype = d.choice(("float32", "float64", "float16"))
    return d.data((), dtype), d.data((), dtype), d.ints(d.choice((0, 1, 2, 7, 50)))


@case("OneHot")
def one_hot(d, op):
    shape = d.shape(0, 3)
    indices = d.indices(shape, 5) if d.chance(0.7) else d.data(shape, d.choice(("uint8", "int8")))
    return (
        indices,
        d.ints(d.randrange(5), "int32"),
        d.data(()),
        d.data(()),
        {"axis": d.randint(-1, len(shape))},
    )


@case("BroadcastTo")
def broadcast_to(d, op):
    shape = d.shape()
    return d.data([d.choice((size, 1)) for size in shape[d.randrange(2) :]]), d.ints(shape)


@case("Tile")
def tile(d, op):
    shape = d.shape()
    return d.data(shape), d.ints(d.shape(len(shape), len(shape)))


@case("Diag", "DiagPart")
def diag(d, op):
    return [d.data(d.shape(0, 3) * (1 if op == "Diag" else 2), d.choice(("float32", "int64", "complex64")))]


@case(*(f"Matrix{name}V{version}" for name in ("Diag", "DiagPart", "SetDiag") for version in (2, 3)))
def banded(d, op):
    batch, rows, columns = d.shape(0, 2), d.randint(1, 4), d.randint(1, 4)
    low, high = sorted(d.randint(1 - rows, columns - 1) for _ in range(2))
    packed = [*batch, *[high - low + 1] * (low < high), min(rows + min(high, 0), columns - max(low, 0))]
    k = d.ints(low if low == high else [low, high], "int32")
    sides = ("LEFT", "RIGHT")
    attrs = {"align": f"{d.choice(sides)}_{d.choice(sides)}"} if op.endswith("3") else {}
    if "Part" in op:
        return d.data([*batch, rows, columns]), k, d.data(()), attrs
    if "Set" in op:
        return d.data([*batch, rows, columns]), d.data(packed), k, attrs
    sizes = [d.ints(d.choice((size, -1)), "int32") for size in (rows, columns)]
    return d.data(packed), k, *sizes, d.data(()), attrs


@case("MatrixSetDiag")
def set_diag(d, op):
    shape = d.shape(2)
    return d.data(shape), d.data([*shape[:-2], min(shape[-2:])])


@case("MatrixBandPart")
def band_part(d, op):
    return d.data(d.shape(2)), d.ints(d.randint(-2, 2)), d.ints(d.randint(-2, 2))


@case("Reshape")
def reshape(d, op):
    shape = d.shape()
    cut = d.randint(0, len(shape))
    asked = d.choice((shape[::-1], [math.prod(shape[:cut]), math.prod(shape[cut:])], [*shape, 1], d.shape()))
    return d.data(shape), d.ints([-1 if d.chance(0.3) else size for size in asked])


@case("ExpandDims")
def expand_dims(d, op):
    shape = d.shape()
    return d.data(shape), d.ints(d.axis(len(shape) + 1))


@case("Squeeze")
def squeeze(d, op):
    shape = [d.choice((1, size)) for size in d.shape()]
    return d.data(shape), {"squeeze_dims": [d.axis(len(shape)) for _ in range(d.randrange(3))]}


@case("Transpose", "ConjugateTranspose")
def transpose(d, op):
    shape = d.shape(0, 5)
    dtype = None if op == "Transpose" else d.choice(("complex64", "int32"))  # strings crash TensorFlow
    return d.data(shape, dtype), d.ints(d.sample(range(len(shape)), len(shape)))


@case("Reverse", "ReverseV2")
def reverse(d, op):
    shape = d.shape()
    axes = [d.axis(len(shape)) for _ in range(d.randrange(3))]
    return d.data(shape), d.data([len(shape)], "bool") if op == "Reverse" else d.ints(axes)


@case("ReverseSequence")
def reverse_sequence(d, op):
    shape = d.shape(2)
    batch, sequence = d.sample(range(len(shape)), 2)
    attrs = {"batch_dim": d.near(batch), "seq_dim": d.near(sequence)}
    return d.data(shape), d.indices([shape[batch]], shape[sequence] + 1), attrs


@case("Roll")
def roll(d, op):
    shape, count = d.shape(), d.randrange(4)
    shifts, axes = [d.randint(-9, 9) for _ in range(count)], [d.axis(len(shape)) for _ in range(count)]
    return d.data(shape), d.ints(shifts), d.ints(axes)


@case("Pack")
def pack(d, op):
    shape = d.shape(0, 3)
    return [d.data(shape) for _ in range(d.randint(1, 4))], {"axis": d.axis(len(shape) + 1)}


@case("Unpack")
def unpack(d, op):
    shape = d.shape(1)
    axis = d.randrange(-len(shape), len(shape))
    return d.data(shape), {"axis": d.near(axis), "num": max(shape[axis], 1)}


@case("Concat", "ConcatV2")
def concat(d, op):
    shape = d.shape()
    axis = d.axis(len(shape))
    parts = [
        d.data([d.randrange(4) if axis in (i, i - len(shape)) else size for i, size in enumerate(shape)])
        for _ in range(d.randint(2, 4))
    ]
    return (d.ints(axis, "int32"), parts) if op == "Concat" else (parts, d.ints(axis))


@case("Split", "SplitV")
def split(d, op):
    shape, sizes = d.shape(1), d.shape(1)
    axis = d.randrange(-len(shape), len(shape))
    shape[axis] = sum(sizes) if op == "SplitV" else len(sizes) * sizes[0]
    x, index, attrs = d.data(shape), d.ints(axis, "int32"), {"num_split": len(sizes)}
    return (
        (index, x, attrs)
        if op == "Split"
        else (x, d.ints([d.choice((n, n, n, -1)) for n in sizes]), index, attrs)
    )


@case("DynamicStitch", "ParallelDynamicStitch", may_decline=True)
def stitch(d, op):
    row, indices = d.shape(0, 2), [d.indices(d.shape(0, 2), 3, "int32") for _ in range(d.randint(1, 3))]
    if d.chance(0.5):
        indices = [d.ints([2, 0], "int32"), d.ints(3, "int32"), d.ints([[1], [4]], "int32")]
    return indices, [d.data([*index.shape, *row]) for index in indices]


@case("DynamicPartition")
def partition(d, op):
    shape, count = d.shape(0, 2), d.randint(1, 4)
    return d.data(shape + d.shape(0, 2)), d.indices(shape, count, "int32"), {"num_partitions": count}


@case("Slice")
def plain_slice(d, op):
    shape = d.shape()
    begin = [d.randint(0, size) // d.randint(1, 2) for size in shape]
    sizes = [d.randint(-1, size - start) for size, start in zip(shape, begin, strict=True)]
    return d.data(shape), d.ints(begin), d.ints(sizes)


def strided_arguments(d, rank):
    count, huge = d.randint(0, rank + 1), np.iinfo(d.index_type).max - 9
    begin, end = ([d.choice((*range(-4, 5), 0, 0, huge, -huge)) for _ in range(count)] for _ in range(2))
    strides = [d.choice((1, 1, 1, 1, 2, 3, -1, -1, -2)) for _ in range(count)]
    masks = {
        f"{name}_mask": sum(d.chance(probability) << bit for bit in range(count + 1))
        for name, probability in {
            "begin": 0.4,
            "end": 0.4,
            "ellipsis": 0.1,
            "new_axis": 0.2,
            "shrink_axis": 0.2,
        }.items()
    }
    return d.ints(begin), d.ints(end), d.ints(strides), masks


@case("StridedSlice")
def strided_slice(d, op):
    shape = d.shape()
    return d.data(shape), *strided_arguments(d, len(shape))


@case("StridedSliceGrad", may_decline=True)
def strided_slice_grad(d, op):
    shape = d.shape(1)
    *bounds, masks = strided_arguments(d, len(shape))
    try:
        sliced = run("StridedSlice", np.zeros(shape, np.float32), *bounds, **masks)[0].shape
    except KernelError:
        sliced = shape
    return d.ints(shape), *bounds, d.data(sliced), masks


@case("Pad", "PadV2", "MirrorPad")
def pad(d, op):
    shape = d.shape()
    paddings = d.indices([len(shape), 2], np.reshape(shape, (-1, 1)) + 0.5)
    extra = {"Pad": {}, "PadV2": d.data(()), "MirrorPad": {"mode": d.choice(("REFLECT", "SYMMETRIC"))}}
    return d.data(shape), paddings, extra[op]


@case("SpaceToDepth", "DepthToSpace")
def depth(d, op):
    block = d.randint(2, 3)
    shape = np.multiply(d.shape(4, 4), (1, block, block, 1) if op == "SpaceToDepth" else (1, 1, 1, block**2))
    return d.data(shape), {"block_size": block, "data_format": "NCHW" if d.chance(0.05) else "NHWC"}


@case("SpaceToBatchND", "BatchToSpaceND", "SpaceToBatch", "BatchToSpace")
def batch_blocks(d, op):
    general = op.endswith("ND")
    blocks = [d.randint(1, 3) for _ in range(d.randrange(4))] if general else [d.randint(2, 3)] * 2
    space, rest = d.shape(len(blocks), len(blocks)), d.shape(0, 2) if general else d.shape(1, 1)
    margins = np.array(
        [[d.randint(0, n * b // 2) for _ in "ab"] for n, b in zip(space, blocks, strict=True)], int
    ).reshape(-1, 2)
    if op.startswith("Space"):
        shape = [d.randrange(3), *(np.multiply(space, blocks) - margins.sum(axis=1)), *rest]
    else:
        shape = [d.randrange(3) * math.prod(blocks), *space, *rest]
    x = d.data(shape, d.choice(("float32", "int32", "uint8", "bfloat16")))
    return (
        (x, d.ints(blocks), d.ints(margins)) if general else (x, d.ints(margins), {"block_size": blocks[0]})
    )


@case("Gather", "GatherV2")
def gather(d, op):
    shape = d.shape(1)
    if op == "Gather":
        return d.data(shape), d.indices(d.shape(0, 2), shape[0])
    axis = d.randrange(-len(shape), len(shape))
    batch, own = d.randint(0, axis % len(shape)), d.shape(0, 2)
    attrs = {"batch_dims": d.near(d.choice((batch, -len(own))))}
    return d.data(shape), d.indices(shape[:batch] + own, shape[axis]), d.ints(axis), attrs


@case("GatherNd")
def gather_nd(d, op):
    shape = d.shape(1)
    depth = d.randint(0, len(shape))
    return d.data(shape), d.indices([*d.shape(0, 2), depth], shape[:depth])


@case(
    "ScatterNd", *(f"TensorScatter{how}" for how in ("Update", "Add", "Sub", "Min", "Max")), may_decline=True
)
def scatter_nd(d, op):
    shape, outer = d.shape(1), d.shape(0 if d.chance(0.2) else 1, 2)
    depth = d.randint(0 if d.chance(0.1) else 1, len(shape))
    indices, updates = d.indices([*outer, depth], shape[:depth]), d.data(outer + shape[depth:])
    attrs = {"bad_indices_policy": "IGNORE"} if d.chance(0.2) else {}
    return (
        (indices, updates, d.ints(shape), attrs)
        if op == "ScatterNd"
        else (d.data(shape), indices, updates, attrs)
    )


@case("SparseToDense", "SparseTensorDenseAdd", may_decline=True)
def sparse(d, op):
    shape, count = d.shape(0, 3), d.randrange(4)
    indices = d.indices([count, len(shape)], shape)
    if op == "SparseTensorDenseAdd":
        return indices, d.data([count]), d.ints(shape), d.data(shape)
    return (
        indices,
        d.ints(shape),
        d.data(d.choice(([], [count]))),
        d.data(()),
        {"validate_indices": d.chance(0.5)},
    )


@case("Unique", "UniqueWithCounts", "ListDiff")
def sets(d, op):
    pool = d.data([4]).ravel()
    vectors = [
        pool[[d.randrange(len(pool)) for _ in range(d.randrange(8))]] for _ in range(1 + (op == "ListDiff"))
    ]
    return *vectors, {"out_idx": d.index_type}


@case("TopKV2")
def top_k(d, op):
    shape = d.shape(1, 3)
    x, k = d.data(shape), d.randint(0, shape[-1])
    return (x, d.ints(k), {"index_type": d.choice(("int16", "int32", "int64"))})


@case("InTopK", "InTopKV2")
def in_top_k(d, op):
    shape, k = d.shape(2, 2), d.randrange(4)
    scores = np.rint(d.data(shape, "float32"))
    scores = np.where(scores > 5, d.choice((np.nan, np.inf, 1)), scores)
    return (
        scores.astype(np.float32),
        d.indices(shape[:1], shape[1] + 1),
        {"k": k} if op == "InTopK" else d.ints(k),
    )


@pytest.mark.tensorflow
@pytest.mark.parametrize("op", CASES)
def test_random_calls_agree_with_tensorflow(op):
    count = 600 if op in ("StridedSlice", "Range") else 60
    check_random_calls(op, CASES[op], count=count, may_decline=op in MAY_DECLINE)


@pytest.mark.parametrize("op", CASES)
def test_damaged_calls_fail_cleanly(op):
    check_damaged_calls(op, CASES[op])
