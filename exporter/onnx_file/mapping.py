"""Reads a model file without its weights, which become references to their places in that very file.

A runtime maps such weights into memory, where it would otherwise parse and copy them: several times quicker.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import onnx
from google.protobuf.message import DecodeError

SMALLEST_MAPPED = 2**16
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class _Field(NamedTuple):
    """A field of a protobuf message. Its tag is at `start`, and its content runs from `content` to `end`."""

    number: int
    start: int
    content: int
    end: int


def with_mapped_weights(path: Path) -> onnx.ModelProto:
    """The model at `path`, to be loaded with the file's folder as that of its external data.

    Raises `DecodeError` if the file is no model.
    """
    model = onnx.ModelProto()
    with path.open("rb") as file:
        for field in _fields(file, 0, os.path.getsize(path)):
            if field.number != onnx.ModelProto.GRAPH_FIELD_NUMBER:
                model.MergeFromString(_read(file, field))
                continue
            for part in _fields(file, field.content, field.end):
                if part.number == onnx.GraphProto.INITIALIZER_FIELD_NUMBER:
                    _read_initializer(file, part, path.name, model.graph.initializer.add())
                else:
                    model.graph.MergeFromString(_read(file, part))
    return model


def _read_initializer(file: BinaryIO, initializer: _Field, location: str, tensor: onnx.TensorProto) -> None:
    for field in _fields(file, initializer.content, initializer.end):
        length = field.end - field.content
        if field.number == onnx.TensorProto.RAW_DATA_FIELD_NUMBER and length >= SMALLEST_MAPPED:
            for key, value in (("location", location), ("offset", field.content), ("length", length)):
                tensor.external_data.add(key=key, value=str(value))
        else:
            tensor.MergeFromString(_read(file, field))
    if tensor.external_data:
        tensor.data_location = onnx.TensorProto.EXTERNAL


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        number, wire_type = divmod(_varint(file), 8)
        if wire_type == _LENGTH_DELIMITED:
            length = _varint(file)
        elif wire_type == _VARINT:
            _varint(file)
            length = 0
        elif wire_type in _FIXED_SIZES:
            length = _FIXED_SIZES[wire_type]
        else:
            raise DecodeError(f"There is no wire type {wire_type}.")
        field = _Field(number, start, file.tell(), file.tell() + length)
        if field.end > end:
            raise DecodeError("A field runs past the end of its message.")
        yield field
        start = field.end


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise DecodeError("A number does not end.")


def _read(file: BinaryIO, field: _Field) -> bytes:
    file.seek(field.start)
    return file.read(field.end - field.start)
