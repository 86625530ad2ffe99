"""What can be read off any ONNX file without loading its weights or torch."""

from __future__ import annotations

import collections
import json
import math
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from exporter.errors import UsageError
from exporter.onnx_file.checks import is_check_name
from exporter.onnx_file.mapping import with_mapped_weights
from exporter.onnx_file.subgraphs import all_graphs

_LARGEST_LISTED = 10


@dataclass(frozen=True)
class TensorInfo:
    """An input, an output or a stored tensor. The shape is None where the file gives no rank."""

    name: str
    dtype: str
    shape: list[int | str] | None
    bytes: int | None = None

    @property
    def type(self) -> str:
        return f"{self.dtype}[{'...' if self.shape is None else ', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Condition:
    """A question that the model's Python asked while it was traced, and what became of it in the file."""

    text: str
    where: str
    outcome: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.where}: {self.text}" + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True)
class Summary:
    """What a file takes, returns, assumes and holds."""

    path: str
    bytes: int
    """External data included."""
    data_files: list[str]
    producer: str
    opsets: dict[str, int]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    unused_inputs: list[str]
    bounds: dict[str, tuple[int, int | None]]
    conditions: list[Condition]
    checks: list[str]
    op_counts: dict[str, int]
    largest_tensors: list[TensorInfo]


def read_summary(path: Path) -> Summary:
    try:
        model = with_mapped_weights(path)
        if not model.graph.output or not model.opset_import:
            raise DecodeError("no graph")
        return _describe(model, path)
    except (DecodeError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise UsageError(f"{path} is truncated or is not an ONNX model; copy or export it again") from error


def _describe(model: onnx.ModelProto, path: Path) -> Summary:
    graphs = list(all_graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    constants = [tensor for graph in graphs for tensor in graph.initializer]
    constant_names = {tensor.name for tensor in constants}
    read = {name for node in nodes for name in node.input} | {value.name for value in model.graph.output}
    data_sizes = _external_data(constants, path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    bounds = json.loads(metadata.get("onnx_exporter.bounds", "{}"))
    stored = sorted(map(_stored, constants), key=lambda tensor: -(tensor.bytes or 0))
    ops = collections.Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes)
    return Summary(
        path=str(path),
        bytes=path.stat().st_size + sum(data_sizes.values()),
        data_files=list(data_sizes),
        producer=f"{model.producer_name} {model.producer_version}".strip(),
        opsets={str(opset.domain): opset.version for opset in model.opset_import},
        inputs=[_port(value) for value in model.graph.input if value.name not in constant_names],
        outputs=[_port(value) for value in model.graph.output],
        unused_inputs=[str(value.name) for value in model.graph.input if value.name not in read],
        bounds={axis: (lower, upper) for axis, (lower, upper) in bounds.items()},
        conditions=[Condition(**entry) for entry in json.loads(metadata.get("onnx_exporter.conditions", "[]"))],
        checks=[node.name for node in nodes if node.op_type == "Reshape" and is_check_name(node.name)],
        op_counts=dict(ops.most_common()),
        largest_tensors=stored[:_LARGEST_LISTED],
    )


def _external_data(constants: list[onnx.TensorProto], path: Path) -> dict[str, int]:
    sizes = {}
    for tensor in constants:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if entries and entries["location"] != path.name:
            file = path.parent / entries["location"]
            end = int(entries.get("offset", 0)) + int(entries.get("length", 0))
            if not file.is_file() or file.stat().st_size < end:
                raise UsageError(f"{file}, which holds the weights of {path.name}, is missing or truncated")
            sizes[entries["location"]] = file.stat().st_size
    return sizes


def _port(value: onnx.ValueInfoProto) -> TensorInfo:
    if not value.type.HasField("tensor_type"):
        return TensorInfo(str(value.name), str(value.type.WhichOneof("value")).removesuffix("_type"), None)
    tensor = value.type.tensor_type
    shape = [axis.dim_value if axis.HasField("dim_value") else str(axis.dim_param) or "?" for axis in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return TensorInfo(str(value.name), dtype.name, shape if tensor.HasField("shape") else None)


def _stored(tensor: onnx.TensorProto) -> TensorInfo:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    bits = 4 if dtype.name.endswith("int4") else 8 * dtype.itemsize
    return TensorInfo(str(tensor.name), dtype.name, list(tensor.dims), math.prod(tensor.dims) * bits // 8)
