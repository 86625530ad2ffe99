"""The nodes of a finished graph that its consumer cannot take, and objections that several consumers share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from exporter.ir.graph import Control, Node, Origin
from symbolic import Dialect
from symbolic.values import OnnxNode, Subgraph, Wire

_SEQUENCE_OPS = ("SequenceInsert", "SequenceAt", "ConcatFromSequence")


def refused(graph: Subgraph, dialect: Dialect, sources: Mapping[OnnxNode, Node]) -> list[tuple[Node, str]]:
    """For each objection to a node that is used, the node of the IR that it comes from, and the reason."""
    if not dialect.objections:
        return []
    found = [
        (source, f"{dialect.kernels.consumer} {reason}")
        for node, source in _used_nodes(graph, set(), sources, Node(Control.READ, (), (), Origin()))
        for objection in dialect.objections
        if (reason := objection(node))
    ]
    return found[::-1]


def _used_nodes(
    graph: Subgraph, used: set[Wire | None], sources: Mapping[OnnxNode, Node], around: Node
) -> Iterator[tuple[OnnxNode, Node]]:
    """From the last to the first. A node without a source of its own has that of the node around it."""
    used.update(result.wire for result in graph.results)
    for node in reversed(graph.nodes):
        if not used.isdisjoint(node.outputs):
            used.update(node.inputs)
            source = sources.get(node, around)
            yield node, source
            for inner in node.subgraphs():
                yield from _used_nodes(inner, used, sources, source)


def to_lists(node: OnnxNode) -> str | None:
    if node.op in _SEQUENCE_OPS:
        return "has no lists, and this one is an output or holds tensors of different shapes"
    return None


def to_varying_ranks(node: OnnxNode) -> str | None:
    if node.op == "If":
        pairs = zip(*(side.results for side in node.subgraphs()))
        if any(a.shape is not None and b.shape is not None and a.rank != b.rank for a, b in pairs):
            return "needs one rank on both sides of a branch"
    return None
