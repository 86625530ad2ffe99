"""Reading images at given places, cutting them into patches, and putting patches back."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference import Size, algebra
from shape_inference.windows import Window, per_axis, slid, windows
from symbolic import schemas
from symbolic.builder import Builder
from symbolic.kernels import is_narrowed
from symbolic.ops.convolution import batched, patches
from symbolic.ops.movement import broadcast_to, permute
from symbolic.registry import symbolic
from symbolic.values import Value

_INTERPOLATIONS = ("linear", "nearest", "cubic")
_PADDINGS = ("zeros", "border", "reflection")


@symbolic("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(g: Builder, x: Value, grid: Value, interpolation: int, padding: int, align: bool) -> Value:
    mode = _INTERPOLATIONS[interpolation]
    if g.opset < 20:
        if x.rank != 4:
            raise schemas.needs_opset("grid_sample in 3-D", 20)
        mode = mode if mode == "nearest" else f"bi{mode}"
    return g.GridSample(x, grid, mode=mode, padding_mode=_PADDINGS[padding], align_corners=int(align))


@symbolic("im2col")
def unfold(
    g: Builder,
    x: Value,
    kernel: Sequence[Size],
    dilation: Sequence[Size],
    padding: Sequence[Size],
    stride: Sequence[Size],
) -> Value:
    along = windows(2, kernel, stride, padding, dilation)
    *outer, channels, rows, columns = slid(x.sizes, along)
    return g.reshape(patches(g, x, along), [*outer, channels * along[0].kernel * along[1].kernel, rows * columns])


@symbolic("col2im")
def fold(
    g: Builder,
    x: Value,
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    if not x.dtype.is_floating_point or is_narrowed(g, "Col2Im", x.dtype):
        return _added_patches(g, x, per_axis(sizes, 2), windows(2, kernel, stride, padding, dilation))
    attributes = {"dilations": per_axis(dilation, 2), "pads": per_axis(padding, 2) * 2, "strides": per_axis(stride, 2)}
    return batched(g, x, 1, lambda x: g.Col2Im(x, per_axis(sizes, 2), per_axis(kernel, 2), **attributes))


def _added_patches(g: Builder, x: Value, sizes: Sequence[Size], along: Sequence[Window]) -> Value:
    """`fold` as a scatter. Pixels are numbered from 1, so that the padding's share goes to a place of its own."""
    area, taps = algebra.prod(sizes), along[0].kernel * along[1].kernel
    outer, count = (*x.sizes[:-2], x.sizes[-2] // taps), taps * x.sizes[-1]
    pixels = g.reshape(patches(g, g.reshape(g.Range(1, area + 1, 1), sizes), along), [count])
    zeros = broadcast_to(g, g.const(0, x.dtype), [*outer, area + 1])
    places, terms = broadcast_to(g, pixels, [*outer, count]), g.reshape(x, [*outer, count])
    total = g.ScatterElements(zeros, places, terms, axis=-1, reduction="add")
    return g.reshape(g.Slice(total, [1], [area + 1], [-1]), [*outer, *sizes])


@symbolic("pixel_shuffle")
def pixel_shuffle(g: Builder, x: Value, factor: int) -> Value:
    *outer, channels, height, width = x.sizes
    if len(outer) == 1 and x.dtype.is_floating_point:
        return g.DepthToSpace(x, blocksize=factor, mode="CRD")
    channels //= factor * factor
    blocks = g.reshape(x, [*outer, channels, factor, factor, height, width])
    blocks = permute(g, blocks, [*range(len(outer) + 1), -2, -4, -1, -3])
    return g.reshape(blocks, [*outer, channels, height * factor, width * factor])
