"""Scan outputs for the lists that a loop only fills, since each insertion into a sequence makes a new one."""

from __future__ import annotations

import collections

from symbolic.values import OnnxNode, Subgraph, Value, Wire


def use_scan_outputs(graph: Subgraph) -> None:
    """Changes each loop that appends once a round to an empty list which is then only stacked."""
    if not any(node.op in ("Loop", "If") for node in graph.nodes):
        return
    graphs = list(graph.walk())
    uses = collections.Counter(wire for each in graphs for node in each.nodes for wire in node.inputs)
    uses.update(result.wire for each in graphs for result in each.results)
    for each in graphs:
        own = set(each.nodes)
        for node in each.nodes:
            if node.op == "ConcatFromSequence" and node.attributes["new_axis"]:
                (filled,) = node.inputs
                if filled and filled.node and filled.node.op == "Loop" and filled.node in own and uses[filled] == 1:
                    _scan(filled.node, filled, node, uses)


def _scan(loop: OnnxNode, filled: Wire, stack: OnnxNode, uses: collections.Counter[Wire | None]) -> None:
    body, place, stacked = loop.attributes["body"], loop.outputs.index(filled), stack.outputs[0].declared
    start, before, after = loop.inputs[2 + place], body.params[2 + place].wire, body.results[1 + place].wire
    starts_empty = start is not None and start.node is not None and start.node.op == "SequenceEmpty"
    appends = after.node is not None and after.node.op == "SequenceInsert" and after.node.inputs[:-1] == [before]
    if not (starts_empty and appends and uses[before] == uses[after] == 1) or stacked is None or not stacked.shape:
        return
    del loop.inputs[2 + place], loop.outputs[place], body.params[2 + place], body.results[1 + place]
    loop.outputs.append(filled)
    body.results.append(Value(after.node.inputs[1], stacked.dtype))
    filled.declared = None
    order = list(range(1, stacked.rank))
    order.insert(stack.attributes["axis"] % stacked.rank, 0)
    stack.op, stack.attributes = "Transpose", {"perm": order}
