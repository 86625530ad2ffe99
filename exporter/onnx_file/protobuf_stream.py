"""A model's bytes in protobuf's wire format, with the weights read straight from the tensors' memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import IO, Any, cast

import numpy as np
import onnx
import torch
from google.protobuf.message import Message

from shape_inference import TensorType
from symbolic import ONNX_TYPES
from symbolic.complex_pairs import stored_type
from symbolic.nibbles import Nibbles

PROTOBUF_LIMIT = 2**31 - 1
ALIGNMENT = 2**16  # the coarsest granularity at which an operating system maps files
SMALLEST_EXTERNAL = 1024  # runtimes read shape constants before they read any external data
COPY_LIMIT = 2**24

Weights = Mapping[str, torch.Tensor]
Piece = bytes | torch.Tensor


def size_of(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.numel() * piece.element_size() for piece in pieces)


def field(message: Message, name: str, pieces: list[Piece]) -> list[Piece]:
    """A length-delimited field of this type of message."""
    number = message.DESCRIPTOR.fields_by_name[name].number
    return [varint(number << 3 | 2) + varint(size_of(pieces)), *pieces]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def fields_but(name: str, message: Message) -> dict[str, Any]:
    return {each.name: value for each, value in message.ListFields() if each.name != name}


def header(name: str, tensor: torch.Tensor) -> onnx.TensorProto:
    if isinstance(tensor, Nibbles):
        return onnx.TensorProto(name=name, dims=tensor.dims, data_type=tensor.data_type)
    dtype, dims = stored_type(TensorType(tensor.dtype, tuple(tensor.shape)))
    return onnx.TensorProto(name=name, dims=cast(tuple[int, ...], dims), data_type=ONNX_TYPES[dtype])


def layout(proto: onnx.ModelProto, weights: Weights, location: str | None = None) -> tuple[list[Piece], list[Piece]]:
    """The pieces of the model file, and of the data file at `location` if there is to be one."""
    graph: list[Piece] = [proto.graph.SerializeToString()]
    data: list[Piece] = []
    end = 0
    for name, tensor in weights.items():
        entry, size = header(name, tensor), size_of([tensor])
        if location is None or size < SMALLEST_EXTERNAL:
            initializer = [entry.SerializeToString(), *field(entry, "raw_data", [tensor])]
        else:
            padding = -end % (ALIGNMENT if size >= ALIGNMENT else 4096)
            entry.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", location), ("offset", end + padding), ("length", size)):
                entry.external_data.add(key=key, value=str(value))
            initializer = [entry.SerializeToString()]
            data += [bytes(padding), tensor]
            end += padding + size
        graph += field(proto.graph, "initializer", initializer)
    rest = onnx.ModelProto(**fields_but("graph", proto))
    return [rest.SerializeToString(), *field(proto, "graph", graph)], data


def memory(tensor: torch.Tensor) -> Iterator[memoryview]:
    """The elements in row-major order. What must be copied for that is copied a slice at a time."""
    size = size_of([tensor])
    if size > COPY_LIMIT and not (tensor.is_cpu and tensor.is_contiguous()):
        rows = max(1, COPY_LIMIT * len(tensor) // size)
        parts = tensor.detach().split(rows) if len(tensor) > 1 else tensor.unbind()
        for part in parts:
            # PyTorch transposes several times faster from a dense tensor than from a slice.
            yield from memory(part if size_of([part]) > COPY_LIMIT else part.clone())
    elif size:
        dense = tensor.detach().resolve_conj().resolve_neg().contiguous().cpu()
        # Unlike `Tensor.numpy`, this does not stop the storage from ever being resized.
        yield np.from_dlpack(dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)).data


def write(pieces: list[Piece], file: IO[bytes]) -> None:
    for piece in pieces:
        if isinstance(piece, bytes):
            file.write(piece)
        else:
            for chunk in memory(piece):
                file.write(chunk)
