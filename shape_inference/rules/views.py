"""Views that step through a tensor in their own way."""

from __future__ import annotations

from typing import Any

from shape_inference.algebra import maximum, minimum
from shape_inference.axes import replaced
from shape_inference.expr import Size
from shape_inference.registry import shape_rule
from shape_inference.types import Shape


@shape_rule("diagonal.default")
def diagonal(x: Shape, offset: Size, first: int, second: int) -> Shape:
    others = [size for axis, size in enumerate(x) if axis not in (first % len(x), second % len(x))]
    length = minimum(x[first] + minimum(offset, 0), x[second] - maximum(offset, 0))
    return (*others, maximum(length, 0))


@shape_rule("view.dtype")
def reinterpreted(x: Shape) -> tuple[Any, ...] | None:
    """The last size depends on the dtypes, which a rule does not see; fixed sizes are taken from PyTorch's result."""
    return None if all(isinstance(size, int) for size in x) else replaced(x, -1, None)


@shape_rule("unfold.default")
def unfold(x: Shape, dim: int, size: Size, step: Size) -> Shape:
    return (*replaced(x, dim, (x[dim] - size) // step + 1), size) if len(x) else (size,)
