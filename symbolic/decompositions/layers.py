"""Layers that are spelled in terms of others: dropout, some norms, bags of embeddings and padded batches."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from symbolic.kernels import working_dtype
from symbolic.registry import decomposition

_SUM, _MEAN, _MAX = range(3)


@decomposition("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return NotImplemented if train and p else x


def _follow(mean: Tensor | None, variance: Tensor | None, samples: Tensor, momentum: float) -> None:
    """Update running statistics, as PyTorch does without declaring it. `samples` is batch by channel by values."""
    for running, statistic in ((mean, torch.mean), (variance, torch.var)):
        if running is not None:
            moved = running.lerp(statistic(samples, 2).mean(0).to(running.dtype), momentum)
            running.copy_(torch.where(torch.tensor(samples.numel() > 0, device=running.device), moved, running))


@decomposition("batch_norm")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if x.dim() < 2:  # PyTorch lets an empty vector through
        return x.clone()
    if not training:
        return NotImplemented
    wide = x.to(working_dtype(x.dtype))
    samples = wide.transpose(0, 1).flatten(1)
    _follow(mean, variance, samples[None], momentum)
    weight, bias = (None if parameter is None else parameter.to(wide.dtype) for parameter in (weight, bias))
    return torch.batch_norm(wide, weight, bias, samples.mean(1), samples.var(1, correction=0), False, 0, eps, False)


@decomposition("instance_norm")
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    own_statistics: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if not own_statistics:
        return torch.batch_norm(x, weight, bias, mean, variance, False, momentum, eps, False)
    _follow(mean, variance, x.flatten(2), momentum)
    return torch.group_norm(x, x.shape[1], weight, bias, eps)


@decomposition("_weight_norm")
def weight_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    others = [axis for axis in range(direction.dim()) if axis != dim]
    squares = direction.to(working_dtype(direction.dtype)).square()
    return direction * (length / (squares.sum(others, keepdim=True) if others else squares).sqrt())


@decomposition("embedding_bag.padding_idx")
def embedding_bag_with_padding(*arguments: Any) -> tuple[Tensor, None, None, None]:
    """Here a negative index counts from the end, whereas elsewhere -1 means none."""
    *rest, padding = arguments
    rest.append(-1 if padding is None else padding % rest[0].shape[0])
    return embedding_bag(*rest)


@decomposition("embedding_bag.default _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_gradients: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    has_last_offset: bool,
    padding: int = -1,
) -> tuple[Tensor, None, None, None]:
    """The other results serve only the gradient. One more bag takes the rows that belong in none."""
    count, offsets = offsets.shape[0] - 1 if has_last_offset else offsets.shape[0], offsets.long()
    openings = offsets.new_zeros(indices.shape[0] + 1).scatter_add(0, offsets, torch.ones_like(offsets))
    bags = openings[:-1].cumsum(0) - 1
    if padding >= 0:
        bags = torch.where(indices == padding, count, bags)
    rows = torch.embedding(weight, indices)
    rows = rows if factors is None else rows * factors[:, None]
    how = {_SUM: "sum", _MEAN: "mean", _MAX: "amax"}[mode]
    totals = rows.new_zeros(count + 1, rows.shape[1])
    totals = totals.scatter_reduce(0, bags[:, None].expand_as(rows), rows, how, include_self=mode == _SUM)
    return totals[:-1], None, None, None


@decomposition("pad_sequence")
def pad_sequence(sequences: Sequence[Tensor], batch_first: bool, value: float, side: str) -> Tensor:
    lengths: list[Any] = [x.shape[0] for x in sequences]
    longest = functools.reduce(torch.sym_max, lengths)

    def padded(x: Tensor) -> Tensor:
        filler = x.new_full((longest - x.shape[0], *x.shape[1:]), value)
        return torch.cat([x, filler] if side == "right" else [filler, x])

    return torch.stack([padded(x) for x in sequences], 0 if batch_first else 1)
