"""Brings an example tensor to other sizes, keeping its values."""

from __future__ import annotations

from collections.abc import Sequence

import torch


def with_rank(tensor: torch.Tensor, rank: int) -> torch.Tensor:
    """Adds leading axes of size 1, or drops leading axes by taking their first entry."""
    while tensor.dim() < rank:
        tensor = tensor[None]
    while tensor.dim() > rank:
        tensor = tensor[0] if len(tensor) else tensor.new_zeros(tensor.shape[1:])
    return tensor


def crop_and_tile(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Cuts each axis short or repeats it, so that ids and masks stay valid. An empty tensor grows into zeros."""
    tensor = with_rank(tensor, len(shape))
    if tuple(shape) != tensor.shape and not tensor.numel():
        return tensor.new_zeros(tuple(shape))
    for axis, size in enumerate(shape):
        if size != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(size, device=tensor.device) % tensor.shape[axis])
    return tensor
