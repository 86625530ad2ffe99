"""A finished ONNX model that is being rewritten."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping

import numpy as np
import onnx
import torch

from exporter.onnx_file.subgraphs import all_graphs, subgraphs

# Smaller constants are scales, offsets and epsilons: they take no room, and their precision matters.
_MIN_WEIGHT_SIZE = 1024


class Model:
    """A copy of a model's graph, and its weights as `saving` takes them. These are replaced, never written to."""

    def __init__(self, proto: onnx.ModelProto, weights: Mapping[str, torch.Tensor]) -> None:
        self.proto = copy.deepcopy(proto)
        self.weights = dict(weights)

    def nodes(self) -> list[onnx.NodeProto]:
        return [node for graph in all_graphs(self.proto.graph) for node in graph.node]

    def float_constants(self) -> dict[str, np.ndarray]:
        inline = {
            tensor.name: onnx.numpy_helper.to_array(tensor)
            for graph in all_graphs(self.proto.graph)
            for tensor in graph.initializer
            if tensor.data_type == onnx.TensorProto.FLOAT
        }
        return inline | {
            name: tensor.numpy(force=True) for name, tensor in self.weights.items() if tensor.dtype == torch.float32
        }

    def add_constant(self, name: str, array: np.ndarray) -> str:
        self.weights[name] = torch.from_numpy(array)
        return name

    def drop_unused(self) -> None:
        """Removes the nodes and constants that a rewrite has left without a reader."""
        used = _drop_unused(self.proto.graph)
        self.weights = {name: tensor for name, tensor in self.weights.items() if name in used}


def is_weight(array: np.ndarray) -> bool:
    return array.ndim >= 2 and array.size >= _MIN_WEIGHT_SIZE


def make_node(op: str, inputs: Iterable[str], output: str, attributes: Mapping[str, int]) -> onnx.NodeProto:
    """A node with one output, after which it is named."""
    node = onnx.NodeProto(op_type=op, input=inputs, output=[output], name=output)
    node.attribute.extend(onnx.helper.make_attribute(key, value) for key, value in attributes.items())
    return node


def replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    nodes = list(nodes)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _drop_unused(graph: onnx.GraphProto) -> set[str]:
    """Returns the names that the graph reads."""
    used = {value.name for value in graph.output}
    kept = []
    for node in reversed(graph.node):
        if used.intersection(node.output):
            kept.append(node)
            used.update(filter(None, node.input), *map(_drop_unused, subgraphs(node)))
    replace_nodes(graph, reversed(kept))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    return used
