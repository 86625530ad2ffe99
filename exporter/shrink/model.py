"""A finished ONNX model that is being rewritten."""

from __future__ import annotations

import collections
import copy
from collections.abc import Iterable, Mapping

import onnx
import torch

from exporter.onnx_file.protobuf_stream import size_of
from exporter.onnx_file.subgraphs import all_graphs, subgraphs
from exporter.onnx_file.tensors import from_proto
from exporter.passes.deferred import derived

# Smaller constants are scales, offsets and epsilons: they take no room, and their precision matters.
_MIN_WEIGHT_SIZE = 1024


class Model:
    """A copy of a model's graph, and its weights as `saving` takes them. These are replaced, never written to."""

    def __init__(self, proto: onnx.ModelProto, weights: Mapping[str, torch.Tensor]) -> None:
        self.proto = copy.deepcopy(proto)
        self.weights = dict(weights)

    def nodes(self) -> list[onnx.NodeProto]:
        return [node for graph in all_graphs(self.proto.graph) for node in graph.node]

    @property
    def opset(self) -> int:
        return next(opset.version for opset in self.proto.opset_import if opset.domain in ("", "ai.onnx"))

    @property
    def bytes(self) -> int:
        return self.proto.ByteSize() + size_of(list(self.weights.values()))

    def float_constants(self) -> dict[str, torch.Tensor]:
        """Some are computed only when they are read. A name that two branches define is left out."""
        inline = [tensor for graph in all_graphs(self.proto.graph) for tensor in graph.initializer]
        defined = [*(tensor.name for tensor in inline), *(name for node in self.nodes() for name in node.output)]
        counts = collections.Counter(defined)
        floats = [each for each in inline if each.data_type == onnx.TensorProto.FLOAT and counts[each.name] == 1]
        return {tensor.name: from_proto(tensor) for tensor in floats} | {
            name: tensor for name, tensor in self.weights.items() if tensor.dtype == torch.float32
        }

    def add_constant(self, name: str, tensor: torch.Tensor) -> str:
        self.weights[name] = tensor
        return name

    def drop_unused(self) -> None:
        """Removes the nodes and constants that a rewrite has left without a reader."""
        used = _drop_unused(self.proto.graph)
        self.weights = {name: tensor for name, tensor in self.weights.items() if name in used}


def is_weight(tensor: torch.Tensor) -> bool:
    return tensor.dim() >= 2 and tensor.numel() >= _MIN_WEIGHT_SIZE


def computed(constant: torch.Tensor) -> torch.Tensor:
    """As an ordinary tensor on the CPU, in whatever layout it has."""
    return constant.detach().to("cpu", copy=type(constant) not in (torch.Tensor, torch.nn.Parameter))


def converted(constant: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Converted only as it is written."""
    return derived(lambda x: x.to(dtype), [constant], tuple(constant.shape), dtype)


def attributes_of(node: onnx.NodeProto) -> dict[str, object]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def reads_of(node: onnx.NodeProto) -> set[str]:
    """The values that it reads, also from within its branches or its body."""
    graphs = [graph for inner in subgraphs(node) for graph in all_graphs(inner)]
    nested = [each for graph in graphs for each in graph.node]
    own = {name for each in nested for name in each.output}
    own |= {each.name for graph in graphs for each in (*graph.input, *graph.initializer)}
    return {name for each in nested for name in each.input if name and name not in own} | set(filter(None, node.input))


def make_node(op: str, inputs: Iterable[str], output: str, attributes: Mapping[str, int] = {}) -> onnx.NodeProto:
    """A node with one output, after which it is named."""
    node = onnx.NodeProto(op_type=op, input=inputs, output=[output], name=output)
    node.attribute.extend(onnx.helper.make_attribute(key, value) for key, value in attributes.items())
    return node


def replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    nodes = list(nodes)
    graph.ClearField("node")
    graph.node.extend(nodes)


def needed_for(graph: onnx.GraphProto, names: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that these values depend on, in order."""
    wanted, nodes = set(names), []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            nodes.append(node)
            wanted |= reads_of(node)
    return nodes[::-1]


def _drop_unused(graph: onnx.GraphProto) -> set[str]:
    """Returns the names that the graph reads."""
    for inner in (inner for node in graph.node for inner in subgraphs(node)):
        _drop_unused(inner)
    used = {value.name for value in graph.output}
    replace_nodes(graph, needed_for(graph, used))
    used.update(*map(reads_of, graph.node))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    return used
