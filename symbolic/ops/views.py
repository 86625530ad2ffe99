"""Views that step through a tensor in their own way."""

from __future__ import annotations

from shape_inference import Size, algebra
from shape_inference.axes import wrap_axis
from shape_inference.rules import views
from symbolic.builder import Builder
from symbolic.ops.indexing import flat
from symbolic.ops.movement import permute
from symbolic.registry import symbolic
from symbolic.values import Value


@symbolic("diagonal.default")
def diagonal(g: Builder, x: Value, offset: Size, first: int, second: int) -> Value:
    """In a flattened matrix, a diagonal is a slice whose step is one more than a row."""
    *others, length = views.diagonal(x.sizes, offset, first, second)
    pair, (rows, columns) = [wrap_axis(first, x.rank), wrap_axis(second, x.rank)], (x.sizes[first], x.sizes[second])
    matrices = permute(g, x, [axis for axis in range(x.rank) if axis not in pair] + pair)
    start, step = algebra.maximum(offset, 0) - algebra.minimum(offset, 0) * columns, columns + 1
    return g.Slice(g.reshape(matrices, (*others, rows * columns)), [start], [start + length * step], [-1], [step])


@symbolic("unfold.default")
def unfold(g: Builder, x: Value, dim: int, size: Size, step: Size) -> Value:
    if x.shape == ():
        return g.Slice(flat(g, x), [0], [size])
    starts = g.Unsqueeze(g.Range(0, g.size(x, dim) - size + 1, step), [1])
    windows = g.Gather(x, g.Add(starts, g.Range(0, size, 1)), axis=wrap_axis(dim, x.rank))
    within = wrap_axis(dim, x.rank) + 1
    return permute(g, windows, [axis for axis in range(x.rank + 1) if axis != within] + [within])
