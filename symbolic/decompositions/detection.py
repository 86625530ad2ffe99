"""The operators of torchvision that ONNX lacks. The second results of its pools serve only their gradients."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from symbolic.registry import decomposition


def _bins(rois: Tensor, scale: float, axis: int, count: int, limit: int, inclusive: bool) -> tuple[Tensor, Tensor]:
    """Along x (0) or y (1), for each region and bin: the pixels to read, and which of them are in the bin."""
    corners = rois[:, 1 + axis :: 2, None] * scale
    start, end = (corners.sign() * (corners.abs() + 0.5).floor()).unbind(1)
    edges = torch.arange(count + 1, device=rois.device) * ((end - start + int(inclusive)).clamp(min=1) / count)
    first, stop = ((edge + start).long().clamp(0, limit) for edge in (edges[:, :-1].floor(), edges[:, 1:].ceil()))
    longest = functional.pad((stop - first).flatten(), (0, 1), value=1).max().item()
    pixels = first[..., None] + torch.arange(torch.sym_max(longest, 1), device=rois.device)
    inside = pixels < stop[..., None]
    return pixels * inside, inside


def _cells(x: Tensor, rois: Tensor, scale: float, height: int, width: int, inclusive: bool) -> tuple[Tensor, Tensor]:
    """For each region, bin row and bin column: the places in a flattened image to read, and which of them count."""
    rows, in_rows = _bins(rois, scale, 1, height, x.shape[2] - (not inclusive), inclusive)
    columns, in_columns = _bins(rois, scale, 0, width, x.shape[3] - (not inclusive), inclusive)
    places = rows[:, :, None, :, None] * x.shape[3] + columns[:, None, :, None, :]
    return places.flatten(3), (in_rows[:, :, None, :, None] & in_columns[:, None, :, None, :]).flatten(3)


@decomposition("torchvision::roi_pool")
def roi_pool(x: Tensor, rois: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, None]:
    places, inside = _cells(x, rois, scale, height, width, inclusive=True)
    pixels = x.flatten(2).transpose(1, 2)[rois[:, 0].long()[:, None, None, None], places]
    largest = torch.where(inside[..., None], pixels, -math.inf).amax(3)
    return torch.where(inside[..., :1], largest, 0).permute(0, 3, 1, 2), None


@decomposition("torchvision::ps_roi_pool")
def ps_roi_pool(x: Tensor, rois: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, None]:
    places, inside = _cells(x, rois, scale, height, width, inclusive=False)
    channels = torch.arange(x.shape[1], device=x.device).view(-1, height, width, 1)
    pixels = x.flatten(2)[rois[:, 0].long()[:, None, None, None, None], channels, places[:, None]]
    return torch.where(inside[:, None], pixels, 0).sum(-1) / inside[:, None].sum(-1).clamp(min=1), None


@decomposition("torchvision::ps_roi_align")
def ps_roi_align(x: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int) -> tuple[Tensor, None]:
    """Each bin has channels of its own."""
    aligned = torch.ops.torchvision.roi_align(x, rois, scale, height, width, samples, True)
    bins = height * width
    own = aligned.view(rois.shape[0], x.shape[1] // bins, bins * bins)[..., :: bins + 1]
    return own.unflatten(2, (height, width)), None


@decomposition("torchvision::deform_conv2d")
def deform_conv2d(x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: int) -> Tensor:
    stride, padding, dilation = options[0:2], options[2:4], options[4:6]
    groups, offset_groups, use_mask = options[6:]
    (batch, channels, *sizes), kernel, counts = x.shape, weight.shape[2:], offset.shape[2:]
    taps, places = math.prod(kernel), math.prod(counts)
    offset = offset.reshape(batch * offset_groups, *kernel, 2, *counts)

    def coordinate(axis: int) -> Tensor:
        starts = torch.arange(counts[axis], device=x.device) * stride[axis] - padding[axis]
        steps = torch.arange(kernel[axis], device=x.device) * dilation[axis]
        regular = steps[:, None, None, None] + starts[:, None] if axis == 0 else steps[:, None, None] + starts
        return (2 * (regular + offset[:, :, :, axis]) + 1) / sizes[axis] - 1

    grid = torch.stack([coordinate(1), coordinate(0)], -1).view(batch * offset_groups, taps, places, 2)
    images = x.reshape(batch * offset_groups, channels // offset_groups, *sizes)
    columns = functional.grid_sample(images, grid, align_corners=False)
    if use_mask:
        columns = columns * mask.reshape(batch * offset_groups, 1, taps, places)
    columns = columns.reshape(batch, channels * taps, *counts)
    return torch.conv2d(columns, weight.flatten(1)[..., None, None], bias, groups=groups)
