"""Ops that join several tensors into one, or split one into several."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphopt.ir.dtypes import Array
from graphopt.ir.node import Node
from graphopt.ir.shapes import Dim, Shape, format_shape
from graphopt.ir.tensors import distinct_part, is_uniform
from graphopt.ops.array import checks
from graphopt.ops.common import merge_shapes, merged_shape, normalize_axis
from graphopt.ops.known import Known
from graphopt.ops.registry import Call, KernelError, ShapeError, Unsupported, kernel, shape_rule


def _join(parts: Sequence[Array], axis: int, shape: tuple[int, ...]) -> Array:
    """The parts end to end, which is a splat if they are all the same one."""
    filled = [part for part in parts if part.size]
    if len(parts) == 1:
        return parts[0]
    if (
        filled
        and filled[0].size > 1
        and all(map(checks.is_splat, filled))
        and is_uniform(np.concatenate([checks.splat(part, (1,)) for part in filled]))
    ):
        return checks.splat(filled[0], shape)
    checks.require_storable(shape)
    return np.concatenate(parts, axis)


@shape_rule("Pack")
def _pack_shape(node: Node, *parts: Known) -> Shape:
    shape = merged_shape(node, *parts)
    if shape is None:
        return None
    axis = normalize_axis(node.attr("axis"), len(shape) + 1)
    return (*shape[:axis], len(parts), *shape[axis:])


@kernel("Pack", moves=slice(None))
def _pack(call: Call, *parts: Array) -> Array:
    shape = checks.output_shape(call, *parts)
    axis = call.node.attr("axis") % len(shape)
    new_axis = (*(slice(None),) * axis, None)
    return _join([part[new_axis] for part in parts], axis, shape)


@shape_rule("Unpack")
def _unpack_shape(node: Node, x: Known) -> list[Shape]:
    count: int = node.attr("num")
    if x.shape is None:
        return [None] * count
    axis = normalize_axis(node.attr("axis"), len(x.shape))
    if x.shape[axis] not in (None, count):
        raise ShapeError(f"axis {axis} of shape {format_shape(x.shape)} does not have size {count}")
    return [x.shape[:axis] + x.shape[axis + 1 :]] * count


@kernel("Unpack", moves=slice(0, 1))
def _unpack(call: Call, x: Array) -> list[Array]:
    checks.validate(call, x)
    rows = np.moveaxis(x, call.node.attr("axis"), 0)
    return [rows[index, ...] for index in range(len(rows))]


@shape_rule("Concat", "ConcatV2")
def _concat_shape(node: Node, *inputs: Known) -> Shape:
    axis, parts = (inputs[0], inputs[1:]) if node.op == "Concat" else (inputs[-1], inputs[:-1])
    index = checks.single_int(axis, "the axis", 0, 1)
    shapes = [part.shape for part in parts if part.shape is not None]
    if not shapes:
        return None
    rank = len(shapes[0])
    if any(len(shape) != rank for shape in shapes):
        raise ShapeError("the parts differ in rank")
    if index is None:
        return (None,) * rank
    index = normalize_axis(index, rank)
    sizes = [shape[index] for shape in shapes]
    total = None if None in sizes or len(shapes) < len(parts) else sum(filter(None, sizes))
    try:
        return reduce(
            merge_shapes, [checks.with_dim(shape, index, total) for shape in dict.fromkeys(shapes)], None
        )
    except ShapeError:
        listed = ", ".join(map(format_shape, list(dict.fromkeys(shapes))[:4]))
        raise ShapeError(f"shapes {listed} differ outside axis {index}") from None


@kernel("Concat", moves=slice(1, None))
def _concat(call: Call, axis: Array, *parts: Array) -> Array:
    shape = checks.output_shape(call, axis, *parts)
    return _join(parts, axis.item(), shape)


@kernel("ConcatV2", moves=slice(0, -1))
def _concat_v2(call: Call, *inputs: Array) -> Array:
    shape = checks.output_shape(call, *inputs)
    return _join(inputs[:-1], inputs[-1].item(), shape)


def _cut(x: Array, axis: int, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    before = (slice(None),) * (axis % x.ndim)
    parts, stop = [], 0
    for shape in shapes:
        start, stop = stop, stop + shape[axis]
        parts.append(x[(*before, slice(start, stop))])
    return parts


@shape_rule("Split")
def _split_shape(node: Node, axis: Known, x: Known) -> list[Shape]:
    count: int = node.attr("num_split")
    index = checks.single_int(axis, "the axis", 0)
    if x.shape is None or index is None:
        return [None if x.shape is None else (None,) * len(x.shape)] * count
    index = normalize_axis(index, len(x.shape))
    size = x.shape[index]
    if size is not None and size % count:
        raise ShapeError(f"axis {index} of shape {format_shape(x.shape)} does not divide into {count} parts")
    return [checks.with_dim(x.shape, index, None if size is None else size // count)] * count


@kernel("Split", moves=slice(1, 2))
def _split(call: Call, axis: Array, x: Array) -> list[Array]:
    shapes = checks.validate(call, axis, x)
    return _cut(x, axis.item(), shapes)


@shape_rule("SplitV")
def _split_v_shape(node: Node, x: Known, sizes: Known, axis: Known) -> list[Shape]:
    count: int = node.attr("num_split")
    merge_shapes(sizes.shape, (count,))
    index = checks.single_int(axis, "the axis")
    if x.shape is None or index is None:
        return [None if x.shape is None else (None,) * len(x.shape)] * count
    index = normalize_axis(index, len(x.shape))
    asked: Sequence[Dim] = (sizes.ints() or [None] * count) if sizes.value is None else sizes.value.tolist()
    given = [size for size in asked if size is not None and size != -1]
    whole = x.shape[index]
    rest = None if whole is None else whole - sum(given)
    if (
        min(given, default=0) < 0
        or asked.count(-1) > (count > 1)
        or (rest and (rest < 0 or len(given) == count))
    ):
        raise ShapeError(f"the sizes do not divide up axis {index} of shape {format_shape(x.shape)}")
    rest = rest if len(given) == count - 1 else None
    return [checks.with_dim(x.shape, index, rest if size in (None, -1) else size) for size in asked]


@kernel("SplitV", moves=slice(0, 1))
def _split_v(call: Call, x: Array, sizes: Array, axis: Array) -> list[Array]:
    shapes = checks.validate(call, x, sizes, axis)
    return _cut(x, axis.item(), shapes)


def _row_shape(indices: Shape, data: Shape) -> Shape:
    """What follows the shape of `indices` in the shape of `data`."""
    if indices is None or data is None:
        return None
    merge_shapes(indices, data[: len(indices)])
    return data[len(indices) :]


@shape_rule("DynamicStitch", "ParallelDynamicStitch")
def _dynamic_stitch_shape(node: Node, *inputs: Known) -> Shape:
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    row = reduce(merge_shapes, [_row_shape(i.shape, d.shape) for i, d in zip(indices, data, strict=True)])
    if row is None:
        return None
    if not all(index.is_constant for index in indices):
        return (None, *row)
    last = -1
    for index in indices:
        if (value := index.value) is None:
            return (None, *row)
        if value.size:
            last = max(last, int(distinct_part(value).max()))
    return (last + 1, *row)


@kernel("DynamicStitch", "ParallelDynamicStitch")
def _dynamic_stitch(call: Call, *inputs: Array) -> Array:
    shape = checks.output_shape(call, *inputs)
    checks.require_storable(shape, *(x.shape for x in inputs))
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    places = np.concatenate([index.ravel() for index in indices])
    if (places < 0).any():
        raise KernelError("an index is negative")
    # Of the rows for one place, the last wins.
    filled, from_end = np.unique(places[::-1], return_index=True)
    if len(filled) < shape[0]:
        raise Unsupported("the indices leave gaps, whose content is unspecified")
    if len(filled) < len(places) and call.node.op == "ParallelDynamicStitch":
        raise Unsupported("an index is repeated, and which row wins is unspecified")
    rows = np.concatenate([x.reshape(i.size, *shape[1:]) for i, x in zip(indices, data, strict=True)])
    return np.asarray(rows[::-1][from_end])


@shape_rule("DynamicPartition")
def _dynamic_partition_shape(node: Node, data: Known, partitions: Known) -> list[Shape]:
    count: int = node.attr("num_partitions")
    row = _row_shape(partitions.shape, data.shape)
    return [None if row is None else (None, *row)] * count


@kernel("DynamicPartition", bounded=True)
def _dynamic_partition(call: Call, data: Array, partitions: Array) -> list[Array]:
    count = len(checks.validate(call, data, partitions))
    checks.require_storable(data.shape, partitions.shape)
    labels = partitions.ravel()
    if ((labels < 0) | (labels >= count)).any():
        raise KernelError(f"a partition is not between 0 and {count - 1}")
    rows = data.reshape(checks.addressable((labels.size, *data.shape[partitions.ndim :])))
    edges = np.cumsum(np.bincount(labels, minlength=count))
    return np.split(rows[np.argsort(labels, kind="stable")], edges[:-1])
