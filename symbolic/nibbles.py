"""Constants of 4-bit integers, for which PyTorch has no dtype that holds data."""

from __future__ import annotations

import torch
from onnx import TensorProto

from shape_inference import torch_private


class Nibbles(torch.Tensor):
    """The bytes of an ONNX tensor of `dims`, two elements to a byte, the first in the low half."""

    data_type = TensorProto.INT4
    dims: tuple[int, ...]
    __torch_function__ = torch_private.no_torch_function


def pack_nibbles(levels: torch.Tensor) -> Nibbles:
    """`levels` is int8, from -8 to 7."""
    flat = levels.reshape(-1).view(torch.uint8) & 15
    pairs = torch.nn.functional.pad(flat, (0, len(flat) % 2)).view(-1, 2)
    packed = (pairs[:, 0] | pairs[:, 1] << 4).as_subclass(Nibbles)
    packed.dims = tuple(levels.shape)
    return packed
