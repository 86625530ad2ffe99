"""Tensors to and from ONNX Runtime's values, also for the dtypes that NumPy lacks."""

from __future__ import annotations

import ctypes

import numpy as np
import onnxruntime as ort
import torch

from symbolic import ONNX_TYPES

INTEGERS_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
TORCH_TYPES = {code: dtype for dtype, code in ONNX_TYPES.items() if not dtype.is_complex}


def as_stored(tensor: torch.Tensor) -> torch.Tensor:
    """As a file holds it: complex numbers are pairs along a last axis."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def to_ort(tensor: torch.Tensor) -> ort.OrtValue:
    dense = as_stored(tensor.detach().cpu()).resolve_neg().contiguous()
    bits = np.from_dlpack(dense.view(INTEGERS_BY_SIZE[dense.element_size()]))
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, ONNX_TYPES[dense.dtype])


def from_ort(value: ort.OrtValue) -> torch.Tensor:
    tensor = torch.empty(value.shape(), dtype=TORCH_TYPES[value.element_type()], device="cpu")
    if tensor.numel():
        ctypes.memmove(tensor.data_ptr(), value.data_ptr(), tensor.numel() * tensor.element_size())
    return tensor
