"""Ops that rearrange, cut or join tensors without computing."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from shape_inference import Expr, Number, Size, algebra, bounds, kind_of
from shape_inference.axes import squeezed_axes, wrap_axis, wrap_index
from shape_inference.concatenation import cat_operands
from shape_inference.slicing import END, arange_bounds, range_length, slice_bounds
from symbolic.builder import INT64_MAX, Builder
from symbolic.dialect import replaceable
from symbolic.registry import symbolic
from symbolic.values import Operand, Value


@symbolic("alias _to_copy")
def unchanged(g: Builder, x: Value) -> Value:
    """Every result is cast to the dtype that PyTorch gives it, so nothing is left to do."""
    return x


@symbolic("copy.default")
def copy(g: Builder, x: Value, source: Operand) -> Value:
    source = g.cast(source, x.dtype)
    if source.shape is not None and x.shape is not None and source.rank <= x.rank:
        return expand_as(g, source, x)
    return g.reshape(expand_as(g, source, x), g.shape(x))


@symbolic("reshape")
def reshape(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    if any(isinstance(size, Expr) and algebra.least(size) < 0 for size in sizes):
        return g.reshape(x, g.numbers(sizes))
    inferred = g.expected[0].shape
    if (
        inferred is not None
        and None not in inferred
        and x.shape is not None
        and algebra.prod(inferred) == algebra.prod(x.shape)
    ):
        return g.reshape(x, inferred)
    return g.reshape(x, sizes)


@symbolic("flatten.using_ints")
def flatten(g: Builder, x: Value, start: int, end: int) -> Value:
    merged = g.reduce("ReduceProd", g.shape(x, start, end + 1 or None), None, keepdims=True)
    return g.reshape(x, g.Concat(g.shape(x, 0, start), merged, g.shape(x, end + 1 or INT64_MAX), axis=0))


@symbolic("permute")
def permute(g: Builder, x: Value, dims: Sequence[int]) -> Value:
    order = [wrap_axis(dim, len(dims)) for dim in dims]
    if order == sorted(order):
        return x
    shape, earlier = x.shape and tuple(x.shape[dim] for dim in order), x.wire.node
    if earlier is not None and earlier.op == "Transpose" and earlier.inputs[0] is not None:
        return permute(g, Value(earlier.inputs[0], x.dtype), [earlier.attributes["perm"][i] for i in order]).shaped(
            shape
        )
    return g.Transpose(x, perm=order, shape=shape)


@symbolic("transpose.int")
def transpose(g: Builder, x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(g, x, order)


@symbolic("unsqueeze.default")
def unsqueeze(g: Builder, x: Value, dim: int) -> Value:
    return g.Unsqueeze(x, [dim])


@symbolic("squeeze.default squeeze.dim squeeze.dims")
def squeeze(g: Builder, x: Value, dims: int | Sequence[int] | None = None) -> Value:
    if x.shape is None and dims is None:
        sizes = g.shape(x)
        return g.reshape(x, g.Compress(sizes, g.Not(g.Equal(sizes, 1))))
    dropped = {dim: algebra.eq(x.sizes[dim], 1) for dim in squeezed_axes(dims, x.rank)}
    if any(isinstance(gone, Expr) for gone in dropped.values()):
        kept = [algebra.negate(dropped.get(dim, False)) for dim in range(x.rank)]
        return g.reshape(x, g.Compress(g.shape(x), g.numbers(kept, torch.bool)))
    axes = [dim for dim, gone in dropped.items() if gone]
    return g.Squeeze(x, axes) if axes else x


@symbolic("expand.default")
def expand(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    if x.shape is not None and x.shape == g.expected[0].shape:
        return x
    own = (None,) * len(sizes) + (x.shape or ())
    target = [
        1 if size == own[axis] else size if algebra.least(size) >= 0 else algebra.where(algebra.lt(size, 0), 1, size)
        for axis, size in enumerate(sizes, -len(sizes))
    ]
    return broadcast_to(g, x, target)


@replaceable
def broadcast_to(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """`x` broadcast against these sizes."""
    return g.Expand(x, sizes)


@symbolic("expand_as")
def expand_as(g: Builder, x: Value, other: Value) -> Value:
    if other.shape is not None and (x.shape == other.shape or 0 in other.shape):
        return x if x.shape == other.shape else broadcast_to(g, x, other.shape)
    return g.Expand(x, g.shape(other), shape=other.shape)


@symbolic("select.int")
def select(g: Builder, x: Value, dim: int, index: Size) -> Value:
    return g.Gather(x, index, axis=dim)


@symbolic("slice.Tensor")
def slice_(g: Builder, x: Value, dim: int, start: Size | None, end: Size | None, step: Size) -> Value:
    start, end = 0 if start is None else start, INT64_MAX if end is None else end
    if start == 0 and step == 1 and (bounds(end)[0] >= END or (x.shape is not None and end == x.shape[dim])):
        return x
    return g.Slice(x, [start], [end], [dim], None if step == 1 else [step])


@symbolic("narrow.default")
def narrow(g: Builder, x: Value, dim: int, start: Size, length: Size) -> Value:
    if algebra.least(start) < 0:
        start = wrap_index(start, g.size(x, dim))
    return slice_(g, x, dim, start, start + length, 1)


@symbolic("slice_scatter.default")
def slice_scatter(
    g: Builder, x: Value, source: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    source, size = g.cast(source, x.dtype), g.size(x, dim)
    first, last = slice_bounds(size, start, end)
    if step == 1:
        last = algebra.maximum(first, last)
        before = [] if first == 0 else [slice_(g, x, dim, 0, first, 1)]
        after = [] if last == size else [slice_(g, x, dim, last, None, 1)]
        return g.Concat(*before, source, *after, axis=dim) if before or after else source
    rows = g.reshape(g.Range(first, last, step), [-1] + [1] * (x.rank - 1 - wrap_axis(dim, x.rank)))
    return g.ScatterElements(x, g.Expand(rows, g.shape(source)), source, axis=dim)


@symbolic("select_scatter.default")
def select_scatter(g: Builder, x: Value, source: Value, dim: int, index: Size) -> Value:
    first = wrap_index(index, g.size(x, dim))
    return slice_scatter(g, x, g.Unsqueeze(source, [dim]), dim, first, first + 1, 1)


@symbolic("cat.default")
def cat(g: Builder, tensors: Sequence[Value], dim: int) -> Value:
    operands = [g.cast(tensors[i], g.dtype) for i in cat_operands([x.shape for x in tensors])]
    if len(operands) == 1:
        return operands[0]
    if any(x.shape is None for x in operands):
        operands = _without_empty_vectors(g, operands, dim)
    return g.Concat(*operands, axis=dim)


def _without_empty_vectors(g: Builder, operands: list[Value], dim: int) -> list[Value]:
    """Give any operand that turns out to have shape `(0,)` the others' shape, with 0 on the joined axis."""
    ranks = [g.rank(x) for x in operands]
    target, rank = g.shape(operands[0]), ranks[0]
    for x, own in zip(operands[1:], ranks[1:]):
        target, rank = _choose(g, algebra.lt(rank, own), g.shape(x), target), algebra.maximum(rank, own)
    joined = g.Equal(g.Range(0, rank, 1), dim if dim >= 0 else rank + dim)
    empty = g.Where(joined, 0, target)
    return [
        x if x.shape is not None and x.rank > 1 else g.reshape(x, _choose(g, algebra.lt(own, rank), empty, g.shape(x)))
        for x, own in zip(operands, ranks)
    ]


def _choose(g: Builder, condition: Number, a: Value, b: Value) -> Value:
    """One of two vectors that may differ in length, without an `If`."""
    if not isinstance(condition, Expr):
        return a if condition else b
    cut = g.size(a, 0)
    start, end = algebra.where(condition, 0, cut), algebra.where(condition, cut, cut + g.size(b, 0))
    return g.Slice(g.Concat(a, b, axis=0), [start], [end])


@symbolic("stack.default")
def stack(g: Builder, tensors: Sequence[Value], dim: int) -> Value:
    parts = [g.Unsqueeze(g.cast(x, g.dtype), [dim]) for x in tensors]
    return g.Concat(*parts, axis=dim) if len(parts) > 1 else parts[0]


@symbolic("repeat.default")
def repeat(g: Builder, x: Value, counts: Sequence[Size]) -> Value:
    if x.shape is None or x.rank < len(counts):
        x = g.Expand(x, [1] * len(counts))
    return x if all(count == 1 for count in counts) else g.Tile(x, counts)


@symbolic("scalar_tensor.default")
def scalar_tensor(g: Builder, number: Number) -> Value:
    return g.cast(number, g.dtype)


@symbolic("full.default")
def full(g: Builder, sizes: Sequence[Size], number: Number) -> Value:
    return broadcast_to(g, g.cast(number, g.dtype), sizes) if sizes else g.cast(number, g.dtype)


@symbolic("arange.start_step")
def arange(g: Builder, start: Number, end: Number, step: Number) -> Value:
    start, end, step = arange_bounds(start, end, step, g.dtype)
    if all(kind_of(each) is int for each in (start, end, step)):
        return integer_range(g, start, end, step)
    # For an integer result PyTorch counts by the exact bounds, but truncates the start and the step.
    return scaled_range(g, start, end, step, torch.float64 if g.dtype.is_floating_point else torch.int64)


@replaceable
def integer_range(g: Builder, start: Number, end: Number, step: Number) -> Value:
    return g.Range(start, end, step)


def scaled_range(g: Builder, start: Number, end: Number, step: Number, dtype: torch.dtype) -> Value:
    """`start + step * i`, as PyTorch computes it. A Range of floats adds up its steps, and so drifts."""
    counts = g.cast(g.Range(0, range_length(start, end, step), 1), dtype)
    return g.Add(g.Mul(counts, step), start)
