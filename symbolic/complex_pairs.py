"""ONNX computes with no complex dtype, so a file stores a complex tensor as a real one with a last axis of 2."""

from __future__ import annotations

import torch

from shape_inference import TensorType

COMPLEX_PRIMITIVES = frozenset(
    getattr(torch.ops.aten, name).default
    for name in ("view_as_real", "view_as_complex", "real", "imag", "complex", "_fft_r2c", "_fft_c2c")
)
"""The only operators whose nodes may take or give a complex tensor."""


def stored_type(own: TensorType) -> TensorType:
    """The type that a file gives a tensor of this type."""
    if not own.dtype.is_complex:
        return own
    return TensorType(own.dtype.to_real(), None if own.shape is None else (*own.shape, 2))


def stored_axis(axis: int, dtype: torch.dtype) -> int:
    """An axis of a tensor of this dtype, as an axis of the stored one."""
    return axis - 1 if axis < 0 and dtype.is_complex else axis


def as_stored(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as a file holds it."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def from_stored(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The tensor of this dtype that a file's tensor stands for."""
    return torch.view_as_complex(tensor) if dtype.is_complex else tensor
