"""Reading and writing elements at positions that tensors give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import torch

from shape_inference import Shape, algebra
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.subscripts import are_adjacent, indexed_axes
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.ops.movement import broadcast_to, expand_as, permute
from symbolic.registry import symbolic
from symbolic.scatter_rounds import scatter_in_rounds
from symbolic.values import Operand, Value

_REDUCTIONS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}
_ACCUMULATORS = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int32}


def at_least_1d(g: Builder, x: Value) -> Value:
    if x.shape is None:
        return g.Expand(x, [1])
    return x if x.shape else g.reshape(x, (1,))


def shaped_like(g: Builder, x: Value, other: Value) -> Value:
    """Undoes `at_least_1d`."""
    return x if other.shape else g.reshape(x, g.shape(other))


def flat(g: Builder, x: Value) -> Value:
    return g.reshape(x, (-1,)) if x.shape is None else g.reshape(x, (algebra.prod(x.shape),))


def _expanded(g: Builder, x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else broadcast_to(g, x, shape).shaped(shape)


def _coordinates(g: Builder, indices: Sequence[Value]) -> Value:
    """The indices, broadcast and stacked along a last axis."""
    common = broadcast_shapes(*(index.sizes for index in indices))
    columns = [g.Unsqueeze(_expanded(g, g.cast(index, torch.int64), common), [-1]) for index in indices]
    return (g.Concat(*columns, axis=-1) if len(columns) > 1 else columns[0]).shaped((*common, len(columns)))


def _to_front(axes: list[int], rank: int) -> list[int]:
    return axes + [axis for axis in range(rank) if axis not in axes]


@symbolic("index.Tensor")
def index(g: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    axes, given = indexed_axes(indices), [index for index in indices if index is not None]
    if len(axes) == 1:
        return g.Gather(x, given[0], axis=axes[0])
    coordinates = _coordinates(g, given)
    if axes[-1] < len(axes):
        return g.GatherND(x, coordinates)
    if are_adjacent(axes):
        return g.Gather(*_merged(g, x, axes[0], coordinates), axis=axes[0])
    return g.GatherND(permute(g, x, _to_front(axes, x.rank)), coordinates)


def _merged(g: Builder, x: Value, first: int, coordinates: Value) -> tuple[Value, Value]:
    """`x` with its indexed axes as one, and the coordinates as positions along that axis.

    They are looked up rather than computed, so that negative ones count back and those out of range fail.
    """
    stop = first + cast(int, coordinates.sizes[-1])
    block = x.sizes[first:stop]
    positions = g.GatherND(g.reshape(g.Range(0, algebra.prod(block), 1), block), coordinates)
    return g.reshape(x, (*x.sizes[:first], algebra.prod(block), *x.sizes[stop:])), positions


@symbolic("index_put.default")
def index_put(g: Builder, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    axes, given = indexed_axes(indices), [index for index in indices if index is not None]
    if not are_adjacent(axes):
        order = _to_front(axes, x.rank)
        written = index_put(g, permute(g, x, order), given, values, accumulate)
        return permute(g, written, sorted(range(x.rank), key=order.__getitem__))
    before, after = x.sizes[: axes[0]], x.sizes[axes[-1] + 1 :]
    if len(given) == 1 and given[0].shape is None:
        count, sizes = g.numel(given[0]), g.Concat(g.numbers(before), g.shape(given[0]), g.numbers(after), axis=0)
        values, given = g.reshape(g.Expand(values, sizes), (*before, count, *after)), [g.reshape(given[0], (count,))]
    common = broadcast_shapes(*(index.sizes for index in given))
    if 0 in (*common, *x.sizes):
        return x
    values = _expanded(g, g.cast(values, x.dtype), (*before, *common, *after))
    if not before and not accumulate:  # ScatterND copies whole rows, but its threads race to add to one
        return g.ScatterND(x, _coordinates(g, given), values)
    rows, positions = (x, given[0]) if len(given) == 1 else _merged(g, x, axes[0], _coordinates(g, given))
    values = g.reshape(values, (*before, algebra.prod(common), *after))
    positions = _expanded(g, g.reshape(positions, (algebra.prod(common), *[1] * len(after))), values.sizes)
    written = _scattered(g, rows, axes[0], positions, values, "add" if accumulate else None)
    return g.reshape(written.shaped(rows.shape), x.sizes)


def _scattered(g: Builder, x: Value, axis: int, index: Value, source: Value, reduction: str | None) -> Value:
    if reduction is None:
        return g.ScatterElements(x, index, source, axis=axis)
    x, source = (g.cast(each, _ACCUMULATORS.get(x.dtype, x.dtype)) for each in (x, source))
    return reducing_scatter(g, x, axis, index, source, reduction)


@replaceable
def reducing_scatter(g: Builder, x: Value, axis: int, index: Value, source: Value, reduction: str) -> Value:
    """A scatter that combines what it writes with what is there, by "add", "mul", "max" or "min"."""
    if reduction in ("max", "min") and g.opset < 18:
        return scatter_in_rounds(g, x, axis, index, source, reduction)
    return g.ScatterElements(x, index, source, axis=axis, reduction=reduction)


@symbolic("index_select.default")
def index_select(g: Builder, x: Value, dim: int, index: Value) -> Value:
    if x.shape == ():
        return x
    if x.shape is None and dim in (0, -1):
        picked = g.Gather(at_least_1d(g, x), flat(g, index), axis=dim)
        return g.reshape(picked, g.Slice(g.shape(picked), [0], [g.rank(x)]))
    return g.Gather(x, flat(g, index), axis=dim)


@symbolic("gather.default")
def gather(g: Builder, x: Value, dim: int, index: Value) -> Value:
    if _selects_nothing(x, index):
        return g.reshape(g.const([], x.dtype), g.shape(index))
    return shaped_like(g, g.GatherElements(at_least_1d(g, x), at_least_1d(g, index), axis=dim), index)


def _selects_nothing(x: Value, index: Value) -> bool:
    """Only an empty index may have another rank than its tensor."""
    return index.shape is not None and (
        0 in index.shape or (x.shape is not None and max(x.rank, 1) != max(index.rank, 1))
    )


@symbolic("scatter.src scatter.value")
def scatter(g: Builder, x: Value, dim: int, index: Value, source: Operand) -> Value:
    return scatter_reduce(g, x, dim, index, source, None, True)


@symbolic("scatter.reduce scatter.value_reduce")
def scatter_combined(g: Builder, x: Value, dim: int, index: Value, source: Operand, reduce: str) -> Value:
    return scatter_reduce(g, x, dim, index, source, reduce, True)


@symbolic("scatter_add.default")
def scatter_add(g: Builder, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter_reduce(g, x, dim, index, source, "sum", True)


@symbolic("scatter_reduce.two")
def scatter_reduce(
    g: Builder, x: Value, dim: int, index: Value, source: Operand, reduce: str | None, include_self: bool
) -> Value:
    if _selects_nothing(x, index):
        return x
    target, index, reduction = at_least_1d(g, x), at_least_1d(g, index), reduce and _REDUCTIONS[reduce]
    if not isinstance(source, Value):
        source = expand_as(g, g.cast(source, x.dtype), index)
    elif (source := at_least_1d(g, source)).shape is None or source.shape != index.shape:
        ends = g.shape(index)
        source = g.Slice(source, g.Mul(ends, 0), ends)
    if not include_self:
        start = {"add": 0, "mul": 1}.get(reduction or "")
        initial = source if start is None else expand_as(g, g.cast(start, x.dtype), index)
        target = _scattered(g, target, dim, index, initial, None)
    return shaped_like(g, _scattered(g, target, dim, index, source, reduction), x)


@symbolic("take.default")
def take(g: Builder, x: Value, index: Value) -> Value:
    return g.Gather(flat(g, x), index)


@symbolic("put.default")
def put(g: Builder, x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    written = _scattered(g, flat(g, x), 0, flat(g, index), flat(g, source), "add" if accumulate else None)
    return g.reshape(written, g.shape(x) if x.shape is None else x.shape)


@symbolic("nonzero.default")
def nonzero(g: Builder, x: Value) -> Value:
    found = g.NonZero(at_least_1d(g, g.cast(x, torch.bool)))
    return g.Transpose(found if x.shape else g.Slice(found, [0], [g.rank(x)], [0]), perm=[1, 0])


@symbolic("repeat_interleave.Tensor")
def repeated_positions(g: Builder, repeats: Value) -> Value:
    """Each position is the number of runs that have ended by then."""
    repeats = g.cast(repeats, torch.int64)
    ends = g.CumSum(repeats, 0)
    total = g.reduce("ReduceSum", repeats, None, keepdims=True)
    zeros, ones = g.Expand(g.const(0), g.Add(total, 1)), expand_as(g, g.const(1), repeats)
    return g.Slice(g.CumSum(_scattered(g, zeros, 0, ends, ones, "add"), 0), [0], [-1])
