"""The operators of torchvision."""

from __future__ import annotations

from shape_inference.expr import Size
from shape_inference.registry import AtMost, InferredShape, shape_rule
from shape_inference.types import Shape


@shape_rule("torchvision::nms")
def nms(boxes: Shape) -> InferredShape:
    return (AtMost(boxes[0]),)


@shape_rule("torchvision::roi_align")
def roi_align(x: Shape, rois: Shape, scale: float, height: Size, width: Size) -> Shape:
    return rois[0], x[1], height, width
