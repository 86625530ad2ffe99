"""Lists without sequence operators, for consumers that have none. A list becomes one tensor.

Its items are stacked along a new first axis if they have one shape. If they differ along just the axis on which the
list is then concatenated, they are concatenated at once. Any other list keeps its sequence operators.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from shape_inference import Shape, Size, Symbol
from symbolic import Builder, Value
from symbolic.values import OnnxNode, Subgraph, Wire

_LIST_OPS = ("SequenceEmpty", "SequenceInsert", "SequenceAt", "ConcatFromSequence")


class _Layout(NamedTuple):
    """How a tensor holds a list."""

    dtype: torch.dtype
    item: Shape
    axis: int | None
    """The items' own axis along which they follow one another, or None if they are stacked."""

    def shape(self, length: Size) -> Shape:
        if self.axis is None:
            return (length, *self.item)
        return (*self.item[: self.axis], length, *self.item[self.axis + 1 :])

    def value(self, wire: Wire | None) -> Value:
        """Nothing is said of its sizes, so each is read from the tensor."""
        assert wire is not None
        return Value(wire, self.dtype)

    def zeros(self, g: Builder, length: Value) -> Value:
        before, after = ((), self.item) if self.axis is None else (self.item[: self.axis], self.item[self.axis + 1 :])
        parts = [g.numbers(before), length, g.numbers(after)] if before else [length, g.numbers(after)]
        return g.Expand(g.const(0, self.dtype), g.Concat(*parts, axis=0) if before or after else length)


def lists_as_tensors(g: Builder, graph: Subgraph) -> None:
    """Rewrites in place."""
    graphs = list(graph.walk())
    if not any(node.op in _LIST_OPS for each in graphs for node in each.nodes):
        return
    layouts = _layouts(graphs)
    uses = collections.Counter(wire for each in graphs for node in each.nodes for wire in node.inputs)
    uses.update(result.wire for each in graphs for result in each.results)
    for each in graphs:
        for ports in (each.params, each.results):
            for place, port in enumerate(ports):
                if layout := layouts.get(port.wire):
                    ports[place] = Value(port.wire, port.dtype, layout.shape(Symbol("length")))
    for wire in filter(None, layouts):
        wire.declared = None
    for each in graphs:
        for loop in [node for node in each.nodes if node.op == "Loop" and runs_every_round(node)]:
            for place, wire in enumerate(loop.outputs):
                if wire in layouts and layouts[wire].axis is None and _appends_once(loop, place, uses):
                    _preallocate(g, each, loop, place, layouts[wire])
    for each in graphs:
        for node in [node for node in each.nodes if node.op in _LIST_OPS]:
            if layout := layouts.get(node.inputs[0] if node.inputs else node.outputs[0]):
                _replace(g, each, node, lambda: _as_tensor_op(g, node, layout))  # noqa: B023


def runs_every_round(loop: OnnxNode) -> bool:
    """Whether a Loop has a number of rounds and never stops before it."""
    body = loop.attributes["body"]
    goes_on = body.results[0].wire is body.params[1].wire or _is_true(body.results[0].wire)
    return loop.inputs[0] is not None and _is_true(loop.inputs[1]) and goes_on


def _is_true(wire: Wire | None) -> bool:
    return wire is not None and wire.constant is not None and bool(wire.constant)


def _flows(node: OnnxNode) -> Iterator[Sequence[Wire | None]]:
    """The groups of wires through which one list may pass."""
    if node.op == "SequenceInsert":
        yield node.inputs[0], node.outputs[0]
    elif node.op == "If":
        yield from zip(node.outputs, *([x.wire for x in side.results] for side in node.subgraphs()))
    elif node.op == "Loop":
        body = node.attributes["body"]
        yield from zip(
            node.inputs[2:], (x.wire for x in body.params[2:]), (x.wire for x in body.results[1:]), node.outputs
        )


def _layouts(graphs: list[Subgraph]) -> dict[Wire | None, _Layout]:
    """The layout of each list that has one. All the wires that a list passes through share it."""
    nodes = [node for each in graphs for node in each.nodes]
    families: dict[Wire | None, set[Wire | None]] = {}
    for group in (
        *(node.outputs for node in nodes if node.op == "SequenceEmpty"),
        *(g for n in nodes for g in _flows(n)),
    ):
        family = set().union(*(families.get(wire, {wire}) for wire in group))
        families |= dict.fromkeys(family, family)
    typed = [port for each in graphs for port in (*each.params, *each.results)]
    typed += [wire.declared for node in nodes for wire in node.outputs if wire.declared is not None]
    layouts: dict[Wire | None, _Layout] = {}
    for family in (families[node.outputs[0]] for node in nodes if node.op == "SequenceEmpty"):
        readers = [node for node in nodes if node.op in _LIST_OPS[2:] and node.inputs[0] in family]
        is_output = any(result.wire in family for result in graphs[0].results)
        if not is_output and (layout := _layout([x for x in typed if x.wire in family], readers)):
            layouts |= dict.fromkeys(family, layout)
    return layouts


def _layout(lists: list[Value], readers: list[OnnxNode]) -> _Layout | None:
    shapes = {x.shape for x in lists}
    if None in shapes or len({len(shape or ()) for shape in shapes}) != 1:
        return None
    item = lists[0].sizes
    varying = [axis for axis, sizes in enumerate(zip(*(x.sizes for x in lists))) if None in sizes or len({*sizes}) > 1]
    if not varying:
        return _Layout(lists[0].dtype, item, None)
    joins = [node.attributes for node in readers if node.op == "ConcatFromSequence" and not node.attributes["new_axis"]]
    if len(joins) == len(readers) and all([join["axis"] % len(item)] == varying for join in joins):
        return _Layout(lists[0].dtype, item, varying[0])
    return None


def _as_tensor_op(g: Builder, node: OnnxNode, layout: _Layout) -> Value:
    if node.op == "SequenceEmpty":
        return layout.zeros(g, g.const([0]))
    items = layout.value(node.inputs[0])
    if node.op == "SequenceAt":
        return g.Gather(items, _index(node.inputs[1]))
    if node.op == "SequenceInsert":
        item = layout.value(node.inputs[1])
        new = g.Unsqueeze(item, [0]) if layout.axis is None else item
        is_in_front = len(node.inputs) > 2
        return g.Concat(*((new, items) if is_in_front else (items, new)), axis=layout.axis or 0)
    if layout.axis is not None:
        return items
    is_stacked, rank = node.attributes["new_axis"], len(layout.item)
    axis = node.attributes["axis"] % (rank + 1 if is_stacked else rank)
    moved = g.Transpose(items, perm=[*range(1, axis + 1), 0, *range(axis + 1, rank + 1)]) if axis else items
    if is_stacked:
        return moved
    sizes = list(layout.item)
    sizes[axis] *= g.size(items, 0)
    return g.reshape(moved, g.numbers(sizes))


def _index(wire: Wire | None) -> Value:
    assert wire is not None
    return Value(wire, torch.int64, ())


def _appends_once(loop: OnnxNode, place: int, uses: collections.Counter[Wire | None]) -> bool:
    body = loop.attributes["body"]
    before, after = body.params[2 + place].wire, body.results[1 + place].wire
    appends = after.node in body.nodes and after.node.op == "SequenceInsert" and after.node.inputs[:-1] == [before]
    return appends and uses[before] == uses[after] == 1


def _preallocate(g: Builder, graph: Subgraph, loop: OnnxNode, place: int, layout: _Layout) -> None:
    """The loop writes each item into its row of a tensor that keeps its shape. The earlier items are put in front."""
    body, earlier, whole = loop.attributes["body"], layout.value(loop.inputs[2 + place]), loop.outputs[place]
    rows, insert = body.params[2 + place], body.results[1 + place].wire.node
    body.results[1 + place] = body.results[1 + place].shaped(rows.shape)

    def write() -> Value:
        row = g.Unsqueeze(layout.value(insert.inputs[1]), [0])
        return g.ScatterND(rows, g.Reshape(body.params[0], [1, 1]), row)

    _replace(g, body, insert, write)
    start = g.afresh(lambda: [layout.zeros(g, g.Max(g.Reshape(_index(loop.inputs[0]), [1]), 0))])
    loop.inputs[2 + place], loop.outputs[place] = start.results[0].wire, Wire(loop)
    end = _giving(g, whole, lambda: g.Concat(earlier, layout.value(loop.outputs[place]), axis=0))
    position = graph.nodes.index(loop)
    graph.nodes[position : position + 1] = [*start.nodes, loop, *end]


def _replace(g: Builder, graph: Subgraph, node: OnnxNode, build: Callable[[], Value]) -> None:
    g.module = node.module
    position = graph.nodes.index(node)
    graph.nodes[position : position + 1] = _giving(g, node.outputs[0], build)


def _giving(g: Builder, wire: Wire, build: Callable[[], Value]) -> list[OnnxNode]:
    """The nodes that `build` emits, with its result on this wire."""
    built = g.afresh(lambda: [build()])
    result = built.results[0].wire
    if result.node not in built.nodes:
        built.nodes.append(OnnxNode("Identity", "", [result], {}, [wire], g.module))
    wire.node = built.nodes[-1]
    wire.node.outputs = [wire]
    return built.nodes
