"""Between small tensors and their protobuf form."""

from __future__ import annotations

import numpy
import onnx
import torch

from symbolic import ONNX_TYPES, TORCH_TYPES


def to_proto(tensor: torch.Tensor, name: str = "") -> onnx.TensorProto:
    dense = tensor.detach().cpu().resolve_neg().reshape(-1).clone(memory_format=torch.contiguous_format)
    content = dense.view(torch.uint8).numpy().tobytes() if dense.numel() else b""
    return onnx.TensorProto(name=name, data_type=ONNX_TYPES[tensor.dtype], dims=tensor.shape, raw_data=content)


def from_proto(proto: onnx.TensorProto) -> torch.Tensor:
    dtype, content = TORCH_TYPES[proto.data_type], onnx.numpy_helper.to_array(proto).tobytes()
    if not content:
        return torch.empty(tuple(proto.dims), dtype=dtype, device="cpu")
    return torch.from_numpy(numpy.frombuffer(content, numpy.uint8).copy()).view(dtype).reshape(tuple(proto.dims))
