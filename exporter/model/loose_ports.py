"""Makes a file take optionals and sequences, by first nodes that turn each into the tensors of `loose_inputs`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import onnx
import torch
from onnx import TensorProto, helper

from exporter.errors import UnsupportedError
from exporter.model.flat_model import FlatModel
from exporter.model.loose_inputs import SequenceInput
from exporter.model.signature import Port
from exporter.onnx_file.subgraphs import all_graphs
from exporter.onnx_file.tensors import to_proto

_FIRST_OPSET = 15


class _Nodes:
    """The nodes of one graph, whose values are named after the input that they serve."""

    def __init__(self, names: Iterator[str]) -> None:
        self.names = names
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, op: str, *inputs: str, output: str | None = None, **attributes: object) -> str:
        return self.several(op, inputs, [output or next(self.names)], **attributes)[0]

    def several(self, op: str, inputs: tuple[str, ...], outputs: list[str], **attributes: object) -> list[str]:
        self.nodes.append(helper.make_node(op, inputs, outputs, next(self.names)))
        self.nodes[-1].attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        return outputs

    def sizes(self, sizes: list[int]) -> str:
        return self("Constant", value=to_proto(torch.tensor(sizes, dtype=torch.int64, device="cpu")))

    def graph(self, inputs: dict[str, int], outputs: dict[str, int]) -> onnx.GraphProto:
        """The ports are given with their dtypes. The first two inputs are a loop's own, and scalars."""
        ins = [helper.make_tensor_value_info(*port, [] if i < 2 else None) for i, port in enumerate(inputs.items())]
        outs = [helper.make_tensor_value_info(*port, None) for port in outputs.items()]
        return helper.make_graph(self.nodes, next(self.names), ins, outs)


def file_ports(ports: list[Port], model: FlatModel) -> list[Port]:
    """The inputs that the file has, given those of the graph."""
    by_name = {port.name: port for port in ports}
    for name, companion, loose in model.loose_inputs():
        del by_name[companion]
        shape = by_name[name].shape or ()
        by_name[name] = by_name[name]._replace(shape=shape[len(shape) - loose.example.dim() :], kind=loose.kind)
    return list(by_name.values())


def declare_loose_inputs(proto: onnx.ModelProto, model: FlatModel) -> None:
    """Replaces each pair of inputs that stands for an optional or a sequence by one input of that type."""
    graph, opset = proto.graph, proto.opset_import[0].version
    for name, companion, loose in model.loose_inputs():
        if opset < _FIRST_OPSET:
            raise UnsupportedError(f"The {loose.kind} input `{name}` needs opset_version={_FIRST_OPSET} or later.")
        ports = {port.name: port for port in graph.input}
        port, values = ports[name], f"{name}:values"
        for node in (node for each in all_graphs(graph) for node in each.node):
            node.input[:] = [values if each == name else each for each in node.input]
        g = _Nodes(_names_after(name))
        declared = onnx.ValueInfoProto(name=values, type=port.type)
        if isinstance(loose, SequenceInput):
            del port.type.tensor_type.shape.dim[0]
            for axis in loose.ragged:  # one name would say that the tensors agree
                port.type.tensor_type.shape.dim[axis].Clear()
            _read_sequence(g, port, values, companion)
            port.type.CopyFrom(helper.make_sequence_type_proto(port.type))
        else:
            _read_optional(g, port, values, companion)
            port.type.CopyFrom(helper.make_optional_type_proto(port.type))
        graph.value_info.append(declared)
        graph.input.remove(ports[companion])
        for place, node in enumerate(g.nodes):
            graph.node.insert(place, node)


def _names_after(name: str) -> Iterator[str]:
    return (f"{name}:{number}" for number in itertools.count())


def _read_optional(g: _Nodes, port: onnx.ValueInfoProto, values: str, is_present: str) -> None:
    declared = port.type.tensor_type
    there, absent = _Nodes(g.names), _Nodes(g.names)
    zeros = absent("ConstantOfShape", absent.sizes([dim.dim_value for dim in declared.shape.dim]))
    sides = {
        "then_branch": there.graph({}, {there("OptionalGetElement", port.name): declared.elem_type}),
        "else_branch": absent.graph({}, {absent("Cast", zeros, to=declared.elem_type): declared.elem_type}),
    }
    g.several("If", (g("OptionalHasElement", port.name, output=is_present),), [values], **sides)


def _read_sequence(g: _Nodes, port: onnx.ValueInfoProto, values: str, sizes: str) -> None:
    """One loop finds the largest sizes, and a second pads each tensor to them."""
    declared, int64 = port.type.tensor_type, TensorProto.INT64
    fixed = [dim.dim_value for dim in declared.shape.dim]
    is_ragged = g.sizes([int(not dim.HasField("dim_value")) for dim in declared.shape.dim])
    zeros, count = g.sizes([0] * len(fixed)), g("SequenceLength", port.name)
    leading = g("Reshape", count, g.sizes([1]))

    def body() -> tuple[_Nodes, dict[str, int], dict[str, int], str]:
        """With the ports that every loop has, and the tensor of the round."""
        inner, index, going = _Nodes(g.names), next(g.names), next(g.names)
        outputs = {inner("Identity", going): int(TensorProto.BOOL)}
        return inner, {index: int64, going: TensorProto.BOOL}, outputs, inner("SequenceAt", port.name, index)

    inner, inputs, outputs, item = body()
    so_far, own = next(g.names), inner("Shape", item)
    measuring = inner.graph(inputs | {so_far: int64}, outputs | {inner("Max", so_far, own): int64, own: int64})
    largest, rows = g.several("Loop", (count, "", zeros), [next(g.names), next(g.names)], body=measuring)
    g("Reshape", rows, g("Concat", leading, g.sizes([len(fixed)]), axis=0), allowzero=1, output=sizes)
    inner, inputs, outputs, item = body()
    if not all(dim.HasField("dim_value") for dim in declared.shape.dim):
        missing = inner("Mul", inner("Sub", largest, inner("Shape", item)), is_ragged)
        item = inner("Pad", item, inner("Concat", zeros, missing, axis=0))
    stacked = g("Loop", count, "", body=inner.graph(inputs, outputs | {item: declared.elem_type}))
    shape = g("Add", g("Mul", largest, is_ragged), g.sizes(fixed))
    g("Reshape", stacked, g("Concat", leading, shape, axis=0), allowzero=1, output=values)
