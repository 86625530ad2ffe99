"""Ops whose result has the broadcast shape of their operands."""

from __future__ import annotations

from shape_inference.broadcasting import broadcast_shapes
from shape_inference.registry import shape_rule
from shape_inference.types import Shape, TensorShape, Unranked


@shape_rule("<pointwise>")
def pointwise(*args: object) -> Shape | Unranked:
    """Also the rule of every op that PyTorch tags as pointwise."""
    return broadcast_shapes(*(arg for arg in args if isinstance(arg, TensorShape | Unranked)))


@shape_rule("_to_copy copy")
def same_shape(x: Shape) -> Shape:
    return x
