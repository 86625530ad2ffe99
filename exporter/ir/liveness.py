"""What each node reads, and the removal of nodes whose results nobody reads."""

from __future__ import annotations

from collections.abc import Iterator

from exporter.ir.graph import Block, Control, Node, Value, leaves
from shape_inference import Expr, Symbol


def reads(node: Node) -> Iterator[Value | Symbol]:
    """The values and symbols that a node uses, inside its blocks too."""
    for leaf in leaves(node.args):
        if isinstance(leaf, Expr):
            yield from leaf.symbols
        else:
            yield leaf
    for block in node.blocks:
        yield from block.results
        for inner in block.nodes:
            yield from reads(inner)


def last_uses(block: Block) -> dict[Node, list[Value]]:
    """For each node, the values of this block that are not needed after it."""
    last = {output: node for node in block.nodes for output in node.outputs}
    for node in block.nodes:
        last.update((value, node) for value in reads(node) if isinstance(value, Value) and value in last)
    finished: dict[Node, list[Value]] = {}
    for value, node in last.items():
        if value not in block.results:
            finished.setdefault(node, []).append(value)
    return finished


def has_check(node: Node) -> bool:
    return node.op is Control.CHECK or any(has_check(inner) for block in node.blocks for inner in block.nodes)


def prune(block: Block) -> Block:
    """The block without the nodes that neither its results nor its checks depend on."""
    return _pruned(block, set())


def _need(value: Value, needed: set[Value | Symbol]) -> None:
    """A symbolic function may read the sizes of what it takes and gives, so their symbols are needed with them."""
    if value not in needed:
        needed.add(value)
        for size in value.shape or (value.rank,):
            if isinstance(size, Expr):
                needed |= size.symbols


def _pruned(block: Block, needed: set[Value | Symbol]) -> Block:
    for result in block.results:
        _need(result, needed)
    kept = []
    for node in reversed(block.nodes):
        if (
            needed.isdisjoint(node.outputs)
            and not any(bind[0] in needed for bind in node.binds)
            and not has_check(node)
        ):
            continue
        for leaf in (*leaves(node.args), *node.outputs):
            if isinstance(leaf, Value):
                _need(leaf, needed)
            else:
                needed |= leaf.symbols
        if node.blocks:
            blocks = tuple(_pruned(inner, needed) for inner in node.blocks)
            node = Node(node.op, node.args, node.outputs, node.origin, node.binds, blocks)
        kept.append(node)
    return Block(block.params, kept[::-1], block.results, block.binds)


def without_repeats(block: Block, outer: frozenset[Node] = frozenset()) -> Block:
    """The block without those inner nodes that a block around them has already run."""
    kept: list[Node] = []
    seen = set(outer)
    for node in block.nodes:
        if node not in seen:
            blocks = tuple(without_repeats(inner, frozenset(seen)) for inner in node.blocks)
            seen.add(node)
            kept.append(Node(node.op, node.args, node.outputs, node.origin, node.binds, blocks) if blocks else node)
    return Block(block.params, kept, block.results, block.binds)
