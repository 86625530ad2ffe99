"""Dropout, bags of embeddings, and the normalisation layers that are spelled in terms of others."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from symbolic.registry import decomposition

_SUM, _MEAN, _MAX = range(3)


@decomposition("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return NotImplemented if train and p else x


@decomposition("batch_norm")
def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any) -> Tensor:
    """In training, the whole batch is normalised as one instance."""
    if not training:
        return NotImplemented
    return instance_norm(x.transpose(0, 1)[None], weight, bias, mean, variance, True, *rest[:2])[0].transpose(0, 1)


@decomposition("instance_norm")
def instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, own_statistics: bool, momentum: float, eps: float
) -> Tensor:
    if not own_statistics:
        return torch.batch_norm(x, weight, bias, mean, variance, False, momentum, eps, False)
    for running, statistic in ((mean, torch.mean), (variance, torch.var)):
        if running is not None:
            running.lerp_(statistic(x.flatten(2), 2).mean(0).to(running.dtype), momentum)
    return torch.group_norm(x, x.shape[1], weight, bias, eps)


@decomposition("_weight_norm")
def weight_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    others = [axis for axis in range(direction.dim()) if axis != dim]
    squares = direction.to(torch.promote_types(direction.dtype, torch.float32)).square()
    return direction * (length / (squares.sum(others, keepdim=True) if others else squares).sqrt())


@decomposition("embedding_renorm")
def embedding_renorm(weight: Tensor, indices: Tensor, limit: float, order: float) -> Tensor:
    used = weight.new_zeros(weight.shape[0], 1).index_fill(0, indices.flatten().long(), 1).bool()
    norms = torch.linalg.vector_norm(weight, order, 1, keepdim=True)
    return torch.where(used & (norms > limit), weight * (limit / (norms + 1e-7)), weight)


@decomposition("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_gradients: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    has_last_offset: bool,
    padding: int | None = None,
) -> tuple[Tensor, None, None, None]:
    """The other results serve only the gradient. One more bag takes the rows that belong in none."""
    count, offsets = offsets.shape[0] - has_last_offset, offsets.long()
    openings = offsets.new_zeros(indices.shape[0] + 1).scatter_add(0, offsets, torch.ones_like(offsets))
    bags = openings[:-1].cumsum(0) - 1
    if padding is not None:
        bags = torch.where(indices == padding, count, bags)
    rows = torch.embedding(weight, indices)
    rows = rows if factors is None else rows * factors[:, None]
    how = {_SUM: "sum", _MEAN: "mean", _MAX: "amax"}[mode]
    totals = rows.new_zeros(count + 1, rows.shape[1])
    totals = totals.scatter_reduce(0, bags[:, None].expand_as(rows), rows, how, include_self=mode == _SUM)
    return totals[:-1], None, None, None
