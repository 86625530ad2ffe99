"""Convolutions."""

from __future__ import annotations

from shape_inference.expr import Size
from shape_inference.registry import shape_rule
from shape_inference.types import Shape
from shape_inference.windows import PerAxis, convolution_windows, per_axis, slid


@shape_rule("conv1d conv2d conv3d")
def convolution(
    x: Shape, weight: Shape, bias: Shape | None, stride: PerAxis, padding: PerAxis | str, dilation: PerAxis
) -> Shape:
    along = convolution_windows(weight, stride, padding, dilation)
    return slid((*x[: -len(along) - 1], weight[0], *x[-len(along) :]), along)


@shape_rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def transposed_convolution(
    x: Shape,
    weight: Shape,
    bias: Shape | None,
    stride: PerAxis,
    padding: PerAxis,
    extra: PerAxis,
    groups: Size,
    dilation: PerAxis,
) -> Shape:
    along = convolution_windows(weight, stride, padding, dilation)
    axes = zip(along, x[-len(along) :], per_axis(extra, len(along)))
    sizes = [(size - 1) * w.stride + w.span - w.before - w.after + more for w, size, more in axes]
    return (*x[: -len(along) - 1], weight[1] * groups, *sizes)
