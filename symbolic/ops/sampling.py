"""Reading images at given places, cutting them into patches, and putting patches back."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference import Size
from shape_inference.windows import per_axis, windows
from symbolic import schemas
from symbolic.builder import Builder
from symbolic.ops.convolution import batched
from symbolic.ops.movement import permute
from symbolic.ops.padding import pad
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
    rows, columns = along = windows(2, kernel, stride, padding, dilation)
    counts = [window.places(size) for window, size in zip(along, x.sizes[-2:])]
    patches = pad(g, x, [columns.before, columns.after, rows.before, rows.after])
    for axis, window, count in ((-1, columns, counts[1]), (-3, rows, counts[0])):
        taps = g.Unsqueeze(g.Range(0, window.span, window.dilation), [1])
        patches = g.Gather(patches, g.Add(taps, g.Range(0, count * window.stride, window.stride)), axis=axis)
    patches = permute(g, patches, [*range(x.rank - 2), -4, -2, -3, -1])
    return g.reshape(patches, [*x.sizes[:-3], x.sizes[-3] * rows.kernel * columns.kernel, counts[0] * counts[1]])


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
    attributes = {"dilations": per_axis(dilation, 2), "pads": per_axis(padding, 2) * 2, "strides": per_axis(stride, 2)}
    return batched(g, x, 1, lambda x: g.Col2Im(x, per_axis(sizes, 2), per_axis(kernel, 2), **attributes))


@symbolic("pixel_shuffle")
def pixel_shuffle(g: Builder, x: Value, factor: int) -> Value:
    *outer, channels, height, width = x.sizes
    if len(outer) == 1 and x.dtype.is_floating_point:
        return g.DepthToSpace(x, blocksize=factor, mode="CRD")
    channels //= factor * factor
    blocks = g.reshape(x, [*outer, channels, factor, factor, height, width])
    blocks = permute(g, blocks, [*range(len(outer) + 1), -2, -4, -1, -3])
    return g.reshape(blocks, [*outer, channels, height * factor, width * factor])
