"""Ops on the last axes of images, sequences and volumes: convolution, pooling, padding and resizing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from shape_inference.algebra import minimum, mul, prod, rounded, to_float
from shape_inference.expr import Number, Size
from shape_inference.registry import shape_rule
from shape_inference.types import Shape, Unranked


class Window(NamedTuple):
    """How a kernel slides along one axis."""

    kernel: Size
    stride: Size
    dilation: Size
    before: Size
    after: Size

    @property
    def span(self) -> Size:
        return self.dilation * (self.kernel - 1) + 1

    def places(self, size: Size) -> Size:
        return (size + self.before + self.after - self.span) // self.stride + 1


def per_axis(values: Any, count: int) -> list[Any]:
    """PyTorch lets one number stand for all axes."""
    values = list(values) if isinstance(values, Sequence) else [values]
    return values * count if len(values) == 1 else values


def windows(count: int, kernel: Any, stride: Any, padding: Any, dilation: Any = 1, ceil: bool = False) -> list[Window]:
    """Ceil mode is more padding at the end: enough for one more window, unless that would hold padding alone."""
    found = []
    for k, s, p, d in zip(*(per_axis(values, count) for values in (kernel, stride or kernel, padding, dilation))):
        reach = d * (k - 1)
        if p == "same":
            found.append(Window(k, s, d, reach // 2, reach - reach // 2))
        else:
            p = 0 if p == "valid" else p
            found.append(Window(k, s, d, p, minimum(p + s - 1, reach) if ceil else p))
    return found


def convolution_windows(weight: Shape, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    return windows(len(weight) - 2, weight[2:], stride, [padding] if isinstance(padding, str) else padding, dilation)


def _slid(x: Shape, along: Sequence[Window]) -> Shape:
    return (*x[: -len(along)], *(window.places(size) for window, size in zip(along, x[-len(along) :])))


@shape_rule("conv1d conv2d conv3d")
def convolution(x: Shape, weight: Shape, bias: Any, stride: Any, padding: Any, dilation: Any) -> Shape:
    along = convolution_windows(weight, stride, padding, dilation)
    return _slid((*x[: -len(along) - 1], weight[0], *x[-len(along) :]), along)


@shape_rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def transposed_convolution(
    x: Shape, weight: Shape, bias: Any, stride: Any, padding: Any, extra: Any, groups: Size, dilation: Any
) -> Shape:
    along = convolution_windows(weight, stride, padding, dilation)
    axes = zip(along, x[-len(along) :], per_axis(extra, len(along)))
    sizes = [(size - 1) * w.stride + w.span - w.before - w.after + more for w, size, more in axes]
    return (*x[: -len(along) - 1], weight[1] * groups, *sizes)


def _max_pool(count: int, results: int, x: Shape, *window: Any) -> list[Shape]:
    return [_slid(x, windows(count, *window))] * results


def _average_pool(count: int, x: Shape, kernel: Any, stride: Any, padding: Any, ceil: bool, *_: Any) -> Shape:
    return _slid(x, windows(count, kernel, stride, padding, 1, ceil))


def _adaptive_pool(count: int, results: int, x: Shape, sizes: Sequence[Size]) -> list[Shape]:
    return [(*x[:-count], *per_axis(sizes, count))] * results


for _n in (1, 2, 3):
    shape_rule(f"max_pool{_n}d")(functools.partial(_max_pool, _n, 1))
    shape_rule(f"max_pool{_n}d_with_indices")(functools.partial(_max_pool, _n, 2))
    shape_rule(f"avg_pool{_n}d")(functools.partial(_average_pool, _n))
    shape_rule(f"adaptive_avg_pool{_n}d _adaptive_avg_pool{_n}d")(functools.partial(_adaptive_pool, _n, 1))
    shape_rule(f"adaptive_max_pool{_n}d")(functools.partial(_adaptive_pool, _n, 2))


@shape_rule("pad constant_pad_nd")
def pad(x: Any, amounts: Sequence[Size]) -> Any:
    if isinstance(x, Unranked):
        return x
    sizes = list(x)
    for i, amount in enumerate(amounts):
        sizes[-1 - i // 2] += amount
    return tuple(sizes)


RESIZES = {
    "nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "nearest-exact": "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
    "linear": "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
    "cubic": "upsample_bicubic2d",
    "smooth linear": "_upsample_bilinear2d_aa",
    "smooth cubic": "_upsample_bicubic2d_aa",
    "smooth lanczos": "_upsample_lanczos2d_aa",
}


@shape_rule(*RESIZES.values())
def resize(x: Shape, sizes: Sequence[Size] | None, *rest: Any) -> Shape:
    factors: Sequence[Number] = rest[-1]
    return (*x[:2], *(sizes or [rounded("floor", mul(to_float(n), factor)) for n, factor in zip(x[2:], factors)]))


@shape_rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Shape, grid: Shape) -> Shape:
    return (*x[:2], *grid[1:-1])


@shape_rule("im2col")
def unfold(x: Shape, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Shape:
    *outer, channels, rows, columns = _slid(x, windows(2, kernel, stride, padding, dilation))
    return (*outer, channels * prod(per_axis(kernel, 2)), rows * columns)


@shape_rule("col2im")
def fold(x: Shape, sizes: Any, kernel: Any) -> Shape:
    return (*x[:-2], x[-2] // prod(per_axis(kernel, 2)), *per_axis(sizes, 2))


@shape_rule("pixel_shuffle")
def pixel_shuffle(x: Shape, factor: Size) -> Shape:
    return (*x[:-3], x[-3] // (factor * factor), x[-2] * factor, x[-1] * factor)
