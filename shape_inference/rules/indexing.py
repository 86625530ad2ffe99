"""Ops that read, write or order elements by their positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shape_inference.algebra import prod
from shape_inference.axes import replaced
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.expr import Size
from shape_inference.registry import AtMost, shape_rule
from shape_inference.rules.elementwise import same_shape
from shape_inference.rules.reductions import reduced_with_indices
from shape_inference.subscripts import are_adjacent, indexed_axes
from shape_inference.types import Shape, Unranked

shape_rule("index_put put scatter scatter_add scatter_reduce tril triu flip roll")(same_shape)
shape_rule("median.dim nanmedian.dim mode")(reduced_with_indices)


@shape_rule("index.Tensor")
def index(x: Any, indices: Sequence[Any]) -> Any:
    """The indices' common shape stands where they do, or first if they are apart. Masks are integers by now."""
    axes = indexed_axes(indices)
    common = broadcast_shapes(*(indices[axis] for axis in axes))
    if isinstance(x, Unranked) or isinstance(common, Unranked):
        return Unranked(x.rank - len(axes) + (common.rank if isinstance(common, Unranked) else len(common)))
    others = [size for axis, size in enumerate(x) if axis not in axes]
    place = axes[0] if are_adjacent(axes) else 0
    return (*others[:place], *common, *others[place:])


@shape_rule("index_select")
def index_select(x: Any, dim: int, index: Any) -> Any:
    if isinstance(x, Unranked):
        return x
    return replaced(x, dim, None if isinstance(index, Unranked) else prod(index))


@shape_rule("gather")
def gather(x: Shape, dim: int, index: Shape) -> Shape:
    return index


@shape_rule("take searchsorted.Tensor")
def one_for_each(table: Shape, keys: Shape) -> Shape:
    return keys


@shape_rule("nonzero")
def nonzero(x: Any) -> tuple[Any, ...]:
    return None if isinstance(x, Unranked) else AtMost(prod(x)), x.rank


@shape_rule("repeat_interleave.Tensor")
def repeated_positions(repeats: Shape, output_size: Size | None) -> tuple[Any, ...]:
    return (output_size,)


@shape_rule("topk")
def topk(x: Any, k: Size, dim: int) -> list[Any]:
    return [x if isinstance(x, Unranked) else replaced(x, dim, k)] * 2


@shape_rule("kthvalue")
def kthvalue(x: Any, k: Size, dim: int, keepdim: bool) -> list[Any]:
    return reduced_with_indices(x, dim, keepdim)


@shape_rule("sort")
def sort(x: Shape) -> list[Shape]:
    return [x, x]
