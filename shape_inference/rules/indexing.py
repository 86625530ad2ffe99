"""Ops that read or write elements by their positions."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference.algebra import prod
from shape_inference.axes import replaced
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.expr import Size
from shape_inference.generic_rules import same_shape
from shape_inference.registry import AtMost, InferredShape, shape_rule
from shape_inference.subscripts import are_adjacent, indexed_axes
from shape_inference.types import AnyShape, Shape, TensorShape, Unranked

shape_rule("index_put put scatter scatter_add scatter_reduce")(same_shape)


@shape_rule("index.Tensor")
def index(x: TensorShape | Unranked, indices: Sequence[TensorShape | Unranked | None]) -> InferredShape:
    """The indices' common shape stands where they do, or first if they are apart. Masks are integers by now."""
    axes = indexed_axes(indices)
    common = broadcast_shapes(*(index for index in indices if index is not None))
    if isinstance(x, Unranked) or isinstance(common, Unranked):
        return Unranked(x.rank - len(axes) + (common.rank if isinstance(common, Unranked) else len(common)))
    others = [size for axis, size in enumerate(x) if axis not in axes]
    place = axes[0] if are_adjacent(axes) else 0
    return (*others[:place], *common, *others[place:])


@shape_rule("index_select")
def index_select(x: AnyShape, dim: int, index: AnyShape) -> InferredShape:
    if isinstance(x, Unranked):
        return x
    return replaced(x, dim, None if isinstance(index, Unranked) else prod(index))


@shape_rule("gather")
def gather(x: Shape, dim: int, index: Shape) -> Shape:
    return index


@shape_rule("take")
def take(x: Shape, index: Shape) -> Shape:
    return index


@shape_rule("nonzero")
def nonzero(x: TensorShape | Unranked) -> InferredShape:
    return None if isinstance(x, Unranked) else AtMost(prod(x)), x.rank


@shape_rule("repeat_interleave.Tensor")
def repeated_positions(repeats: Shape, output_size: Size | None) -> InferredShape:
    return (output_size,)
