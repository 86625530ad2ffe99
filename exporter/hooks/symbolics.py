"""Symbolics written for the legacy exporter: `g.op("Relu", x)`.

They are given a TorchScript graph to build in, since `torch.onnx.symbolic_helper` and the `symbolic_opset` modules
take nothing else. That graph is then read out as ONNX.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import onnx
import torch
from onnx import helper

from exporter.hooks.hook import Args, Dim, Operand, Written, leaves_of, map_leaves
from exporter.onnx_file.tensors import to_proto
from shape_inference import torch_private
from symbolic import ONNX_TYPES
from symbolic.scalars import KIND_DTYPES

if TYPE_CHECKING:
    from onnxscript import OnnxFunction

_BLOCKS = {"If": ("then_branch", "else_branch"), "Loop": ("body",)}


def write_method(symbolic: Callable[..., object], args: Args, opset: int) -> Written:
    """For `Function.symbolic`, which gets values for tensors and everything else as it is."""
    with _new_graph(opset) as graph:
        return graph.written(symbolic, [map_leaves(graph.value_of_operand, arg) for arg in args])


def write_operator(symbolic: Callable[..., object], args: Args, opset: int) -> Written:
    """For a registered symbolic, which gets a value for every argument."""
    with _new_graph(opset) as graph:
        return graph.written(symbolic, [graph.value_of(arg) for arg in args])


@contextlib.contextmanager
def _new_graph(opset: int) -> Iterator[_Graph]:
    opset = min(opset, torch_private.last_legacy_opset())
    with torch_private.legacy_export(opset):
        yield _Graph(opset)


@functools.cache
def _context_class() -> type:
    @dataclasses.dataclass
    class Context(torch_private.legacy_graph_context()):  # type: ignore[misc]
        """The `g` of a symbolic."""

        functions: list[onnx.FunctionProto] = dataclasses.field(default_factory=list)

        def op(self, name: str, *inputs: object, **attributes: object) -> object:
            """A size is a tensor to the legacy exporter even where it is fixed, and a plain number here."""
            tensors = [torch.tensor(x) if isinstance(x, int | float) else x for x in inputs]
            return super().op(name, *(_none(self.graph) if x is None else x for x in tensors), **attributes)

        def onnxscript_op(self, function: OnnxFunction, *inputs: object, **attributes: object) -> object:
            self.functions.append(function.to_function_proto())
            return self.op(f"{function.opset.domain}::{function.name}", *inputs, **attributes)

    return Context


def _none(graph: torch.Graph) -> torch.Value:
    value = graph.prependNode(graph.create("prim::Constant", [], 1)).output()
    value.setType(torch.NoneType.get())
    return value


class _Graph:
    """The TorchScript graph of one call."""

    def __init__(self, opset: int) -> None:
        self._graph = torch.Graph()
        self._g = _context_class()(self._graph, self._graph.block(), opset, None, {}, {}, set())
        self._names: dict[int, str] = {}
        self._dims: dict[int, Dim] = {}
        """The names of dynamic sizes, by the negative numbers that stand for them in a type."""
        self._types: list[onnx.ValueInfoProto] = []

    def value_of_operand(self, arg: object) -> object:
        if not isinstance(arg, Operand):
            return arg
        if arg.constant is not None:
            return self._g.op("Constant", value_t=arg.constant)
        value = self._graph.addInput()
        sizes = [size if isinstance(size, int) else None for size in arg.shape]
        value.setType(torch.TensorType.get().with_dtype(arg.dtype).with_sizes(sizes))
        self._names[value.unique()] = arg.name
        self._dims.update(zip(torch_private.legacy_sizes(value) or (), arg.shape))
        return value

    def value_of(self, arg: object) -> object:
        g = self._g
        if isinstance(arg, Operand):
            return self.value_of_operand(arg)
        if isinstance(arg, torch.dtype):
            return self.value_of(torch_private.scalar_type_code(arg))
        if isinstance(arg, int | float):
            return g.op("Constant", value_t=torch.tensor(arg, dtype=KIND_DTYPES[type(arg)]))
        if isinstance(arg, str):
            return g.op("Constant", value_s=arg)
        if not isinstance(arg, list | tuple):  # None, and what ONNX has no use for, such as a device
            return _none(self._graph)
        if all(isinstance(item, int | float) for item in arg):
            return g.op("Constant", value_t=torch.tensor(arg, dtype=KIND_DTYPES[type(arg[0]) if arg else int]))
        items = [self.value_of(item) for item in arg]
        if any(isinstance(item, Operand) and item.size for item in arg):
            return g.op("Concat", *(g.op("Reshape", item, self.value_of([1])) for item in items), axis_i=0)
        packed = self._graph.insertNode(self._graph.create("prim::ListConstruct", items, 1)).output()
        packed.setType(torch.ListType.ofTensors())
        return packed

    def written(self, symbolic: Callable[..., object], args: list[object]) -> Written:
        results = [each for each in leaves_of(symbolic(self._g, *args)) if each is not None]
        for result in results:
            if not isinstance(result, torch.Value):
                raise TypeError(f"it returned {type(result).__name__} in place of a value from g.op")
            self._graph.registerOutput(result)
        torch_private.finish_legacy_graph(self._graph, self._g.opset)
        nodes = list(self._nodes(self._graph.block()))
        names = [*map(self._name, self._graph.outputs())]
        return Written(nodes, names, {"": self._g.opset}, self._types, self._g.functions)

    def _name(self, value: torch.Value) -> str:
        return "" if value.node().mustBeNone() else self._names.get(value.unique(), f"value_{value.unique()}")

    def _declared(self, value: torch.Value) -> onnx.ValueInfoProto:
        kind, name = value.type(), self._name(value)
        if not isinstance(kind, torch.TensorType) or (dtype := kind.dtype()) is None:
            return onnx.ValueInfoProto(name=name)
        sizes = torch_private.legacy_sizes(value)
        shape = None if sizes is None else [size if size >= 0 else self._dims.get(size) for size in sizes]
        return helper.make_tensor_value_info(name, ONNX_TYPES[dtype], shape)

    def _nodes(self, block: torch.Block) -> Iterator[onnx.NodeProto]:
        for node in block.nodes():
            if node.mustBeNone():
                continue
            domain, _, op = node.kind().replace("prim::ListConstruct", "onnx::SequenceConstruct").partition("::")
            if domain in ("aten", "prim"):
                raise ValueError(f"{node.kind()} is an operator of PyTorch's own, which no ONNX runtime has")
            attributes = {name: _attribute(node, name) for name in node.attributeNames()}
            attributes |= {name: self._subgraph(name, inner) for name, inner in zip(_BLOCKS.get(op, ()), node.blocks())}
            proto = helper.make_node(op, [*map(self._name, node.inputs())], [*map(self._name, node.outputs())])
            for name, value in attributes.items():
                kind = onnx.AttributeProto.INTS if value == [] else None
                proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
            if domain != "onnx":
                proto.domain = domain
                self._types += [info for info in map(self._declared, node.outputs()) if info.HasField("type")]
            yield proto

    def _subgraph(self, name: str, block: torch.Block) -> onnx.GraphProto:
        outputs = [onnx.ValueInfoProto(name=self._name(value)) for value in block.outputs()]
        return helper.make_graph(list(self._nodes(block)), name, [*map(self._declared, block.inputs())], outputs)


def _attribute(node: torch.Node, name: str) -> object:
    kind = node.kindOf(name)
    value = getattr(node, "fs" if kind == "c" else kind)(name)  # PyTorch takes a list of floats for a complex number
    return map_leaves(lambda item: to_proto(item) if isinstance(item, torch.Tensor) else item, value)
