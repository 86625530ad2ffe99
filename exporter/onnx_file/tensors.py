"""Tensors as a file holds them. ONNX has no complex arithmetic, so a complex number is a pair along a last axis."""

from __future__ import annotations

import torch

from symbolic import ONNX_TYPES

TORCH_TYPES = {code: dtype for dtype, code in ONNX_TYPES.items()}


def as_stored(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself, or the pairs of a complex one."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def stored_type(tensor: torch.Tensor) -> tuple[int, tuple[int, ...]]:
    """The ONNX element type and the shape of `as_stored(tensor)`, without reading the tensor."""
    if tensor.is_complex():
        return ONNX_TYPES[tensor.dtype.to_real()], (*tensor.shape, 2)
    return ONNX_TYPES[tensor.dtype], tuple(tensor.shape)
