"""Makes new inputs out of the example, keeping what a model may rely on: valid ids, masks and sorted order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import torch

from exporter.ir.resize import crop_and_tile

Values = Literal["close", "mirrored", "magnified", "shrunk"]
FACTORS = {"close": 1.0, "mirrored": -1.0, "magnified": 8.0, "shrunk": 0.125}


def derive(example: torch.Tensor, shape: Sequence[int], values: Values, generator: torch.Generator) -> torch.Tensor:
    """A tensor like the example, of this shape and with this kind of values."""
    source = example.cpu()
    if not source.numel():
        made = torch.randn(tuple(shape), generator=generator, device="cpu")
        is_integral = not source.is_floating_point() and not source.is_complex()
        return (torch.zeros_like(made) if is_integral else made).to(example)
    if source.dtype in (torch.uint16, torch.uint32, torch.uint64):  # PyTorch can do little more than convert them
        return derive(source.long(), shape, values, generator).to(example)
    if source.is_floating_point() and source.element_size() == 1:
        return derive(source.float(), shape, "close", generator).to(example)
    tensor = crop_and_tile(source, shape)
    constant = is_constant(source)
    if source.is_complex() or (source.is_floating_point() and not is_discrete(source)):
        # Tiled copies would tie in every sort. Shrinking them a little keeps signs and ranges.
        tensor = tensor * (FACTORS[values] * (1 - 0.1 * torch.rand(tensor.shape, generator=generator, device="cpu")))
    elif source.is_floating_point() and values != "close" and not is_mask(source):
        noise = torch.rand(tensor.shape, generator=generator, device="cpu")
        tensor = (tensor + noise if constant else tensor) * FACTORS[values]
    elif values == "mirrored" and tensor.numel():
        tensor = shuffle(tensor, constant)
    if not constant and not source.is_complex() and bool((source[..., 1:] >= source[..., :-1]).all()) and shape:
        tensor = tensor.sort().values
    return tensor.to(example).contiguous()


def is_scalable(tensor: torch.Tensor) -> bool:
    """Whether this input holds measurements, which may be of any magnitude, rather than ids or a mask."""
    if not tensor.is_floating_point() or tensor.element_size() == 1 or not tensor.numel():
        return False
    return not (is_discrete(tensor) and is_mask(tensor))


def is_constant(tensor: torch.Tensor) -> bool:
    return bool((tensor == tensor.reshape(-1)[0]).all())


def is_discrete(tensor: torch.Tensor) -> bool:
    return bool((tensor == tensor.round()).all())


def is_mask(tensor: torch.Tensor) -> bool:
    """Two values, one of them 0. A constant tensor is more often a placeholder for real data."""
    filled = tensor[tensor != 0]
    return 0 < len(filled) < tensor.numel() and is_constant(filled)


def shuffle(tensor: torch.Tensor, constant: bool) -> torch.Tensor:
    """Other arrangements of the same values; a mask of ones gains padding, since models skip masks that have none."""
    if tensor.dtype == torch.bool and tensor.numel() == 1:
        return ~tensor
    if constant and tensor.dim() > 1 and tensor.shape[-1] > 1 and tensor.reshape(-1)[0] == 1:
        tensor = tensor.clone()
        tensor[-1, ..., -1] = 0
        return tensor
    return tensor.roll(1, -1) if tensor.dim() else tensor
