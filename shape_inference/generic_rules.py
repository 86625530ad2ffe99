"""Shape rules that serve operators of many families."""

from __future__ import annotations

from shape_inference.broadcasting import broadcast_shapes
from shape_inference.types import AnyShape, TensorShape, Unranked


def pointwise(*args: object) -> AnyShape:
    """The broadcast shape of the tensors. Also the rule of every operator that PyTorch tags as pointwise."""
    return broadcast_shapes(*(arg for arg in args if isinstance(arg, TensorShape | Unranked)))


def same_shape(x: AnyShape) -> AnyShape:
    return x


def same_shape_twice(x: AnyShape) -> list[AnyShape]:
    """For values and their indices."""
    return [x, x]
