"""A loop over the chunks of a tensor that treats each row by itself, and so can treat them all at once."""

from __future__ import annotations

from typing import cast

from exporter.ir.graph import Block, Control, Node, Value, leaves, map_args
from exporter.passes.blocks import Emitter, is_pointwise
from exporter.passes.rewriter import name_of, resized
from shape_inference import Expr, Shape, Size, Symbol, algebra
from shape_inference.axes import wrap_axis


def unchunk(block: Block) -> Block:
    """cat([f(part) for part in x.chunk(n)]) -> f(x), unless that needs more memory than `x` and the result do."""
    producers = {output: node for node in block.nodes for output in node.outputs}
    nodes = []
    for node in block.nodes:
        if node.blocks:
            node = Node(node.op, node.args, node.outputs, node.origin, node.binds, tuple(map(unchunk, node.blocks)))
        loop = producers.get(node.operand(0)) if node.op is Control.JOIN and not node.args[2] else None
        if loop is not None and loop.op is Control.LOOP and _starts_empty(loop, producers):
            nodes += _at_once(loop, node) or [node]
        else:
            nodes.append(node)
    return Block(block.params, nodes, block.results, block.binds)


def _starts_empty(loop: Node, producers: dict[Value, Node]) -> bool:
    """Whether the loop runs all its rounds, and carries nothing but a list that starts empty."""
    match loop.args, loop.blocks[0].results[0].constant:
        case (_, True, (Value() as initial,)), going if going is not None and going.item() and initial in producers:
            return producers[initial].op is Control.LIST
    return False


def _at_once(loop: Node, join: Node) -> list[Node] | None:
    (body,) = loop.blocks
    match body.binds, body.nodes:
        case ((index, 0, "item"),), [cut, *steps, Node(op=Control.INSERT) as last]:
            pass
        case _:
            return None
    if name_of(cut.op) != "narrow" or last.outputs != (body.results[1],):
        return None
    x, result = cut.operand(0), last.operand(1)
    if last.args != (body.params[1], result, False) or x.shape is None or result.shape is None:
        return None
    axis = wrap_axis(cast(int, cut.args[1]), len(x.shape))
    if axis != wrap_axis(cast(int, join.args[1]), len(result.shape)):
        return None
    if not _tiles(x.shape[axis], cast(Size, loop.args[0]), index, *cast(Shape, cut.args[2:])):
        return None
    made, whole = Emitter(join.origin), {cut.outputs[0]: x}
    for step in steps:
        output = step.outputs[0] if len(step.outputs) == 1 else None
        if output is None or output.shape not in (cut.outputs[0].shape, result.shape) or step.binds:
            return None
        if not _is_by_row(step, axis, whole, index, body.params):
            return None
        whole[output] = Value(output.dtype, resized(output, axis, x.shape[axis]))
        args = map_args(step.args, lambda leaf: whole.get(leaf, leaf) if isinstance(leaf, Value) else leaf)
        made.nodes.append(Node(step.op, args, (whole[output],), step.origin))
    if result not in whole:
        return None
    made.define(join, 0, whole[result])
    return made.nodes


def _tiles(total: Size, rounds: Size, index: Symbol, start: Size, length: Size) -> bool:
    """Whether the pieces of all the rounds, one after the other, make up the axis."""
    each = algebra.substitute(start, {index: 1})
    if start != each * index or length not in (each, algebra.minimum(each, total - start)):
        return False

    def suffices(count: Size) -> bool:
        if count * each == total or (algebra.least(each) > 0 and count == algebra.ceildiv(total, each)):
            return True
        if not isinstance(count, Expr):
            return False
        if count.op == "where":
            return count.args[0] == algebra.eq(total, 0) and suffices(count.args[2])
        if count.op == "min":
            needed = algebra.ceildiv(total, algebra.maximum(each, 1))
            return all(part == needed or each == algebra.ceildiv(total, part) for part in count.args)
        return count.op == "max" and any(map(suffices, count.args))

    return rounds is not None and suffices(rounds)


def _is_by_row(step: Node, axis: int, rows: dict[Value, Value], index: Symbol, own: list[Value]) -> bool:
    """Whether each row of the result, along this axis, depends on the same row of the chunk alone."""
    operands = list(leaves(step.args))
    if any(leaf in own or (isinstance(leaf, Expr) and index in leaf.symbols) for leaf in operands):
        return False
    rank, tensors = len(step.outputs[0].sizes), [leaf for leaf in operands if isinstance(leaf, Value)]
    chunked, shared = [x for x in tensors if x in rows], [x for x in tensors if x not in rows]
    if not chunked or any(x.rank != rank for x in chunked) or any(x.shape is None for x in shared):
        return False
    if is_pointwise(step):
        return all(len(x.sizes) < rank - axis or x.sizes[axis - rank] == 1 for x in shared)
    if chunked != [step.args[0]]:
        return False
    match (name_of(step.op), *step.args[1:]):
        case ("batch_norm", _, _, _, _, False, *_):
            return axis != 1
        case ("linear", *_):
            return axis < rank - 1
        case ("layer_norm" | "rms_norm", tuple() as sizes, *_):
            return axis < rank - len(sizes)
        case ("softmax.int" | "log_softmax.int", int() as dim, *_):
            return axis != wrap_axis(dim, rank)
    return False
