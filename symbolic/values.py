"""What a builder builds: ONNX nodes, the wires between them, and typed handles on those wires."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from onnx import TensorProto

from shape_inference import Number, RankNeeded, Shape

ONNX_TYPES: dict[torch.dtype, int] = {
    torch.bool: TensorProto.BOOL,
    torch.uint8: TensorProto.UINT8,
    torch.uint16: TensorProto.UINT16,
    torch.uint32: TensorProto.UINT32,
    torch.uint64: TensorProto.UINT64,
    torch.int8: TensorProto.INT8,
    torch.int16: TensorProto.INT16,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
    torch.float8_e4m3fn: TensorProto.FLOAT8E4M3FN,
    torch.float8_e5m2: TensorProto.FLOAT8E5M2,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
}
TORCH_TYPES = {code: dtype for dtype, code in ONNX_TYPES.items()}


class Unsupported(Exception):
    """This use of an operator cannot be written as ONNX; the message says why."""


class Wire:
    """One named value of the ONNX graph: a node's output, a graph's input, or a constant."""

    __slots__ = ("constant", "declared", "is_optional", "name", "node", "original")

    def __init__(self, node: OnnxNode | None = None, constant: torch.Tensor | None = None, name: str = "") -> None:
        self.node = node
        self.constant = constant
        self.name = name
        self.declared: Value | None = None
        """The type to state for it in the file."""
        self.is_optional = False
        """Whether its node may leave it out, and then does not compute it, if nothing reads it."""
        self.original: Wire | None = None
        """The wire that this one copies, only so that a runtime does not write over that."""


class Value:
    """A wire with what is known of it here. A branch may know more about a wire than the graph around it."""

    __slots__ = ("dtype", "is_list", "shape", "wire")

    def __init__(self, wire: Wire, dtype: torch.dtype, shape: Shape | None = None, is_list: bool = False) -> None:
        self.wire = wire
        self.dtype = dtype
        self.shape = shape
        self.is_list = is_list

    @property
    def sizes(self) -> Shape:
        """The shape, for code that cannot do without the rank; the tracer then makes the rank a condition."""
        if self.shape is None:
            raise RankNeeded
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def constant(self) -> torch.Tensor | None:
        return self.wire.constant

    def shaped(self, shape: Shape | None) -> Value:
        return Value(self.wire, self.dtype, shape, self.is_list)


Operand = Value | Number
"""PyTorch passes plain numbers even where a schema says Tensor."""


@dataclasses.dataclass(eq=False, slots=True)
class OnnxNode:
    """One node of the ONNX graph. `module` is the path of the PyTorch module that it comes from."""

    op: str
    domain: str
    inputs: list[Wire | None]
    attributes: dict[str, Any]
    outputs: list[Wire]
    module: str
    name: str = ""
    metadata: Mapping[str, str] | None = None

    def subgraphs(self) -> list[Subgraph]:
        return [value for value in self.attributes.values() if isinstance(value, Subgraph)]


class Subgraph(NamedTuple):
    """A branch, the body of a loop, or the main graph."""

    params: list[Value]
    nodes: list[OnnxNode]
    results: list[Value]

    def walk(self) -> Iterator[Subgraph]:
        """This graph and all those inside it."""
        yield self
        for node in self.nodes:
            for inner in node.subgraphs():
                yield from inner.walk()
