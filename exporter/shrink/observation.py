"""Runs a graph stretch by stretch to watch its values, so that only one stretch's weights are in memory at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Protocol, TypeVar

import onnx
import torch
from onnx import helper

from exporter.onnx_file.saving import serialize
from exporter.onnx_file.subgraphs import subgraphs
from exporter.runtime import Session
from exporter.runtime.interface import Feed, Feeds
from exporter.shrink.model import Model, computed, is_weight, needed_for, reads_of
from symbolic import ONNX_TYPES

_MOST_BYTES = 2**25
_MOST_WATCHED = 8
_MAKING_CONTAINERS = (
    "SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceMap SplitToSequence Optional "
    "OptionalGetElement"
)


class Observer(Protocol):
    def add(self, x: torch.Tensor) -> None:
        """Takes note of one batch."""


_Observer = TypeVar("_Observer", bound=Observer)


def observe(
    model: Model, batches: Sequence[Feeds], names: Collection[str], make: Callable[[], _Observer]
) -> Iterator[tuple[str, _Observer]]:
    """Each of these values that the main graph takes or computes, with an observer that has seen all its batches."""
    graph = model.proto.graph
    live = [dict(batch) for batch in batches]
    for name in (port.name for port in graph.input if port.name in names):
        observer = make()
        for values in live:
            _show(observer, values.get(name))
        yield name, observer
    nodes = needed_for(graph, names)
    last_read = {name: index for index, node in enumerate(nodes) for name in reads_of(node)}
    for start, end in _stretches(model, nodes, names, last_read):
        made = [name for node in nodes[start:end] for name in node.output if name]
        outputs = [name for name in made if name in names or last_read.get(name, 0) >= end]
        observers = {name: make() for name in made if name in names}
        run = _stretch(model, nodes[start:end], live[0], outputs)
        for index, values in enumerate(live):
            values.update(zip(outputs, run(values)))
            for name, observer in observers.items():
                _show(observer, values[name])
            live[index] = {name: value for name, value in values.items() if last_read.get(name, 0) >= end}
            values.clear()
        del run
        while observers:
            yield observers.popitem()


def _show(observer: Observer, value: Feed | None) -> None:
    if isinstance(value, torch.Tensor) and value.numel():
        observer.add(value)


def _stretches(
    model: Model, nodes: list[onnx.NodeProto], names: Collection[str], last_read: dict[str, int]
) -> Iterator[tuple[int, int]]:
    """Only tensors pass from one to the next, so a stretch goes on while a sequence is in use."""
    containers = {port.name for port in model.proto.graph.input if not port.type.HasField("tensor_type")}
    start = size = watched = held_until = 0
    for index, node in enumerate(nodes):
        weights = sum(model.weights[name].nbytes for name in reads_of(node) if name in model.weights)
        is_full = size + weights > _MOST_BYTES or watched >= _MOST_WATCHED
        if is_full and index > max(start, held_until):
            yield start, index
            start, size, watched = index, 0, 0
        size += weights
        watched += sum(name in names for name in node.output)
        if _may_give_containers(node, containers):
            containers.update(node.output)
            held_until = max(held_until, *(last_read.get(name, 0) for name in node.output))
    if nodes:
        yield start, len(nodes)


def _may_give_containers(node: onnx.NodeProto, containers: set[str]) -> bool:
    if node.op_type == "Identity":
        return node.input[0] in containers
    results = [result for graph in subgraphs(node) for result in graph.output]
    return node.op_type in _MAKING_CONTAINERS.split() or not all(each.type.HasField("tensor_type") for each in results)


def _stretch(
    model: Model, nodes: list[onnx.NodeProto], values: Feeds, outputs: list[str]
) -> Callable[[Feeds], list[torch.Tensor]]:
    """The nodes as a model of their own. Large weights are fed to it, which saves two copies of them."""
    whole = model.proto.graph
    reads = {name for node in nodes for name in reads_of(node)}
    stored = {name: weight for name, weight in model.weights.items() if name in reads}
    large = [name for name, weight in stored.items() if weight.is_floating_point() and is_weight(weight)]
    fed = {name: computed(stored.pop(name)).contiguous() for name in large}
    ports = {port.name: port for port in whole.input if port.name in reads}
    for name, value in {**values, **fed}.items():
        if name in reads and name not in ports and isinstance(value, torch.Tensor):
            ports[name] = helper.make_tensor_value_info(name, ONNX_TYPES[value.dtype], None)
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    inline = [tensor for tensor in whole.initializer if tensor.name in reads]
    graph = helper.make_graph(nodes, "stretch", list(ports.values()), results, inline)
    proto = helper.make_model(graph, opset_imports=model.proto.opset_import, ir_version=model.proto.ir_version)
    proto.functions.extend(model.proto.functions)
    session = Session(serialize(proto, stored), brief=True)
    return lambda feeds: session.run({**feeds, **fed})
