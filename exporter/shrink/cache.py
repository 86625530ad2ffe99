"""Finds the key-value cache of a decoder: inputs that attention reads, and that come out again with more appended."""

from __future__ import annotations

import collections

import onnx

from exporter.onnx_file.subgraphs import all_graphs, subgraphs

_MOVING = ("Identity", "Pad", "Reshape", "Slice")
_PAST_TO_PRESENT = {4: 1, 5: 2}
_KEYS_AND_VALUES = (1, 2, *_PAST_TO_PRESENT)


def find_cache(graph: onnx.GraphProto) -> set[str]:
    """The names of its float32 inputs and outputs."""
    nodes = [node for each in all_graphs(graph) for node in each.node]
    successors: dict[str, list[str]] = collections.defaultdict(list)
    for node in nodes:
        for source, target in _carried(node):
            successors[source].append(target)
    attentions = [node for node in nodes if node.op_type == "Attention"]
    attended = {name for node in attentions for place, name in enumerate(node.input) if place in _KEYS_AND_VALUES}
    outputs = {port.name for port in graph.output}
    cache: set[str] = set()
    for port in graph.input:
        reached = _reached(port.name, successors)
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT and reached & attended and reached & outputs:
            cache |= {port.name} | (reached & outputs)
    return cache


def _carried(node: onnx.NodeProto) -> list[tuple[str, str]]:
    """Each value that a node passes on without computing with it, and the result that holds it."""
    if node.op_type == "If":
        return [(result.name, name) for side in subgraphs(node) for result, name in zip(side.output, node.output)]
    if node.op_type == "Attention" and len(node.input) > max(_PAST_TO_PRESENT):
        return [(node.input[past], node.output[present]) for past, present in _PAST_TO_PRESENT.items()]
    if node.op_type == "Concat":
        return [(name, node.output[0]) for name in node.input]
    return [(node.input[0], node.output[0])] if node.op_type in _MOVING else []


def _reached(start: str, successors: dict[str, list[str]]) -> set[str]:
    reached, waiting = {start}, [start]
    while waiting:
        fresh = set(successors[waiting.pop()]) - reached
        reached |= fresh
        waiting += fresh
    return reached
