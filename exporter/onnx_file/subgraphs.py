"""The graphs inside an ONNX graph: branches and loop bodies."""

from collections.abc import Iterator, Mapping

import onnx


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Inner graphs come before those that hold them, so that the caller may replace each graph's nodes."""
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)
    yield graph


def rename_in_nodes(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Renames values wherever a node reads or gives them, in inner graphs too. Declarations are left as they are."""
    for each in all_graphs(graph):
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
