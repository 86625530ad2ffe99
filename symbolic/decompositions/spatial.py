"""Rearrangements of images, rare kinds of pooling, and other names for convolution and padding."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from symbolic.decompositions.searching import rounded_to
from symbolic.kernels import working_dtype
from symbolic.registry import decomposition

aten = torch.ops.aten


@decomposition("convolution _convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    extra: Sequence[int],
    groups: int,
) -> Tensor:
    spatial = int(weight.dim()) - 2
    if transposed:
        return getattr(torch, f"conv_transpose{spatial}d")(x, weight, bias, stride, padding, extra, groups, dilation)
    return getattr(torch, f"conv{spatial}d")(x, weight, bias, stride, padding, dilation, groups)


@decomposition("conv_tbc")
def time_first_convolution(x: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    return torch.conv1d(x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=padding).permute(2, 0, 1)


for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    decomposition(*(f"{_name}_pad{n}d" for n in (1, 2, 3)))(functools.partial(aten.pad, mode=_mode))


@decomposition("pixel_unshuffle")
def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    *outer, channels, height, width = x.shape
    blocks = x.reshape(*outer, channels, height // factor, factor, width // factor, factor)
    return blocks.permute(*range(len(outer) + 1), -3, -1, -4, -2).flatten(-5, -3)


@decomposition("channel_shuffle native_channel_shuffle")
def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, (groups, -1)).transpose(1, 2).reshape(x.shape)


def _gaps(count: int) -> Any:
    """Between this many points; at least one, to divide by."""
    return torch.sym_max(count - 1, 1)


@decomposition("affine_grid_generator")
def affine_grid(theta: Tensor, size: Sequence[int], align: bool) -> Tensor:
    columns = theta.mT.reshape(size[0], theta.shape[2], *[1] * len(size[2:]), theta.shape[1])
    grid = columns[:, -1]
    for column, count in enumerate(reversed(size[2:])):
        doubled = torch.arange(1 - count, count, 2, dtype=theta.dtype, device=theta.device)
        steps = doubled / (_gaps(count) if align else count)
        grid = grid + steps.view(count, *[1] * (column + 1)) * columns[:, column]
    return grid


@decomposition("max_unpool2d max_unpool3d")
def max_unpool(x: Tensor, indices: Tensor, sizes: Sequence[int]) -> Tensor:
    outer = x.shape[: -len(sizes)]
    planes = x.new_zeros(*outer, math.prod(sizes))
    return planes.scatter(-1, indices.flatten(-len(sizes)), x.flatten(-len(sizes))).view(*outer, *sizes)


@decomposition("fractional_max_pool2d fractional_max_pool3d")
def fractional_max_pool(
    x: Tensor, kernel: Sequence[int], counts: Sequence[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    """Pools at every place, and then picks the places that the samples choose."""
    spatial = len(kernel)
    pooled = getattr(functional, f"max_pool{spatial}d")(x, kernel, 1, return_indices=True)
    rounded = functools.partial(rounded_to, dtype=x.dtype)
    samples = (samples.flip(-1) if spatial == 2 else samples).to(working_dtype(x.dtype))
    samples = samples[: x.shape[0]] if x.dim() == spatial + 2 else samples[0]
    for axis in range(-spatial, 0):
        last, count, sample = x.shape[axis] - kernel[axis], counts[axis], samples[..., axis, None]
        places = torch.arange(count, device=x.device)
        step = rounded(sample.new_full((), last) / _gaps(count))
        starts = rounded(rounded(places + sample) * step).long() - rounded(sample * step).long()
        starts = torch.where(places == count - 1, last, starts)
        starts = starts.view(*starts.shape[:-1], *[1] * (spatial + axis), count, *[1] * (-1 - axis))
        sizes = [*pooled[0].shape[:axis], count, *pooled[0].shape[axis:][1:]]
        pooled = tuple(part.gather(axis, starts.expand(sizes)) for part in pooled)
    return pooled
