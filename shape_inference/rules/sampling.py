"""Reading images at a grid of places, and folding them."""

from __future__ import annotations

from shape_inference.algebra import prod
from shape_inference.expr import Size
from shape_inference.registry import shape_rule
from shape_inference.types import Shape
from shape_inference.windows import PerAxis, per_axis, slid, windows


@shape_rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Shape, grid: Shape) -> Shape:
    return (*x[:2], *grid[1:-1])


@shape_rule("im2col")
def unfold(x: Shape, kernel: PerAxis, dilation: PerAxis, padding: PerAxis, stride: PerAxis) -> Shape:
    *outer, channels, rows, columns = slid(x, windows(2, kernel, stride, padding, dilation))
    return (*outer, channels * prod(per_axis(kernel, 2)), rows * columns)


@shape_rule("col2im")
def fold(x: Shape, sizes: PerAxis, kernel: PerAxis) -> Shape:
    return (*x[:-2], x[-2] // prod(per_axis(kernel, 2)), *per_axis(sizes, 2))


@shape_rule("pixel_shuffle")
def pixel_shuffle(x: Shape, factor: Size) -> Shape:
    return (*x[:-3], x[-3] // (factor * factor), x[-2] * factor, x[-1] * factor)
