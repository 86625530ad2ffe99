"""How large each value of a model gets, inside branches and loops too."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from exporter.onnx_file.saving import staged
from exporter.onnx_file.subgraphs import subgraphs
from exporter.runtime import Session
from exporter.runtime.interface import Feeds
from exporter.shrink.model import Model, make_node


def measure_peaks(model: Model, watched: Collection[str], examples: Sequence[Feeds], provider: str) -> dict[str, float]:
    """The largest magnitude of each watched value over the examples; 0 for one that was never computed."""
    probed = Model(model.proto, model.weights)
    names, vector = _Probes(watched).instrument(probed.proto.graph)
    probed.proto.graph.output.append(_vector_info(vector))
    with staged(probed.proto, probed.weights, None) as draft:
        session = Session(draft.model, provider, brief=True)
        peaks = torch.stack([session.run(feeds)[-1] for feeds in examples]).amax(0)
    # Two branches may use one name.
    return dict(sorted(zip(names, peaks.nan_to_num(torch.inf).tolist()), key=lambda entry: entry[1]))


class _Probes:
    """Adds nodes that gather the peaks of a graph into one vector. Methods return the values' names, and the vector."""

    def __init__(self, watched: Collection[str]) -> None:
        self.watched = watched
        self.fresh_names = (f"peak#{index}" for index in itertools.count())

    def instrument(self, graph: onnx.GraphProto) -> tuple[list[str], str]:
        names: list[str] = []
        parts = [self.zeros(graph, 0)]
        for node in list(graph.node):
            if node.op_type in ("If", "Loop"):
                inner_names, vector = self.branches(node) if node.op_type == "If" else self.loop(graph, node)
                names += inner_names
                parts.append(vector)
        defined = [*(value.name for value in graph.input), *(name for node in graph.node for name in node.output)]
        for name in filter(self.watched.__contains__, defined):
            magnitude = self.emit(graph, "Abs", self.emit(graph, "Cast", name, to=TensorProto.FLOAT))
            row = self.emit(graph, "Flatten", magnitude, axis=0)
            peak = self.emit(graph, "ReduceMax", row, keepdims=0)
            names.append(name)
            parts.append(self.emit(graph, "Max", peak, self.zeros(graph, 1)))
        return names, self.emit(graph, "Concat", *parts, axis=0)

    def branches(self, node: onnx.NodeProto) -> tuple[list[str], str]:
        first, second = subgraphs(node)
        (first_names, first_peaks), (second_names, second_peaks) = self.instrument(first), self.instrument(second)
        for graph, parts in (
            (first, (first_peaks, self.zeros(first, len(second_names)))),
            (second, (self.zeros(second, len(first_names)), second_peaks)),
        ):
            graph.output.append(_vector_info(self.emit(graph, "Concat", *parts, axis=0)))
        node.output.append(next(self.fresh_names))
        return first_names + second_names, node.output[-1]

    def loop(self, graph: onnx.GraphProto, node: onnx.NodeProto) -> tuple[list[str], str]:
        [body] = subgraphs(node)
        names, peaks = self.instrument(body)
        carried = len(node.input) - 2
        so_far, result = next(self.fresh_names), next(self.fresh_names)
        node.input.append(self.zeros(graph, len(names)))
        body.input.append(_vector_info(so_far))
        body.output.insert(1 + carried, _vector_info(self.emit(body, "Max", so_far, peaks)))
        node.output.insert(carried, result)
        return names, result

    def zeros(self, graph: onnx.GraphProto, count: int) -> str:
        name = next(self.fresh_names)
        graph.initializer.append(numpy_helper.from_array(np.zeros(count, np.float32), name))
        return name

    def emit(self, graph: onnx.GraphProto, op: str, *inputs: str, **attributes: int) -> str:
        name = next(self.fresh_names)
        graph.node.append(make_node(op, inputs, name, attributes))
        return name


def _vector_info(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [None])
