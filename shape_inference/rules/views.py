"""Views that step through a tensor in their own way."""

from __future__ import annotations

from shape_inference.algebra import maximum, minimum
from shape_inference.axes import replaced, without_axes
from shape_inference.expr import Size
from shape_inference.registry import shape_rule
from shape_inference.types import Shape


@shape_rule("diagonal.default")
def diagonal(x: Shape, offset: Size, first: int, second: int) -> Shape:
    others = without_axes(x, first, second)
    length = minimum(x[first] + minimum(offset, 0), x[second] - maximum(offset, 0))
    return (*others, maximum(length, 0))


@shape_rule("unfold.default")
def unfold(x: Shape, dim: int, size: Size, step: Size) -> Shape:
    return (*replaced(x, dim, (x[dim] - size) // step + 1), size) if len(x) else (size,)
