"""Sorting and order statistics, reversing and rotating along axes, and triangles."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from shape_inference import Size, algebra
from shape_inference.axes import wrap_axis
from symbolic.builder import INT64_MAX, INT64_MIN, Builder
from symbolic.dialect import replaceable
from symbolic.ops.indexing import at_least_1d, flat, shaped_like
from symbolic.ops.movement import expand_as
from symbolic.ops.reductions import reduce
from symbolic.registry import symbolic
from symbolic.values import Value


@replaceable
def top_k(g: Builder, x: Value, k: Size, axis: int, largest: bool) -> Sequence[Value]:
    """The `k` largest or smallest elements in order, and their indices. NaN ranks above infinity."""
    return g.TopK(x, [k], axis=axis, largest=int(largest), outputs=2)


@symbolic("topk.default")
def topk(g: Builder, x: Value, k: Size, dim: int, largest: bool) -> Sequence[Value]:
    found = top_k(g, at_least_1d(g, x), k, dim, largest)
    if x.shape is None:
        sizes = g.Slice(g.shape(found[0]), [0], [g.rank(x)])
        return [g.reshape(each, sizes) for each in found]
    return [shaped_like(g, each, x) for each in found]


@symbolic("sort.default")
def sort(g: Builder, x: Value, dim: int, descending: bool) -> Sequence[Value]:
    """TopK gives ties in their original order, so it is stable."""
    return topk(g, x, g.size(at_least_1d(g, x), dim), dim, descending)


@symbolic("sort.stable")
def stable_sort(g: Builder, x: Value, stable: bool | None, dim: int, descending: bool) -> Sequence[Value]:
    return sort(g, x, dim, descending)


@symbolic("kthvalue.default")
def kthvalue(g: Builder, x: Value, k: Size, dim: int, keepdim: bool) -> Sequence[Value]:
    found = topk(g, x, k, dim, largest=False)
    return [g.Gather(each, [-1] if keepdim else -1, axis=dim) for each in found] if x.rank else found


def _statistic(name: str) -> Callable[[Callable[[Builder, Value, int], Value]], object]:
    """Registers an op by a function that says where along the sorted axis its result stands."""

    def register(locate: Callable[[Builder, Value, int], Value]) -> object:
        @symbolic(name)
        def pick(g: Builder, x: Value, dim: int, keepdim: bool) -> Sequence[Value]:
            found = sort(g, x, dim, descending=False)
            if not x.rank:
                return found
            place = locate(g, found[0].shaped(x.shape), wrap_axis(dim, x.rank))
            found = [g.GatherElements(each, place, axis=dim) for each in found]
            return found if keepdim else [g.Squeeze(each, [dim]) for each in found]

        return pick

    return register


def _count_numbers(g: Builder, ordered: Value, dim: int) -> Value:
    """How many elements come before the NaNs."""
    return reduce(g, "ReduceSum", g.cast(g.Equal(ordered, ordered), torch.int64), dim, keepdim=True)


@_statistic("median.dim")
def median(g: Builder, ordered: Value, dim: int) -> Value:
    length, numbers = ordered.sizes[dim], _count_numbers(g, ordered, dim)
    return g.Where(g.Less(numbers, length), numbers, (length - 1) // 2)


@_statistic("nanmedian.dim")
def nanmedian(g: Builder, ordered: Value, dim: int) -> Value:
    return g.Div(g.Sub(_count_numbers(g, ordered, dim), 1), 2)  # truncates, so all NaN gives 0


@_statistic("mode.default")
def mode(g: Builder, ordered: Value, dim: int) -> Value:
    """The end of the first of the longest runs."""
    is_end = g.Not(g.Equal(ordered, roll(g, ordered, [-1], [dim])))
    run = g.CumSum(g.cast(is_end, torch.int64), dim, exclusive=1)
    zeros, ones = (expand_as(g, g.const(number), ordered) for number in (0, 1))
    lengths = g.ScatterElements(zeros, run, ones, axis=dim, reduction="add")
    return g.Sub(g.GatherElements(g.CumSum(lengths, dim), g.ArgMax(lengths, axis=dim), axis=dim), 1)


@symbolic("flip.default")
def flip(g: Builder, x: Value, dims: Sequence[int]) -> Value:
    if not dims or x.shape == ():
        return x
    back = [-1] * len(dims)
    return shaped_like(g, g.Slice(at_least_1d(g, x), back, [INT64_MIN] * len(dims), dims, back), x)


@symbolic("roll.default")
def roll(g: Builder, x: Value, shifts: Sequence[Size], dims: Sequence[int]) -> Value:
    if not dims or x.shape == ():
        return g.reshape(roll(g, flat(g, x), shifts, [0]), g.shape(x))
    for shift, dim in zip(shifts, dims):
        cut = algebra.mod(-shift, algebra.maximum(g.size(x, dim), 1))
        if cut != 0:
            x = g.Concat(g.Slice(x, [cut], [INT64_MAX], [dim]), g.Slice(x, [0], [cut], [dim]), axis=dim, shape=x.shape)
    return x


@symbolic("tril.default")
def tril(g: Builder, x: Value, diagonal: Size) -> Value:
    return g.Trilu(x, diagonal, upper=0)


@symbolic("triu.default")
def triu(g: Builder, x: Value, diagonal: Size) -> Value:
    return g.Trilu(x, diagonal, upper=1)
