"""Branches that a plain graph does not need. Many consumers cannot load an `If`, and none optimises across one."""

from __future__ import annotations

from typing import cast

from exporter.ir.graph import Block, Control, Node, Value, leaves
from exporter.passes.blocks import Emitter, are_equivalent, is_pointwise
from exporter.passes.rewriter import aten, name_of
from exporter.passes.selections import merged_selection
from shape_inference import Expr, Symbol, Truth, algebra
from shape_inference.facts import Facts

_MOST_SPECULATED = 4
"""The nodes of both sides together that are computed, needed or not, to save an `If`."""
_DIVISIONS = ("div.Tensor_mode", "div.Scalar_mode", "floor_divide", "remainder", "remainder.Scalar_Tensor", "fmod")


def simplify_branches(block: Block) -> Block:
    """The block without the branches and checks that earlier ones settle, and with cheap branches as `where`."""
    joined = _simplified(block, Facts(), speculate=False)  # first, or an inner branch would vanish into its side
    return _simplified(joined, Facts(), speculate=True)


def _simplified(block: Block, facts: Facts, speculate: bool) -> Block:
    nodes, waiting = [], block.nodes[::-1]
    while waiting:
        node = waiting.pop()
        if node.op is Control.CHECK and isinstance(condition := node.args[0], Expr):
            if facts.settle(condition):
                continue
            facts = facts.given(condition)
        elif node.blocks:
            node = _with_simpler_blocks(node, facts, speculate)
            if node.op is Control.IF and (replacement := _replacement(node, facts, speculate)) is not None:
                waiting += replacement[::-1]
                continue
        nodes.append(node)
    return Block(block.params, nodes, block.results, block.binds)


def _with_simpler_blocks(node: Node, facts: Facts, speculate: bool) -> Node:
    known = [facts] * len(node.blocks)
    if node.op is Control.IF and isinstance(condition := node.args[0], Expr):
        known = [facts.given(condition, truth) for truth in (True, False)]
    blocks = tuple(_simplified(block, each, speculate) for block, each in zip(node.blocks, known))
    return Node(node.op, node.args, node.outputs, node.origin, node.binds, blocks)


def _replacement(node: Node, facts: Facts, speculate: bool) -> list[Node] | None:
    """Nodes that do the same with less branching, and that may be simplified further."""
    if any(output.is_list for output in node.outputs):
        return None
    condition, (then, otherwise) = node.args[0], node.blocks
    taken = facts.settle(condition) if isinstance(condition, Expr | bool) else None
    if taken is not None or are_equivalent(then, otherwise):
        return _inlined(node, otherwise if taken is False else then)
    if speculate:
        return _as_where(node) or merged_selection(node)
    return _with_checks_in_front(node, facts) or _without_shared_results(node) or _with_joint_condition(node)


def _inlined(node: Node, side: Block) -> list[Node]:
    made = Emitter(node.origin)
    for position, result in enumerate(side.results):
        made.define(node, position, result)
    return side.nodes + made.nodes


def _with_checks_in_front(node: Node, facts: Facts) -> list[Node] | None:
    """if c: check(d); ... -> check(not c or d); if c: ..."""
    condition = node.args[0]
    if not isinstance(condition, Expr):
        return None
    for place, (side, is_taken) in enumerate(zip(node.blocks, (condition, algebra.negate(condition)))):
        first = side.nodes[0] if side.nodes else None
        if first is not None and first.op is Control.CHECK and isinstance(first.args[0], Expr):
            needed: Truth = first.args[0]
            if not _is_total(needed):
                continue
            if not facts.given(needed, False).settle(is_taken):
                needed = algebra.any_of(algebra.negate(is_taken), needed)
            blocks = list(node.blocks)
            blocks[place] = Block([], side.nodes[1:], side.results)
            check = Node(Control.CHECK, (needed, first.args[1]), (), first.origin)
            return [check, Node(node.op, node.args, node.outputs, node.origin, node.binds, tuple(blocks))]
    return None


def _without_shared_results(node: Node) -> list[Node] | None:
    """A value from outside that both sides give back need not pass through the branch."""
    then, otherwise = node.blocks
    kept = [i for i, (a, b) in enumerate(zip(then.results, otherwise.results)) if a is not b]
    if len(kept) == len(node.outputs) or node.binds:
        return None
    made = Emitter(node.origin)
    for position in sorted(set(range(len(node.outputs))).difference(kept)):
        made.define(node, position, then.results[position])
    blocks = tuple(Block([], side.nodes, [side.results[i] for i in kept]) for side in node.blocks)
    outputs = tuple(node.outputs[i] for i in kept)
    return [Node(node.op, node.args, outputs, node.origin, (), blocks), *made.nodes]


def _with_joint_condition(node: Node) -> list[Node] | None:
    """if a: (if b: x else: y) else: y -> if a and b: x else: y, which is how Python runs `and` and `or`."""
    for outer, (side, other) in zip((True, False), (node.blocks, node.blocks[::-1])):
        if len(side.nodes) != 1 or (inner := side.nodes[0]).op is not Control.IF or list(inner.outputs) != side.results:
            continue
        a, b = node.args[0], inner.args[0]
        if not isinstance(a, Expr) or not isinstance(b, Expr) or not _is_total(b):
            continue
        for truth, (own, shared) in zip((True, False), (inner.blocks, inner.blocks[::-1])):
            if are_equivalent(shared, other):
                joint = algebra.all_of(_asserted(a, outer), _asserted(b, truth))
                return [Node(Control.IF, (joint,), node.outputs, node.origin, node.binds, (own, other))]
    return None


def _asserted(condition: Expr, truth: bool) -> Truth:
    return condition if truth else algebra.negate(condition)


def _is_total(x: object) -> bool:
    """Whether an expression has a value at every size, and not only where some condition guards it."""
    if not isinstance(x, Expr) or isinstance(x, Symbol):
        return True
    if x.op in ("floordiv", "mod", "truediv") and algebra.least(x.args[1]) <= 0:
        return False
    return (x.kind is not float or x.op in ("float", "add", "mul", "truediv")) and all(map(_is_total, x.args))


def _as_where(node: Node) -> list[Node] | None:
    """Both sides are computed, and `where` picks."""
    then, otherwise = node.blocks
    speculated = then.nodes + otherwise.nodes
    if len(speculated) > _MOST_SPECULATED or node.binds or not all(map(_cannot_fail, speculated)):
        return None
    pairs = list(zip(then.results, otherwise.results))
    if any(a.shape is None or a.shape != b.shape or a.dtype.is_complex for a, b in pairs):
        return None
    made = Emitter(node.origin)
    flag = made.flag(node.args[0])
    for position, (a, b) in enumerate(pairs):
        made.define(node, position, made.emit(aten.where.self, flag, a, b, shape=a.sizes, dtype=a.dtype))
    return speculated + made.nodes


def _cannot_fail(node: Node) -> bool:
    """Whether the node is elementwise and runs on the side that is not taken too, where its guard does not hold."""
    if not all(map(_is_total, leaves(node.args))):
        return False
    if node.op in (aten.full.default, aten.scalar_tensor.default):
        sizes = cast(tuple[int, ...], node.args[0]) if node.op is aten.full.default else ()
        return all(algebra.least(size) >= 0 for size in sizes)
    if not is_pointwise(node) or (shape := node.outputs[0].shape) is None:
        return False
    if not node.outputs[0].dtype.is_floating_point and name_of(node.op) in _DIVISIONS:
        return False
    shapes = [leaf.shape for leaf in leaves(node.args) if isinstance(leaf, Value)]
    return all(own is not None and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1])) for own in shapes)
