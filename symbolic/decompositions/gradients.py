"""The operators that autograd's derivative formulas call."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from shape_inference.axes import wrap_axis
from shape_inference.windows import per_axis
from symbolic.registry import decomposition

aten = torch.ops.aten
Sizes = Sequence[int]
_LINEAR, _NEAREST = range(2)
_ZEROS, _BORDER, _REFLECTION = range(3)


@decomposition("_new_zeros_with_same_feature_meta.default")
def tangent_like(tangent: Tensor, x: Tensor, batch_axes: int) -> Tensor:
    return tangent.new_zeros(*tangent.shape[:batch_axes], *x.shape) if batch_axes else torch.zeros_like(x)


@decomposition("tanh_backward.default")
def tanh_backward(grad: Tensor, y: Tensor) -> Tensor:
    return NotImplemented if y.is_complex() else grad * (1 - y * y)


@decomposition("sigmoid_backward.default")
def sigmoid_backward(grad: Tensor, y: Tensor) -> Tensor:
    return NotImplemented if y.is_complex() else grad * (1 - y) * y


@decomposition("threshold_backward.default")
def threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return torch.where(x <= threshold, 0, grad)


@decomposition("hardshrink_backward.default softshrink_backward.default")
def shrink_backward(grad: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where(x.abs() <= limit, 0, grad)


@decomposition("unfold_backward.default")
def unfold_backward(grad: Tensor, sizes: Sizes, dim: int, size: int, step: int) -> Tensor:
    if not sizes:
        return grad.sum()
    axis = wrap_axis(dim, len(sizes))
    places = torch.arange(sizes[axis], device=grad.device).unfold(0, size, step).flatten()
    return grad.new_zeros(sizes).index_add(axis, places, grad.movedim(-1, axis + 1).flatten(axis, axis + 1))


@decomposition("convolution_backward.default")
def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    extra: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The opposite convolution gives as many places as any input of this output's size has, and the rest is cut."""
    spatial = int(weight.dim()) - 2
    stride, padding, dilation = (per_axis(each, spatial) for each in (stride, padding, dilation))
    of_x = of_weight = of_bias = None
    if wanted[0]:
        most = [0 if transposed else step - 1 for step in stride]
        of_x = aten.convolution(grad, weight, None, stride, padding, dilation, not transposed, most, groups)
        for axis in range(2, spatial + 2):
            of_x = of_x.narrow(axis, 0, x.shape[axis])
    if wanted[1]:
        fine, coarse = (grad, x) if transposed else (x, grad)
        of_weight = _correlation(fine, coarse, weight.shape[2:], stride, padding, dilation, groups)
    if wanted[2]:
        of_bias = grad.sum([0, *range(2, spatial + 2)])
    return of_x, of_weight, of_bias


def _correlation(
    fine: Tensor, coarse: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Tensor:
    """Sums the products of each place of `coarse` and its window in `fine`, as a weight."""
    windows = torch.constant_pad_nd(fine, [side for each in reversed(padding) for side in (each, each)])
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation), 2):
        windows = windows.unfold(axis, gap * (size - 1) + 1, step)[..., ::gap].narrow(axis, 0, coarse.shape[axis])
    places, taps = "xyz"[: len(kernel)], "uvw"[: len(kernel)]
    coarse, windows = (each.unflatten(1, (groups, each.shape[1] // groups)) for each in (coarse, windows))
    return torch.einsum(f"bgo{places},bgi{places}{taps}->goi{taps}", coarse, windows).flatten(0, 1)


def _to_maxima(spatial: int, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    planes = torch.zeros_like(x).flatten(-spatial)
    return planes.scatter_add(-1, rest[-1].flatten(-spatial), grad.flatten(-spatial)).reshape(x.shape)


AlongAxis = Callable[[Tensor, int], Tensor]
"""Applies what an operator does along one of its axes to axis 2 of a tensor with four, and leaves axis 3 as it is."""


def _transposed(grad: Tensor, sizes: Sizes, along: AlongAxis) -> Tensor:
    """The gradient of a linear operator that treats the last axes one by one. Applied to an identity, it is a matrix.

    Axis 3 has two places, since PyTorch's kernels treat one as a special case.
    """
    for axis, size in enumerate(sizes):
        identity = torch.eye(size, dtype=grad.dtype, device=grad.device)[None, :, :, None].expand(-1, -1, -1, 2)
        matrix, position = along(identity, axis)[0, :, :, 0], axis - len(sizes)
        rows = grad.movedim(position, -1)
        grad = (rows.flatten(0, -2) @ matrix.mT).reshape(*rows.shape[:-1], size).movedim(-1, position)
    return grad


def _average_pool_backward(
    spatial: int,
    grad: Tensor,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    size, step, margin = (per_axis(each, spatial) for each in (kernel, stride or kernel, padding))

    def along(identity: Tensor, axis: int) -> Tensor:
        window = (size[axis], 1), (step[axis], 1), (margin[axis], 0)
        return aten.avg_pool2d(identity, *window, ceil, counts_padding, divisor and 1)

    return _transposed(grad / divisor if divisor else grad, x.shape[-spatial:], along)


def _adaptive_average_pool_backward(spatial: int, grad: Tensor, x: Tensor) -> Tensor:
    def along(identity: Tensor, axis: int) -> Tensor:
        return aten.adaptive_avg_pool2d(identity, (grad.shape[axis - spatial], 2))

    return _transposed(grad, x.shape[-spatial:], along)


def _resize_backward(name: str, grad: Tensor, sizes: Sizes, input_sizes: Sizes, *rest: object) -> Tensor:
    options, scales = rest[: -len(sizes)], rest[-len(sizes) :]

    def along(identity: Tensor, axis: int) -> Tensor:
        return getattr(aten, name).default(identity, (sizes[axis], 2), *options, scales[axis], None)

    return _transposed(grad, input_sizes[2:], along)


def _padding_backward(mode: str, grad: Tensor, x: Tensor, padding: Sizes) -> Tensor:
    for axis, (before, after) in enumerate(zip(padding[::2], padding[1::2])):
        position, sizes = -1 - axis, list(grad.shape)
        size = sizes[position] = x.shape[position]
        places = torch.arange(-before, size + after, device=x.device)
        sources = places.clamp(0, size - 1) if mode == "replication" else size - 1 - (size - 1 - places.abs()).abs()
        grad = grad.new_zeros(sizes).index_add(position, sources, grad)
    return grad


def _register(names: str, function: Callable[..., Tensor], first: object) -> None:
    decomposition(*(f"{name}_backward.default" for name in names.split()))(functools.partial(function, first))


for _n in (2, 3):
    _register(f"max_pool{_n}d_with_indices adaptive_max_pool{_n}d", _to_maxima, _n)
    _register(f"avg_pool{_n}d", _average_pool_backward, _n)
    _register(f"_adaptive_avg_pool{_n}d", _adaptive_average_pool_backward, _n)
for _mode in ("reflection", "replication"):
    _register(f"{_mode}_pad1d {_mode}_pad2d {_mode}_pad3d", _padding_backward, _mode)
for _name in ("upsample_nearest", "_upsample_nearest_exact"):
    _register(f"{_name}1d {_name}2d {_name}3d", _resize_backward, f"{_name}2d")
_register("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", _resize_backward, "upsample_bilinear2d")
for _name in ("upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"):
    _register(_name, _resize_backward, _name)


@decomposition("_cdist_backward.default")
def cdist_backward(grad: Tensor, first: Tensor, second: Tensor, p: float, distances: Tensor) -> Tensor:
    differences, distances = first.unsqueeze(-2) - second.unsqueeze(-3), distances.unsqueeze(-1)
    if p in (0, 1):
        slopes = differences.sign() * p
    elif p == math.inf:
        slopes = differences.sign() * (differences.abs() == distances)
    else:
        slopes = torch.where(differences == 0, 0, differences.sign() * (differences.abs() / distances) ** (p - 1))
    return (grad.unsqueeze(-1) * slopes).sum(-2)


def _source(grid: Tensor, size: int, padding: int, align: bool) -> tuple[Tensor, Tensor]:
    """The place that a coordinate of the grid stands for, and its slope."""
    span = size - 1 if align else size
    place, slope = (grid * span + (size - 1)) / 2, torch.ones_like(grid) * span / 2
    if padding == _REFLECTION:
        low, period = 0 if align else -0.5, torch.sym_max(span, 1)
        distance = (place - low).abs()
        is_odd, rest = torch.floor(cast(Tensor, distance / period)) % 2 == 1, distance % period
        slope = torch.where((place < low) != is_odd, -slope, slope)
        place = torch.where(is_odd, period - rest, rest) + low
    if padding != _ZEROS:
        slope = torch.where((place <= 0) | (place >= size - 1), 0, slope)
        place = place.clamp(0, size - 1)
    return place, slope


@decomposition("grid_sampler_2d_backward.default grid_sampler_3d_backward.default")
def grid_sampler_backward(
    grad: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, align: bool, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor]:
    if mode not in (_LINEAR, _NEAREST):
        return NotImplemented
    sizes, planes, grad = x.shape[2:], x.flatten(2), grad.flatten(2)
    coordinates = grid.flatten(1, -2).unbind(-1)[::-1]
    sources = [_source(each, size, padding, align) for each, size in zip(coordinates, sizes)]
    of_planes, of_places = torch.zeros_like(planes), [torch.zeros_like(each) for each in coordinates]
    for corner in itertools.product((0, 1) if mode == _LINEAR else (0,), repeat=len(sizes)):
        index = torch.zeros_like(coordinates[0], dtype=torch.int64)
        inside = index == 0
        shares = []
        for (place, _), size, step in zip(sources, sizes, corner):
            pixel = place.floor() + step if mode == _LINEAR else place.round()
            index, inside = index * size + pixel.long().clamp(0, size - 1), inside & (pixel >= 0) & (pixel < size)
            shares.append(1 - (place - pixel).abs() if mode == _LINEAR else torch.ones_like(place))
        indices, counted = index[:, None].expand_as(grad), torch.where(inside[:, None], grad, 0)
        of_planes = of_planes.scatter_add(2, indices, counted * functools.reduce(torch.mul, shares)[:, None])
        if mode == _LINEAR:
            total = (planes.gather(2, indices) * counted).sum(1)
            for axis, step in enumerate(corner):
                of_places[axis] = of_places[axis] + total * math.prod(shares[:axis] + shares[axis + 1 :]) * (
                    2 * step - 1
                )
    of_grid = torch.stack([each * slope for each, (_, slope) in zip(of_places, sources)][::-1], -1)
    return of_planes.reshape(x.shape) if wanted[0] else None, of_grid.reshape(grid.shape)
