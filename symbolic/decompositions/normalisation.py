"""The norms that also give their statistics, which autograd calls in place of the layers, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from symbolic.kernels import working_dtype
from symbolic.registry import decomposition

Sizes = Sequence[int]
Normalised = tuple[Tensor, Tensor, Tensor]
"""The result, the mean, and the reciprocal of the standard deviation."""
Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


def _standardised(x: Tensor, axes: Sizes, eps: float) -> Normalised:
    wide = x.to(working_dtype(x.dtype))
    mean = wide.mean(list(axes), keepdim=True)
    centred = wide - mean
    factor = ((centred * centred).mean(list(axes), keepdim=True) + eps).rsqrt()
    return centred * factor, mean, factor


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _per_channel(x: Tensor, parameter: Tensor | None) -> Tensor | None:
    return None if parameter is None else parameter.reshape(parameter.shape[0], *[1] * (x.dim() - 2))


def _besides_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _through_statistics(grad: Tensor, standard: Tensor, axes: Sizes) -> Tensor:
    return grad - grad.mean(list(axes), keepdim=True) - standard * (grad * standard).mean(list(axes), keepdim=True)


def _wanted(wanted: Sequence[bool], of_x: Tensor, grad: Tensor, standard: Tensor, axes: list[int]) -> Gradients:
    def total(x: Tensor) -> Tensor:
        return x.sum(axes) if axes else x

    return (
        of_x if wanted[0] else None,
        total(grad * standard) if wanted[1] else None,
        total(grad) if wanted[2] else None,
    )


@decomposition("native_layer_norm.default")
def layer_norm(x: Tensor, sizes: Sizes, weight: Tensor | None, bias: Tensor | None, eps: float) -> Normalised:
    standard, mean, factor = _standardised(x, range(-len(sizes), 0), eps)
    return _affine(standard, weight, bias).to(x.dtype), mean, factor


@decomposition("native_layer_norm_backward.default")
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    sizes: Sizes,
    mean: Tensor,
    factor: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> Gradients:
    standard = (x - mean) * factor
    of_x = factor * _through_statistics(_affine(grad, weight, None), standard, range(-len(sizes), 0))
    return _wanted(wanted, of_x, grad, standard, list(range(x.dim() - len(sizes))))


def _grouped(x: Tensor, groups: int) -> Tensor:
    return x.reshape(x.shape[0], groups, math.prod(x.shape[2:]) * (x.shape[1] // groups))


@decomposition("native_group_norm.default")
def group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, batch: int, channels: int, area: int, groups: int, eps: float
) -> Normalised:
    standard, mean, factor = _standardised(_grouped(x, groups), [2], eps)
    result = _affine(standard.reshape(x.shape), _per_channel(x, weight), _per_channel(x, bias))
    return result.to(x.dtype), mean.squeeze(2), factor.squeeze(2)


@decomposition("native_group_norm_backward.default")
def group_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    factor: Tensor,
    weight: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    wanted: Sequence[bool],
) -> Gradients:
    standard = (_grouped(x, groups) - mean[:, :, None]) * factor[:, :, None]
    weighted = _grouped(_affine(grad, _per_channel(x, weight), None), groups)
    of_x = (factor[:, :, None] * _through_statistics(weighted, standard, [2])).reshape(x.shape)
    return _wanted(wanted, of_x, grad, standard.reshape(x.shape), _besides_channels(x))


def _by_running_statistics(x: Tensor, mean: Tensor, variance: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    sizes = (x.shape[1], *[1] * (x.dim() - 2))
    factor = (variance.to(working_dtype(x.dtype)) + eps).rsqrt().reshape(sizes)
    return (x - mean.reshape(sizes)) * factor, factor


@decomposition("native_batch_norm.default")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Normalised:
    if training or mean is None or variance is None:
        if mean is not None:  # the layer updates the running statistics
            torch.batch_norm(x.detach(), None, None, mean, variance, True, momentum, eps, False)
        standard, *statistics = _standardised(x, _besides_channels(x), eps)
    else:
        standard, _ = _by_running_statistics(x, mean, variance, eps)
        statistics = [x.new_zeros(0)] * 2 if x.is_cpu else [mean, (variance + eps).rsqrt()]
    result = _affine(standard, _per_channel(x, weight), _per_channel(x, bias))
    return result.to(x.dtype), statistics[0].flatten(), statistics[1].flatten()


@decomposition("native_batch_norm_backward.default")
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    saved_mean: Tensor | None,
    saved_factor: Tensor | None,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Gradients:
    axes, of_standard = _besides_channels(x), _affine(grad, _per_channel(x, weight), None)
    if training:
        standard, _, factor = _standardised(x, axes, eps)
        of_standard = _through_statistics(of_standard, standard, axes)
    else:
        standard, factor = _by_running_statistics(x, mean, variance, eps)
    return _wanted(wanted, of_standard * factor, grad, standard, axes)
