"""Dropout, and the normalisation layers that are spelled in terms of others."""

from __future__ import annotations

import torch
from torch import Tensor

from symbolic.registry import decomposition


@decomposition("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return NotImplemented if train and p else x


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
    if not training:
        return NotImplemented
    rows = x.transpose(0, 1).unsqueeze(0)
    return torch.group_norm(rows, x.shape[1], weight, bias, eps).squeeze(0).transpose(0, 1)
