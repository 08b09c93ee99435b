"""Reshape, Squeeze and ExpandDims: where the batch is merged with other axes, and split from them again.

A batch of one may be any axis of length one in the result. Each reading that keeps the examples apart is
right, so the likeliest is taken first, and the next if some later node is refused.
"""

from __future__ import annotations

from dataclasses import replace

from graphopt.analysis.batch.edits import Rearrange, SetAttr
from graphopt.analysis.batch.facts import Batched, CannotFollowError, Dims, Fact, Size, with_size
from graphopt.analysis.batch.site import MAX_GUESSES, USES_SIZE, Site, rule
from graphopt.ir.shapes import Dim, format_shape
from graphopt.ops.array.checks import element_count
from graphopt.ops.common import normalize_axis


def elements_around(x: Batched) -> tuple[Dim, Dim]:
    """The batch as the middle one of three axes: the lengths of the other two."""
    return element_count((*x.shape[: x.axis], x.outer)), element_count((x.inner, *x.shape[x.axis + 1 :]))


def _quotient(a: Dim, b: Dim) -> Dim:
    """0 if there is a remainder."""
    return None if a is None or b is None else a // b if b and a % b == 0 else 0


def _in_place(x: Batched, shape: Dims, axis: int) -> Batched | None:
    """`x` in another shape with the batch in `axis`, if no element has to move for that."""
    before, after = elements_around(x)
    outer = _quotient(before, element_count(shape[:axis]))
    inner = _quotient(after, element_count(shape[axis + 1 :]))
    if 0 in (outer, inner) or (outer is None and inner is None):
        return None
    if (size := shape[axis]) is not None:
        outer = _quotient(size, inner) if outer is None else outer
        inner = _quotient(size, outer) if inner is None else inner
    elif outer and inner:
        size = outer * inner
    # With a part of unknown length, a longer other part might reach past the axis.
    if 0 in (outer, inner) or (None in (outer, inner) and 1 not in (outer, inner)):
        return None
    squeezed_by = None if size == 1 else x.squeezed_by
    return replace(
        x, shape=with_size(shape, axis, size), axis=axis, outer=outer, inner=inner, squeezed_by=squeezed_by
    )


def _filled_in(x: Batched, sizes: Dims) -> Dims | None:
    """The sizes with -1 worked out, as far as possible. None if they do not fit `x`."""
    total, given = element_count(x.shape), element_count(tuple(size for size in sizes if size != -1))
    if sizes.count(-1) > 1 or any(size is not None and size < 1 and size != -1 for size in sizes):
        return None
    if -1 not in sizes:
        return sizes if None in (total, given) or total == given else None
    missing = _quotient(total, given)
    return None if missing == 0 else with_size(sizes, sizes.index(-1), missing)


def _for_one_example(sizes: tuple[Size, ...], axis: int, batch: int) -> Dims | None:
    """The target of a Reshape if its `axis` holds the batch. None if that cannot be."""
    values, own = tuple(size.value for size in sizes), sizes[axis]
    if own.scales or own.value == -1:
        return values
    if own.value is None:
        return None  # it might turn out to be -1
    return None if own.value % batch else with_size(values, axis, own.value // batch)


def _readings(site: Site, x: Batched, sizes: tuple[Size, ...]) -> list[tuple[Batched, bool]]:
    """Each result that the Reshape may be meant to give, likeliest first, and whether elements must move."""
    premises, scaled = site.premises, [axis for axis, size in enumerate(sizes) if size.scales]
    if len(scaled) > 1:
        raise CannotFollowError(USES_SIZE)
    open_axis = sizes.index(Size(-1)) if Size(-1) in sizes else None
    staying, moving = [], []
    for axis in scaled or range(len(sizes)):
        target = _for_one_example(sizes, axis, premises.batch)
        if target is None or (shape := _filled_in(x, target)) is None:
            continue
        if result := _in_place(x, shape, axis):
            staying.append(result)
        elif None not in (*shape, *elements_around(x)):
            moved = replace(x, shape=shape, axis=axis, outer=1, inner=shape[axis], squeezed_by=None)
            # After `optimize`, one Reshape may stand for a Transpose to the front and a merge there.
            if moved.size == 1 or (axis == 0 and x.size == 1):
                moving.append(moved)
    moving.sort(key=lambda each: each.size != 1)
    # A graph that can already take a batch shows by its -1 where the examples go.
    follows_batch = premises.is_open and open_axis is not None
    if premises.batch > 1 or scaled or follows_batch:
        moving = []
    # Past an axis that is just the batch, none is tried: a sum over the batch would pass as harmless.
    last = min((each.axis for each in staying if each.size == 1), default=len(sizes))
    if len(sizes) == 4 and sizes[0] == sizes[3] == Size(1):
        last += 1  # a layer norm is often a batch norm of [1, rows, features, 1]
    last = -1 if follows_batch else last
    staying = [
        each for each in staying if each.size == 1 or each.axis <= last or each.axis in (open_axis, *scaled)
    ]
    if follows_batch:
        staying.sort(key=lambda each: each.axis != open_axis)
    else:
        staying.sort(key=lambda each: (each.size != 1, each.axis != open_axis and each.size != 1))
    readings = [*((each, False) for each in staying), *((each, True) for each in moving)]
    if moving and open_axis is None and x.size == 1 and _only_moves_ones(x.shape, moving[0].shape):
        readings.sort(key=lambda reading: reading[0].size != 1)  # it stands for a Transpose
    return readings


def _only_moves_ones(a: Dims, b: Dims) -> bool:
    return len(a) == len(b) and [size for size in a if size != 1] == [size for size in b if size != 1]


@rule("Reshape")
def _reshape(site: Site) -> Fact:
    x, sizes = site.batched(), site.sizes(1)
    if not (readings := _readings(site, x, sizes)):
        target = format_shape(tuple(size.value for size in sizes))
        raise CannotFollowError(
            f"has the target {target}, in which no axis can be shown to hold the batch without mixing it"
        )
    result, moves = readings[site.premises.choices.get(site.place, 0) % len(readings)]
    if len(readings) > 1:
        site.premises.readings[site.place] = len(readings)
        result = replace(result, guesses=(*x.guesses, site.place)[-MAX_GUESSES:])
    if moves:
        site.edits.append(Rearrange(x, result))
    elif not (own := sizes[result.axis]).scales and own.value != -1:
        # The batch can take over the -1 only if all other sizes are known.
        is_known = None not in result.shape
        values = with_size(tuple(size.value for size in sizes), result.axis, result.size)
        site.resize(1, result.shape if is_known else values, result.axis, may_be_open=is_known)
    return result


@rule("ExpandDims")
def _expand_dims(site: Site) -> Fact:
    x = site.batched()
    axis = site.axis(1, len(x.shape) + 1)
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    if x.squeezed_by and None not in shape and (restored := _in_place(x, shape, axis)):
        site.edits.append(Rearrange(x, restored))
        return restored
    return site.like(x, x.axis + (axis <= x.axis), shape)


@rule("Squeeze")
def _squeeze(site: Site) -> Fact:
    x = site.batched()
    axes = {normalize_axis(axis, len(x.shape)) for axis in site.node.attr("squeeze_dims")}
    is_implicit = not axes
    if is_implicit and None in x.shape:
        raise CannotFollowError("drops whichever axes have length one, and some lengths are unknown")
    if is_implicit:
        axes = {
            a for a, size in enumerate(x.shape) if size == 1 and (a != x.axis or site.premises.batch == 1)
        }
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    axis = x.axis - sum(each < x.axis for each in axes)
    if x.axis not in axes:
        result = site.like(x, axis, shape)
        if is_implicit and x.size == 1:  # or it would drop a new batch of one
            site.edits.append(SetAttr("squeeze_dims", sorted(axes)) if axes else Rearrange(x, result))
        return result
    if None in shape or not shape or not (merged := _in_place(x, shape, min(axis, len(shape) - 1))):
        raise CannotFollowError("drops the batch axis")
    site.edits.append(Rearrange(x, merged))
    return replace(merged, squeezed_by=site.place)
