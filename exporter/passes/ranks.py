"""An `If` with one rank on both sides, for consumers that need the rank of every tensor before they run.

    y = if c: a else: b          z = if c: f(a) else: f(b)
    z = f(y)

Where the sides give different ranks, the nodes that read the result move into both, until the ranks agree again. A
`squeeze` of an axis that may or may not have size 1 counts as such a branch.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from typing import cast

import torch

from exporter.ir.graph import Binding, Block, Control, Graph, Node, Value, map_args
from exporter.ir.liveness import prune, reads
from exporter.ir.operators import in_schema_order
from exporter.ir.verify import verify_if_enabled
from shape_inference import Expr, Symbol, algebra, symbols
from shape_inference.axes import Dims, listed
from shape_inference.facts import Facts
from symbolic.scalars import KIND_DTYPES

_MOST_NESTED = 5
"""Each level may double the nodes."""
aten = torch.ops.aten
_SCALAR = aten.scalar_tensor.default
_SQUEEZES = (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)


def with_known_ranks(graph: Graph) -> Graph:
    """The same graph. An `If` stays as it is if a result of its block would have either rank."""
    if not any(_unranked_results(node) or _is_open_squeeze(node) for node in graph.block.walk()):
        return graph
    block = prune(_Copier({}, Facts(), 0).block(graph.block))
    verify_if_enabled(block, "the pass that moves nodes into branches")
    return dataclasses.replace(graph, block=block)


def _unranked_results(node: Node) -> set[Value]:
    return {x for x in node.outputs if x.shape is None} if node.op is Control.IF else set()


def _is_open_squeeze(node: Node) -> bool:
    return node.op in _SQUEEZES and node.outputs[0].shape is None and node.operand(0).shape is not None


@dataclasses.dataclass
class _Copier:
    """Copies the nodes of one block, under what the branches around it say."""

    copies: dict[Value, Value]
    facts: Facts
    depth: int

    def block(self, block: Block) -> Block:
        inner = _Copier(dict(self.copies), self.facts, self.depth)
        nodes = inner.nodes(block.nodes, block.results)
        return Block(block.params, nodes, list(map(inner.current, block.results)), block.binds)

    def current(self, value: Value) -> Value:
        return self.copies.get(value, value)

    def fresh(self, values: Iterable[Value]) -> tuple[Value, ...]:
        made = {x: Value(x.dtype, x.shape, is_list=x.is_list, rank=x.rank) for x in values}
        self.copies |= made
        return tuple(made.values())

    def nodes(self, given: Sequence[Node], results: Sequence[Value]) -> list[Node]:
        waiting, done = list(given), []
        while waiting:
            node = waiting.pop(0)
            condition = node.args[0] if node.op is Control.IF else None
            if isinstance(condition, Expr) and (truth := self.facts.settle(condition)) is not None:
                waiting[:0] = _inlined(node, node.blocks[0 if truth else 1])
            elif (
                isinstance(condition, Expr) and self.depth < _MOST_NESTED and (count := _reach(node, waiting, results))
            ):
                moved, waiting = [node, *waiting[:count]], waiting[count:]
                done.append(self.branch(condition, moved, _needed(waiting, results)))
            elif _is_open_squeeze(node):
                waiting[:0] = _squeezed(node, self.facts)
            elif node.op is Control.READ and node.outputs[0].is_list:
                self.copies[node.outputs[0]] = self.current(node.operand(0))
            else:
                done.append(self.copy(node))
        return done

    def copy(self, node: Node) -> Node:
        args = map_args(node.args, lambda leaf: self.current(leaf) if isinstance(leaf, Value) else leaf)
        facts = [self.facts] * len(node.blocks)
        if node.op is Control.IF and isinstance(condition := node.args[0], Expr):
            facts = [self.facts.given(condition, truth) for truth in (True, False)]
        blocks = tuple(_Copier(self.copies, own, self.depth).block(block) for own, block in zip(facts, node.blocks))
        made = Node(node.op, args, self.fresh(node.outputs), node.origin, node.binds, blocks)
        if node.op is Control.READ and node.outputs[0].shape is None:  # what is read may have a known rank by now
            self.copies[node.outputs[0]] = made.operand(0)
        return made

    def branch(self, condition: Expr, moved: list[Node], needed: set[Value | Symbol]) -> Node:
        """One `If` with these nodes on both sides. It gives the values that are needed later, and the numbers too."""
        origin = moved[0].origin
        values = [x for node in moved for x in node.outputs if x in needed]
        numbers = [symbol for node in moved for symbol, _, _ in node.binds if symbol in needed]
        carriers = [Value(KIND_DTYPES[symbol.kind], ()) for symbol in numbers]
        for symbol, carrier in zip(numbers, carriers):
            moved.append(
                Node(_SCALAR, in_schema_order(_SCALAR, (symbol,), {"dtype": carrier.dtype}), (carrier,), origin)
            )
        whole = Block([], moved, [*values, *carriers])
        sides = tuple(
            _Copier(self.copies, self.facts.given(condition, truth), self.depth + 1).block(whole)
            for truth in (True, False)
        )
        binds: list[Binding] = [(symbol, place, "item") for place, symbol in enumerate(numbers, len(values))]
        return Node(Control.IF, (condition,), self.fresh(whole.results), origin, tuple(binds), sides)


def _squeezed(node: Node, facts: Facts) -> list[Node]:
    """A reshape if the facts say which axes go, and otherwise an `If` on one of them, with the node on both sides."""
    x, dims = node.operand(0), node.args[1] if len(node.args) > 1 else None
    axes = range(len(x.sizes)) if dims is None else [axis % len(x.sizes) for axis in listed(cast(Dims, dims)) or ()]
    goes = {axis: facts.settle(algebra.eq(x.sizes[axis], 1)) for axis in axes}
    if unknown := [axis for axis in axes if goes[axis] is None]:
        branch = copy.copy(node)
        branch.op, branch.args = Control.IF, (algebra.eq(x.sizes[unknown[0]], 1),)
        branch.blocks = (Block([], [node], list(node.outputs)),) * 2
        return [branch]
    sizes = tuple(size for axis, size in enumerate(x.sizes) if not goes.get(axis))
    reshape = Node(aten.reshape.default, (x, sizes), (Value(x.dtype, sizes),), node.origin)
    return _inlined(node, Block([], [reshape], list(reshape.outputs)))


def _inlined(node: Node, side: Block) -> list[Node]:
    """The nodes of one side, and for each result one that gives it as the `If` did."""
    nodes = list(side.nodes)
    if nodes and nodes[-1].outputs is node.outputs:  # the two sides of a `squeeze`
        return nodes
    for place, (result, output) in enumerate(zip(side.results, node.outputs)):
        read = copy.copy(node)  # a new node would claim the output, which belongs to the original graph
        read.op, read.args, read.outputs, read.blocks = Control.READ, (result,), (output,), ()
        read.binds = tuple((symbol, 0, what) for symbol, position, what in node.binds if position == place)
        nodes.append(read)
    return nodes


def _reach(node: Node, later: Sequence[Node], results: Sequence[Value]) -> int:
    """How many of the later nodes have to move into this `If`; 0 if none have to, or if that would not help."""
    unranked, count = _unranked_results(node), 0
    for place, each in enumerate(later if unranked else (), 1):
        if not unranked.isdisjoint(reads(each)):
            unranked.update(x for x in each.outputs if x.shape is None)
            count = place
    return count if unranked.isdisjoint(results) else 0


def _needed(nodes: Sequence[Node], results: Sequence[Value]) -> set[Value | Symbol]:
    """What these nodes and results read, and the symbols in the types of that and of what they make."""
    block = Block([], list(nodes), list(results))
    needed: set[Value | Symbol] = {*results, *(each for node in nodes for each in reads(node))}
    inner_params = (x for node in block.walk() for inner in node.blocks for x in inner.params)
    for x in (*needed, *inner_params, *(x for node in block.walk() for x in node.outputs)):
        if isinstance(x, Value):
            needed.update(*map(symbols, (x.rank, *(x.shape or ()))))
    return needed
