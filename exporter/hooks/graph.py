"""The graph that a hook builds in, with the methods of TorchScript's graphs that symbolics use.

`torch.onnx.symbolic_helper` asks whether an object is a `torch.Value` or a `torch.Node`, and then only calls its
methods. So these classes give those as their `__class__`. Types are PyTorch's own objects, made from ONNX's inference.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import onnx
import torch
from onnx import helper

from exporter.hooks.hook import Dim, Operand, Written, leaves_of
from exporter.onnx_file.subgraphs import all_graphs
from exporter.onnx_file.tensors import to_proto
from symbolic import ONNX_TYPES, TORCH_TYPES

ScriptType = torch.TensorType | torch.ListType | torch.OptionalType | torch.NoneType

CONSTANT, NONE, LIST = "onnx::Constant", "prim::Constant", "prim::ListConstruct"
_BLOCKS = {"onnx::If": ("then_branch", "else_branch"), "onnx::Loop": ("body",)}
_LOOP_SCALARS = (torch.int64, torch.bool)
_ATTRIBUTE_TYPES = {
    "i": onnx.AttributeProto.INT,
    "is": onnx.AttributeProto.INTS,
    "f": onnx.AttributeProto.FLOAT,
    "fs": onnx.AttributeProto.FLOATS,
    "s": onnx.AttributeProto.STRING,
    "ss": onnx.AttributeProto.STRINGS,
    "t": onnx.AttributeProto.TENSOR,
    "ts": onnx.AttributeProto.TENSORS,
    "ty": onnx.AttributeProto.TYPE_PROTO,
}


class Attribute(NamedTuple):
    """`kind` is the suffix of its keyword in `g.op`, with an "s" for a list."""

    kind: str
    value: object


class Value:
    """An operand, a node's output or a block's input."""

    __class__ = torch.Value  # type: ignore[assignment]

    def __init__(self, node: Node, name: str = "") -> None:
        self._node, self._graph = node, node.graph
        self._number = next(node.graph.numbers)
        self.name = name or f"value_{self._number}"
        self.stated: ScriptType | None = None

    def __repr__(self) -> str:
        return self.name

    def node(self) -> Node:
        return self._node

    def unique(self) -> int:
        return self._number

    def debugName(self) -> str:
        return self.name

    def setDebugName(self, name: str) -> Value:
        """The file names its values itself."""
        return self

    def type(self) -> ScriptType:
        return self._graph.inferred(self) if self.stated is None else self.stated

    def setType(self, kind: ScriptType) -> Value:
        self.stated = kind
        self._graph.forget_types()
        return self

    def isCompleteTensor(self) -> bool:
        kind = self.type()
        return isinstance(kind, torch.TensorType) and kind.dtype() is not None and kind.sizes() is not None

    @property
    def dtype(self) -> torch.dtype | None:
        kind = self.type()
        return kind.dtype() if isinstance(kind, torch.TensorType) else None

    @property
    def constant(self) -> torch.Tensor | None:
        given = self._node.attributes.get("value") if self._node.kind() == CONSTANT else None
        return given.value if given and isinstance(given.value, torch.Tensor) else None


class Node:
    """`kind` is `domain::operator`, where "onnx" is the standard domain."""

    __class__ = torch.Node  # type: ignore[assignment]

    def __init__(self, graph: Graph, kind: str, inputs: Sequence[Value], attributes: Mapping[str, Attribute]) -> None:
        self.graph, self.attributes = graph, attributes
        self._kind, self._inputs = kind, list(inputs)
        self._outputs: list[Value] = []
        self._blocks: list[Block] = []

    def __repr__(self) -> str:
        return f"{self._kind}({', '.join(map(repr, self._inputs))})"

    def __getattr__(self, kind: str) -> Callable[[str], object]:
        """`node.t("value")` and its relatives, which read an attribute."""
        if kind not in _ATTRIBUTE_TYPES:
            raise AttributeError(f"the nodes that a symbolic gets here have no `{kind}`")
        return lambda name: self.attributes[name].value

    def kind(self) -> str:
        return self._kind

    def kindOf(self, name: str) -> str:
        return self.attributes[name].kind

    def hasAttribute(self, name: str) -> bool:
        return name in self.attributes

    def attributeNames(self) -> list[str]:
        return list(self.attributes)

    def mustBeNone(self) -> bool:
        return self._kind == NONE and not self.attributes

    def sourceRange(self) -> str:
        return ""

    def inputs(self) -> Iterator[Value]:
        return iter(self._inputs)

    def input(self) -> Value:
        (only,) = self._inputs
        return only

    def inputsAt(self, place: int) -> Value:
        return self._inputs[place]

    def addInput(self, value: Value) -> Value:
        self._inputs.append(value)
        self.graph.forget_types()
        return value

    def removeAllInputs(self) -> None:
        self._inputs.clear()
        self.graph.forget_types()

    def outputs(self) -> Iterator[Value]:
        return iter(self._outputs)

    def output(self) -> Value:
        (only,) = self._outputs
        return only

    def outputsAt(self, place: int) -> Value:
        return self._outputs[place]

    def addOutput(self, name: str = "") -> Value:
        self._outputs.append(Value(self, name))
        self.graph.forget_types()
        return self._outputs[-1]

    def blocks(self) -> Iterator[Block]:
        return iter(self._blocks)

    def addBlock(self) -> Block:
        self._blocks.append(Block(self.graph))
        return self._blocks[-1]


class Block:
    """The nodes of a whole hook, of a side of an `If` or of a `Loop`'s body."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[Node] = []
        self.results: list[Value] = []
        self.params = Node(graph, "prim::Param", [], {})

    def add(self, kind: str, inputs: Sequence[Value], attributes: Mapping[str, Attribute], count: int = 1) -> Node:
        node = Node(self.graph, kind, inputs, attributes)
        self.nodes.append(node)
        for _ in range(count):
            node.addOutput()
        return node

    def constant(self, tensor: torch.Tensor) -> Value:
        value = self.add(CONSTANT, [], {"value": Attribute("t", tensor)}).output()
        return value.setType(self.graph.tensor_type(tensor.dtype, tuple(tensor.shape)))

    def none(self) -> Value:
        return self.add(NONE, [], {}).output().setType(torch.NoneType.get())

    def vector(self, items: Sequence[Value]) -> Value:
        """Tensors of one element, such as sizes, as one vector."""
        one = self.constant(torch.tensor([1]))
        parts = [self.add("onnx::Reshape", [item, one], {}).output() for item in items]
        return self.add("onnx::Concat", parts, {"axis": Attribute("i", 0)}).output()

    def addInputToBlock(self) -> Value:
        """Only a loop's body has inputs: the round, the condition, and then what is carried."""
        value, place = self.params.addOutput(), len(list(self.params.outputs())) - 1
        if place < len(_LOOP_SCALARS):
            value.setType(self.graph.tensor_type(_LOOP_SCALARS[place], ()))
        return value

    def registerOutput(self, value: Value) -> int:
        self.results.append(self.add("onnx::Identity", [value], {}).output())  # which may be from outside the block
        return len(self.results) - 1


class Graph:
    """The nodes of one call of a hook."""

    def __init__(self, opset: int) -> None:
        self.opsets = {"": opset}
        self.functions: dict[tuple[str, str], onnx.FunctionProto] = {}
        self.numbers = itertools.count()
        self.block = Block(self)
        self._dims: dict[int, Dim] = {}
        """The names of dynamic sizes, by the negative numbers that stand for them in PyTorch's types."""

    def operand(self, operand: Operand) -> Value:
        if operand.constant is not None:
            return self.block.constant(operand.constant)
        return self.block.params.addOutput(operand.name).setType(self.tensor_type(operand.dtype, operand.shape))

    def tensor_type(self, dtype: torch.dtype | None, shape: Sequence[Dim] | None) -> torch.TensorType:
        kind = torch.TensorType.get()
        if dtype is not None:
            kind = cast(torch.TensorType, kind.with_dtype(dtype))
        if shape is not None:
            kind = cast(torch.TensorType, kind.with_sizes([size if isinstance(size, int) else None for size in shape]))
            self._dims.update(zip(_symbols(kind) or (), shape))
        return kind

    def shape_of(self, kind: torch.TensorType) -> list[Dim] | None:
        sizes = _symbols(kind)
        return None if sizes is None else [size if size >= 0 else self._dims.get(size) for size in sizes]

    def inferred(self, value: Value) -> ScriptType:
        return self._script_type(self._types.get(value.name, onnx.TypeProto()))

    def forget_types(self) -> None:
        vars(self).pop("_types", None)

    def written(self, returned: object) -> Written:
        """The nodes that what the hook returned needs."""
        results = [each for each in leaves_of(returned) if each is not None]
        for result in results:
            if not isinstance(result, Value):
                raise TypeError(f"it returned {type(result).__name__} in place of a node's output")
        values = cast(list[Value], results)
        nodes = _needed(self.block, set(values))
        for node in _walk(nodes):
            if node.kind().startswith(("aten::", "prim::")) and node.kind() != LIST and not node.mustBeNone():
                raise ValueError(f"{node.kind()} is an operator of PyTorch's own, which no ONNX runtime has")
        names = [value.name for value in values]
        return Written(self._protos(nodes), names, self.opsets, self._stated(nodes), list(self.functions.values()))

    @functools.cached_property
    def _types(self) -> dict[str, onnx.TypeProto]:
        """What ONNX infers of the nodes so far."""
        nodes, inputs = self.block.nodes, [*map(self._declared, self.block.params.outputs())]
        graph = helper.make_graph(self._protos(nodes), "hook", inputs, [], value_info=self._stated(nodes))
        opsets = {node.domain: 1 for each in all_graphs(graph) for node in each.node} | self.opsets
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        model = helper.make_model(graph, opset_imports=imports, functions=list(self.functions.values()))
        graphs = all_graphs(onnx.shape_inference.infer_shapes(model, data_prop=True).graph)
        return {info.name: info.type for each in graphs for info in (*each.input, *each.value_info, *each.output)}

    def _script_type(self, kind: onnx.TypeProto) -> ScriptType:
        if kind.HasField("sequence_type"):
            return torch.ListType(self._script_type(kind.sequence_type.elem_type))
        if kind.HasField("optional_type"):
            return torch.OptionalType(self._script_type(kind.optional_type.elem_type))
        tensor, names = kind.tensor_type, set(self._dims.values())
        dims = (dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in tensor.shape.dim)
        shape = [dim if isinstance(dim, int) or dim in names else None for dim in dims]
        return self.tensor_type(TORCH_TYPES.get(tensor.elem_type), shape if tensor.HasField("shape") else None)

    def _onnx_type(self, kind: ScriptType | None) -> onnx.TypeProto | None:
        if isinstance(kind, torch.ListType) and (element := self._onnx_type(kind.getElementType())):  # type: ignore[arg-type]
            return helper.make_sequence_type_proto(element)
        if not isinstance(kind, torch.TensorType) or (dtype := kind.dtype()) is None:
            return None
        return helper.make_tensor_type_proto(ONNX_TYPES[dtype], self.shape_of(kind))

    def _declared(self, value: Value) -> onnx.ValueInfoProto:
        return onnx.ValueInfoProto(name=value.name, type=self._onnx_type(value.stated))

    def _stated(self, nodes: Sequence[Node]) -> list[onnx.ValueInfoProto]:
        """The types that the hook gave to the outputs of nodes that ONNX does not define."""
        foreign = [node for node in nodes if not node.kind().startswith(("onnx::", "prim::"))]
        return [info for node in foreign for info in map(self._declared, node.outputs()) if info.HasField("type")]

    def _protos(self, nodes: Sequence[Node]) -> list[onnx.NodeProto]:
        return [self._proto(node) for node in nodes if not node.mustBeNone()]

    def _proto(self, node: Node) -> onnx.NodeProto:
        domain, _, op = node.kind().replace(LIST, "onnx::SequenceConstruct").partition("::")
        inputs = ["" if value.node().mustBeNone() else value.name for value in node.inputs()]
        proto = helper.make_node(op, inputs, [value.name for value in node.outputs()])
        if domain != "onnx":
            proto.domain = domain
        proto.attribute.extend(self._attribute(*each) for each in node.attributes.items())
        for name, block in zip(_BLOCKS.get(node.kind(), ()), node.blocks()):
            nodes = _needed(block, set(block.results)) if block.results else block.nodes
            ports = [*map(self._declared, block.params.outputs())], [*map(self._declared, block.results)]
            inner = helper.make_graph(self._protos(nodes), name, *ports, value_info=self._stated(nodes))
            proto.attribute.append(helper.make_attribute(name, inner))
        return proto

    def _attribute(self, name: str, attribute: Attribute) -> onnx.AttributeProto:
        kind, value = attribute
        if kind == "t":
            value = to_proto(cast(torch.Tensor, value))
        elif kind == "ts":
            value = [*map(to_proto, cast(list[torch.Tensor], value))]
        elif kind == "ty":
            value = self._onnx_type(cast(ScriptType, value))
        return helper.make_attribute(name, value, attr_type=_ATTRIBUTE_TYPES[kind])


def _symbols(kind: torch.TensorType) -> list[int] | None:
    return kind.symbolic_sizes()  # type: ignore[attr-defined]


def _needed(block: Block, wanted: set[Value]) -> list[Node]:
    """The block's nodes without those that nothing reads."""
    nodes = []
    for node in reversed(block.nodes):
        if not wanted.isdisjoint(node.outputs()):
            nodes.append(node)
            wanted.update(value for each in _walk([node]) for value in each.inputs())
    return nodes[::-1]


def _walk(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for block in node.blocks():
            yield from _walk(block.nodes)
