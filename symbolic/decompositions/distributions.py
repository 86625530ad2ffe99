"""Every distribution, from uniform and normal noise. A file draws its own numbers: only their distribution matches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from symbolic.kernels import working_dtype
from symbolic.registry import decomposition


def _uniform(like: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.rand_like(like, dtype=torch.float64 if like.dtype == torch.float64 else dtype)


def _normal(like: Tensor) -> Tensor:
    return torch.randn_like(like, dtype=working_dtype(like.dtype))


@decomposition("uniform")
def uniform(x: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * _uniform(x)


@decomposition("normal_functional")
def normal_like(x: Tensor, mean: float, std: float) -> Tensor:
    return mean + std * _normal(x)


@decomposition("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def normal(mean: Tensor | float, std: Tensor | float) -> Tensor:
    return mean + std * _normal(cast(Tensor, mean + std))


@decomposition("normal.float_float")
def normal_of_size(
    mean: float,
    std: float,
    sizes: Sequence[int],
    _: torch.Generator | None,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
) -> Tensor:
    return mean + std * torch.randn(sizes, dtype=dtype, device=device)


@decomposition("log_normal")
def log_normal(x: Tensor, mean: float, std: float) -> Tensor:
    return normal_like(x, mean, std).exp()


@decomposition("exponential")
def exponential(x: Tensor, rate: float) -> Tensor:
    """Never 0, as callers divide by it and take its logarithm."""
    return (-(-_uniform(x)).log1p() / rate).clamp(min=torch.finfo(x.dtype).tiny)


@decomposition("cauchy")
def cauchy(x: Tensor, median: float, width: float) -> Tensor:
    return median + width * (math.pi * (_uniform(x) - 0.5)).tan()


@decomposition("geometric")
def geometric(x: Tensor, chance: float) -> Tensor:
    return ((-_uniform(x)).log1p() / math.log1p(-chance)).floor() + 1


@decomposition("bernoulli.default")
def bernoulli(chances: Tensor) -> Tensor:
    return bernoulli_like(chances, chances)


@decomposition("bernoulli.p bernoulli.Tensor")
def bernoulli_like(x: Tensor, chances: Tensor | float) -> Tensor:
    return _uniform(x) < chances


@decomposition("random.from randint_like.low_dtype randint_like.low_generator_dtype")
def integers_like(x: Tensor, low: int, high: Tensor | int) -> Tensor:
    return NotImplemented if high is None else low + (_uniform(x, torch.float64) * (high - low)).long()


@decomposition("random.to randint_like.default randint_like.Tensor randint_like.generator")
def naturals_like(x: Tensor, high: Tensor | int) -> Tensor:
    return integers_like(x, 0, high)


@decomposition("randint.low randint.low_generator")
def integers(low: int, high: int, sizes: Sequence[int], *options: Any) -> Tensor:
    return integers_like(torch.empty(sizes, device=options[-2]), low, high)


@decomposition("randint.default randint.generator")
def naturals(high: int, sizes: Sequence[int], *options: Any) -> Tensor:
    return integers(0, high, sizes, *options)


@decomposition("randperm")
def randperm(count: int, *options: Any) -> Tensor:
    return torch.rand(count, dtype=torch.float64, device=options[-2]).argsort()


@decomposition("multinomial")
def multinomial(weights: Tensor, count: int, replacement: bool) -> Tensor:
    if not replacement:  # a race between exponential clocks
        return (weights / exponential(weights.float(), 1)).topk(count).indices
    totals = weights.double().cumsum(-1)
    draws = torch.rand(*weights.shape[:-1], count, dtype=totals.dtype, device=totals.device)
    return torch.searchsorted(totals, draws * totals[..., -1:], right=True)


@decomposition("poisson")
def poisson(rates: Tensor) -> Tensor:
    """Counts the arrivals within `rates` units of time, in a round for each."""
    left = rates.double()
    counts = torch.full_like(left, -1)
    while (left >= 0).any():
        counts = counts + (left >= 0)
        left = left - exponential(left, 1)
    return counts


@decomposition("rrelu")
def rrelu(x: Tensor, low: float, high: float, training: bool) -> Tensor:
    if training:
        return torch.where(x > 0, x, x * uniform(x, low, high))
    return torch.nn.functional.leaky_relu(x, (low + high) / 2)
