"""Nodes that the finished graph can do without."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from symbolic.values import OnnxNode, Subgraph, Value, Wire

_ALIASING = frozenset(
    "Cast Concat Dropout Flatten Identity If Loop Reshape Slice Split Squeeze Transpose Unsqueeze".split()  # noqa: SIM905
)
"""A runtime may give these the memory of an input."""


def drop_unread(graph: Subgraph, read: set[Wire | None] | None = None) -> None:
    """Removes the nodes that no result depends on. `read` gathers the wires that the others read."""
    read = set() if read is None else read
    read.update(result.wire for result in graph.results)
    kept = []
    for node in reversed(graph.nodes):
        if not read.isdisjoint(node.outputs):
            kept.append(node)
            read.update(node.inputs)
            for inner in node.subgraphs():
                drop_unread(inner, read)
    graph.nodes[:] = reversed(kept)


def drop_needless_copies(graph: Subgraph) -> None:
    """A branch or a loop is given a value itself, and not a copy to write over, if nothing else reads its elements."""
    holders = [(each, node) for each in graph.walk() for node in each.nodes if node.op in ("If", "Loop")]
    if not holders:
        return
    reads = collections.Counter(_reads(graph))
    for outer, node in holders:
        own = {wire for each in outer.nodes if each.op not in _ALIASING for wire in each.outputs}
        if outer is graph:
            own.update(param.wire for param in graph.params)
        if node.op == "Loop":
            for place, wire in enumerate(node.inputs):
                if wire is not None and wire.original in own and reads[wire.original] == reads[wire] == 1:
                    node.inputs[place] = wire.original
            continue
        sides = [(side, collections.Counter(_reads(side))) for side in node.subgraphs()]
        for side, inner in sides:
            for place, x in enumerate(side.results):
                source = x.wire.original
                is_private = source in own and reads[source] == sum(counts[source] for _, counts in sides)
                if source is not None and is_private and inner[source] == inner[x.wire] == 1:
                    side.results[place] = Value(source, x.dtype, x.shape)
    drop_unread(graph)


def _reads(graph: Subgraph) -> Iterator[Wire | None]:
    """A wire for each time that its elements are read, in inner graphs too."""
    for each in graph.walk():
        yield from (result.wire for result in each.results)
        yield from (wire for node in each.nodes if not _reads_only_sizes(node) for wire in node.inputs)


def _reads_only_sizes(node: OnnxNode) -> bool:
    return node.op in ("Shape", "Size") and not node.domain
