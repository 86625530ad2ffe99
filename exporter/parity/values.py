"""Makes new inputs out of the example, keeping what a model may rely on: valid ids, masks and sorted order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import torch

from exporter.ir.resize import crop_and_tile

Values = Literal["close", "mirrored", "magnified", "shrunk"]
FACTORS = {"close": 1.0, "mirrored": -1.0, "magnified": 8.0, "shrunk": 0.125}


def derive(example: torch.Tensor, shape: Sequence[int], values: Values, generator: torch.Generator) -> torch.Tensor:
    source = example.cpu()
    if not source.numel():
        made = torch.randn(tuple(shape), generator=generator, device="cpu")
        return (made if source.is_floating_point() or source.is_complex() else made * 0).to(example)
    if source.dtype in (torch.uint16, torch.uint32, torch.uint64):  # PyTorch can do little more than convert them
        return derive(source.long(), shape, values, generator).to(example)
    if source.is_floating_point() and source.element_size() == 1:
        return derive(source.float(), shape, "close", generator).to(example)
    tensor = crop_and_tile(source, shape)
    constant = bool((source == source.reshape(-1)[0]).all())
    if source.is_complex() or (source.is_floating_point() and not is_discrete(source)):
        # Tiled copies would tie in every sort. Shrinking them a little keeps signs and ranges.
        tensor = tensor * (FACTORS[values] * (1 - 0.1 * torch.rand(tensor.shape, generator=generator, device="cpu")))
    elif source.is_floating_point() and values != "close" and not is_mask(source, constant):
        tensor = (tensor + constant * torch.rand(tensor.shape, generator=generator, device="cpu")) * FACTORS[values]
    elif values == "mirrored" and tensor.numel():
        tensor = shuffle(tensor, constant)
    if not constant and not source.is_complex() and bool((source[..., 1:] >= source[..., :-1]).all()) and shape:
        tensor = tensor.sort().values
    return tensor.to(example).contiguous()


def is_discrete(tensor: torch.Tensor) -> bool:
    return bool((tensor == tensor.round()).all())


def is_mask(tensor: torch.Tensor, constant: bool) -> bool:
    """Two values, one of them 0. A constant tensor is more often a placeholder for real data."""
    filled = tensor[tensor != 0]
    return not constant and len(filled) < tensor.numel() and bool((filled == filled[0]).all())


def shuffle(tensor: torch.Tensor, constant: bool) -> torch.Tensor:
    """Other arrangements of the same values; a mask of ones gains padding, since models skip masks that have none."""
    if tensor.dtype == torch.bool and tensor.numel() == 1:
        return ~tensor
    if constant and tensor.dim() > 1 and tensor.shape[-1] > 1 and tensor.reshape(-1)[0] == 1:
        tensor = tensor.clone()
        tensor[-1, ..., -1] = 0
        return tensor
    return tensor.roll(1, -1) if tensor.dim() else tensor
