"""A branch whose sides only select elements of one tensor, such as a pad with a fallback for small sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

from exporter.ir.graph import Block, Node, Value, leaves
from exporter.passes.blocks import Emitter, is_pointwise
from exporter.passes.rewriter import aten, name_of, resized
from shape_inference import Expr, Size, Truth, algebra
from shape_inference.axes import wrap_axis

Positions = Callable[[Emitter], Value]
"""Emits the vector of the positions that are taken along an axis."""


class _Selection(NamedTuple):
    source: Value
    along: dict[int, Positions]
    preparation: list[Node]
    """The nodes that compute positions."""


def merged_selection(node: Node) -> list[Node] | None:
    """if c: x[i] else: x[j] -> x[where(c, i, j)]"""
    condition = node.args[0]
    if len(node.outputs) != 1 or node.binds or not isinstance(condition, Expr):
        return None
    first, second = map(_selection, node.blocks, (condition, algebra.negate(condition)))
    shape = node.blocks[0].results[0].shape
    if first is None or second is None or shape is None or shape != node.blocks[1].results[0].shape:
        return None
    if first.source is not second.source or first.along.keys() != second.along.keys() or not first.along:
        return None
    made, x = Emitter(node.origin), first.source
    flag = made.flag(condition)
    for axis in sorted(first.along, reverse=True):
        options = first.along[axis](made), second.along[axis](made)
        positions = made.emit(aten.where.self, flag, *options, shape=(shape[axis],))
        x = made.emit(aten.index_select.default, x, axis, positions, shape=resized(x, axis, shape[axis]), dtype=x.dtype)
    made.define(node, 0, x)
    return first.preparation + second.preparation + made.nodes


def _selection(side: Block, is_taken: Truth) -> _Selection | None:
    x, along, preparation = side.results[0], dict[int, Positions](), list[Node]()
    for node in reversed(side.nodes):
        if x in node.outputs:
            steps = _steps(node)
            if steps is None or steps.keys() & along.keys():
                return None
            x, along = node.operand(0), along | steps
        elif (harmless := _harmless(node, is_taken)) is not None:
            preparation.insert(0, harmless)
        else:
            return None
    return _Selection(x, along, preparation)


def _steps(node: Node) -> dict[int, Positions] | None:
    if node.binds or any(isinstance(leaf, Value) and leaf.shape is None for leaf in leaves(node.args)):
        return None
    match (name_of(node.op), *node.args):
        case ("index_select", Value() as x, int() as axis, Value(rank=1) as index) if x.sizes:
            return {wrap_axis(axis, len(x.sizes)): lambda _: index} if index.dtype.itemsize == 8 else None
        case ("pad", Value() as x, tuple() as amounts, "reflect", _) if all(type(n) is int and n >= 0 for n in amounts):
            sizes = cast(tuple[int, ...], amounts)
            pairs = {len(x.sizes) - 1 - i: pair for i, pair in enumerate(zip(sizes[::2], sizes[1::2]))}
            return {axis: _reflected(x.sizes[axis], *pair) for axis, pair in pairs.items() if any(pair)}
    return None


def _reflected(size: Size, before: int, after: int) -> Positions:
    def positions(made: Emitter) -> Value:
        shape = (size + before + after,)
        x = made.emit(aten.arange.start_step, -before, size + after, 1, shape=shape)
        for _ in ("start", "end"):
            x = made.emit(aten.rsub.Scalar, made.emit(aten.abs.default, x, shape=shape), size - 1, shape=shape)
        return x

    return positions


def _harmless(node: Node, is_taken: Truth) -> Node | None:
    """A node on a vector of positions, changed so that it cannot fail where its side is not taken."""
    shapes = {x.shape for x in (*leaves(node.args), *node.outputs) if isinstance(x, Value)}
    if len(shapes) != 1 or node.binds or node.outputs[0].rank != 1:
        return None
    match (name_of(node.op), *node.args):
        case ("arange.start_step", int() | Expr() as start, int() | Expr() as end, 1, *_):
            return node if algebra.least(end - start) >= 0 else None
        case ("remainder", x, int() | Expr() as divisor):
            return Node(node.op, (x, algebra.where(is_taken, divisor, 1)), node.outputs, node.origin)
        case ("add" | "sub" | "rsub" | "mul" | "neg" | "abs" | "minimum" | "maximum" | "clamp", *_):
            return node if is_pointwise(node) else None
    return None
