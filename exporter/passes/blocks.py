"""What the passes over branches and loops share: making nodes, comparing blocks, and dropping what nobody reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

from exporter.ir.graph import Arg, Binding, Block, Control, Node, Origin, Value, leaves
from exporter.ir.liveness import prune, reads
from exporter.ir.operators import in_schema_order
from shape_inference import Expr, Shape, Symbol, symbols
from shape_inference.torch_private import OpOverload

_LARGEST_COMPARED = 4096
"""In elements. Larger constants are equal only if they are one object."""


class Emitter:
    """Gathers the nodes that replace one node, under its name and source line."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.nodes: list[Node] = []

    def emit(self, op: OpOverload, *args: Arg, shape: Shape, dtype: torch.dtype = torch.int64, **named: Arg) -> Value:
        output = Value(dtype, shape)
        self.nodes.append(Node(op, in_schema_order(op, args, named), (output,), self.origin))
        return output

    def flag(self, condition: Arg) -> Value:
        """The condition of a branch as a tensor with no axes."""
        if isinstance(condition, Value):
            return self.emit(torch.ops.aten.reshape.default, condition, (), shape=(), dtype=torch.bool)
        output = Value(torch.bool, ())
        op = torch.ops.aten.scalar_tensor.default
        self.nodes.append(Node(op, in_schema_order(op, (condition,), {"dtype": torch.bool}), (output,), self.origin))
        return output

    def define(self, node: Node, position: int, value: Value) -> None:
        """Makes `value` one of the outputs of `node`, with the symbols that are read from it."""
        output, binds = node.outputs[position], kept_bindings(node.binds, [position])
        is_same = not binds and value.type == output.type
        op = torch.ops.aten.alias.default if is_same else Control.READ
        self.nodes.append(Node(op, (value,), (output,), self.origin, binds))


def kept_bindings(binds: Iterable[Binding], kept: Sequence[int]) -> tuple[Binding, ...]:
    """The bindings once only the values at these positions are left."""
    return tuple((symbol, kept.index(position), what) for symbol, position, what in binds if position in kept)


def is_pointwise(node: Node) -> bool:
    if isinstance(node.op, Control) or node.binds or node.op.namespace != "aten":
        return False
    is_elementwise = torch.Tag.pointwise in node.op.tags or node.op is torch.ops.aten._to_copy.default
    return is_elementwise and torch.Tag.nondeterministic_seeded not in node.op.tags


def are_equivalent(a: Block, b: Block) -> bool:
    """Whether two sides of a branch, with no control flow of their own, are the same computation."""
    twins: dict[Value | Expr, Value | Expr] = {}

    def same(x: Arg, y: Arg) -> bool:
        if type(x) is tuple and type(y) is tuple:
            return len(x) == len(y) and all(map(same, x, y))
        if isinstance(x, Value) and isinstance(y, Value):
            return twins.get(x, x) is y or _are_equal_constants(x, y)
        return type(x) is type(y) and x == y

    for first, second in zip(a.nodes, b.nodes):
        if first.op is not second.op or first.blocks or first.binds or second.binds:
            return False
        if not same(first.args, second.args):
            return False
        twins.update(zip(first.outputs, second.outputs))
    return len(a.nodes) == len(b.nodes) and same(tuple(a.results), tuple(b.results))


def _are_equal_constants(a: Value, b: Value) -> bool:
    if a.constant is None or b.constant is None or a.type != b.type:
        return False
    return a.constant is b.constant or (a.constant.numel() <= _LARGEST_COMPARED and a.constant.equal(b.constant))


def drop_unread_results(block: Block) -> Block:
    """The block without the results of branches, and the carried values of loops, that nothing reads."""
    while True:
        narrower = prune(_narrowed(block, _read_in(block)))
        if _count_results(narrower) == _count_results(block):
            return narrower
        block = narrower


def _count_results(block: Block) -> int:
    return sum(len(node.outputs) for node in block.walk() if node.blocks)


def _read_in(block: Block) -> set[Value | Symbol]:
    """With the symbols in the types of what is read, since a symbolic function may use those."""
    read: set[Value | Symbol] = {*block.results, *(each for node in block.nodes for each in reads(node))}
    values = [each for each in read if isinstance(each, Value)]
    return read.union(*(symbols(size) for value in values for size in value.shape or (value.rank,)))


def _narrowed(block: Block, read: set[Value | Symbol]) -> Block:
    nodes = []
    for node in block.nodes:
        if node.blocks:
            blocks = tuple(_narrowed(inner, read) for inner in node.blocks)
            kept = [i for i in range(len(node.outputs)) if _is_read(node.outputs, node.binds, i, read)]
            args = node.args
            if node.op is Control.LOOP:
                kept = _carried(blocks[0], kept)
                args = (*args[:2], tuple(x for i, x in enumerate(leaves(args[2:])) if i in kept))
                blocks = (_carrying(blocks[0], kept),)
            else:
                blocks = tuple(Block([], side.nodes, [side.results[i] for i in kept]) for side in blocks)
            outputs = tuple(node.outputs[i] for i in kept)
            node = Node(node.op, args, outputs, node.origin, kept_bindings(node.binds, kept), blocks)
        nodes.append(node)
    return Block(block.params, nodes, block.results, block.binds)


def _is_read(values: Sequence[Value], binds: Iterable[Binding], position: int, read: set[Value | Symbol]) -> bool:
    return values[position] in read or any(symbol in read for symbol, _, _ in kept_bindings(binds, [position]))


def _carried(body: Block, wanted: list[int]) -> list[int]:
    """These carried values, and all others that they, the condition or a check depend on."""
    while True:
        results = [body.results[0], *(body.results[1 + i] for i in wanted)]
        kept_params = [body.params[1 + i] for i in wanted]
        read = _read_in(prune(Block(body.params, body.nodes, [*results, *kept_params], body.binds)))
        needed = [i - 1 for i in range(1, len(body.params)) if _is_read(body.params, body.binds, i, read)]
        if needed == wanted:
            return wanted
        wanted = needed


def _carrying(body: Block, kept: list[int]) -> Block:
    places = [0, *(1 + i for i in kept)]
    params, results = ([values[i] for i in places] for values in (body.params, body.results))
    return Block(params, body.nodes, results, kept_bindings(body.binds, places))
