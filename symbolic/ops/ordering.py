"""Sorting, reversing and rotating along axes, and triangles."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference import Size, algebra
from symbolic.builder import INT64_MAX, INT64_MIN, Builder
from symbolic.ops.indexing import at_least_1d, flat, shaped_like
from symbolic.registry import symbolic
from symbolic.values import Value


@symbolic("topk.default")
def topk(g: Builder, x: Value, k: Size, dim: int, largest: bool) -> Sequence[Value]:
    found = g.TopK(at_least_1d(g, x), [k], axis=dim, largest=int(largest), outputs=2)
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
