"""Checks for a consumer that holds int64 in 32 bits, and divides integers as float32.

Each step that can make an integer larger is done again in floats, where a result that is out of range shows.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import torch

from exporter.ir.graph import Arg, Block, Control, Graph, Node, Origin, Value, leaves
from exporter.ir.operators import in_schema_order, signature
from exporter.passes.rewriter import name_of
from shape_inference import Expr, Number, Symbol, Truth, algebra
from shape_inference.expr import ROUNDINGS
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten

HELD_BITS, DIVIDED_BITS = 31, 24
_GROWING = frozenset(
    "add sub rsub mul pow square sum prod cumsum cumprod matmul mm bmm mv dot addmm baddbmm addmv linear einsum "  # noqa: SIM905
    "index_put put scatter scatter_add scatter_reduce index_add".split()
)
_SHIFTING = frozenset({"bitwise_left_shift", "__lshift__"})
_DIVIDING = frozenset({"div", "floor_divide", "remainder", "fmod", "bitwise_right_shift", "__rshift__"})
_CASTING = frozenset({"_to_copy", "copy"})
_POSITIONS = frozenset({"dim", "index", "indices", "path"})
"""Arguments that are integers whatever the dtype of the operands."""


def with_range_checks(graph: Graph) -> Graph:
    """The graph with a check on each integer that may not fit, from its inputs to its outputs."""
    block = graph.block
    checks = _Checks({size for node in block.walk() for output in node.outputs for size in output.shape or ()})
    for param in block.params:
        if param.dtype == torch.int64 and not _only_looks_up(param, block):
            checks.require_within(param, HELD_BITS, f"`{param.name}`")
    checks.copy(block)
    for result in block.results:
        if result.dtype == torch.int64 and not result.is_list:
            checks.require_within(result, HELD_BITS, "an output")
    return dataclasses.replace(graph, block=dataclasses.replace(block, nodes=checks.nodes))


def _only_looks_up(param: Value, block: Block) -> bool:
    """PyTorch refuses an index that large."""
    readers = (node for node in block.walk() if any(leaf is param for leaf in leaves(node.args)))
    return all(name_of(node.op) == "embedding" for node in readers)


class _Checks:
    """Builds one block. The `lengths` of axes fit, since they are held, and `checked` is what came before it."""

    def __init__(self, lengths: Container[object], checked: Iterable[tuple[Value | Expr, int]] = ()) -> None:
        self._lengths = lengths
        self.nodes: list[Node] = []
        self._origin = Origin()
        self._checked = set(checked)

    def copy(self, block: Block) -> Block:
        for node in block.nodes:
            self._origin = node.origin
            for number in leaves(node.args):
                if isinstance(number, Expr):
                    self._check_number(number)
            gives_integers = node.outputs and node.outputs[0].dtype in (torch.int32, torch.int64)
            if gives_integers and not isinstance(op := node.op, Control):
                node = self._with_finite_operand(node)
                self._check_operator(node, op)
            blocks = tuple(_Checks(self._lengths, self._checked).copy(inner) for inner in node.blocks)
            self.nodes.append(Node(node.op, node.args, node.outputs, node.origin, node.binds, blocks))
        return dataclasses.replace(block, nodes=self.nodes)

    def _with_finite_operand(self, node: Node) -> Node:
        """A cast of infinity or NaN is undefined, and models discard it. It stays very negative, but in range."""
        if name_of(node.op) != "_to_copy" or not (x := node.operand(0)).dtype.is_floating_point:
            return node
        x = x if x.dtype == torch.float64 else self._as_floats(x)
        is_finite = self._emit(aten.isfinite.default, x, like=x, dtype=torch.bool)
        finite = self._emit(aten.where.ScalarOther, is_finite, x, -(2.0 ** (HELD_BITS - 1)), like=x, dtype=x.dtype)
        return Node(node.op, (finite, *node.args[1:]), node.outputs, node.origin, node.binds)

    def _check_operator(self, node: Node, op: OpOverload) -> None:
        name, result = op.overloadpacket.__name__, node.outputs[0]
        operands = [leaf for leaf in leaves(node.args) if isinstance(leaf, Value) and leaf.dtype != torch.bool]
        what = f"`{name}` at {node.origin}"
        if name in _DIVIDING:
            self.require_within(self._as_floats(node.args[0], is_tensor=True), DIVIDED_BITS, what)
        elif result.dtype != torch.int64 or not operands:
            return
        elif name in _CASTING and operands[-1].dtype.is_floating_point:
            self.require_within(operands[-1], HELD_BITS, what)
        elif name in _SHIFTING:
            x, count = (self._as_floats(arg, is_tensor=True) for arg in node.args)
            factor = self._emit(aten.pow.Scalar, 2.0, count, like=count)
            self.require_within(self._emit(aten.mul.Tensor, x, factor, like=result), HELD_BITS, what)
        elif name in _GROWING:
            named = zip(signature(op).names, node.args)
            args = (arg if key in _POSITIONS else self._as_floats(arg) for key, arg in named)
            self.require_within(self._emit(op, *args, like=result), HELD_BITS, what)

    def _as_floats(self, arg: Arg, is_tensor: bool = False) -> Any:
        if isinstance(arg, Value):
            return (
                arg if arg.dtype == torch.float32 else self._emit(aten._to_copy.default, arg, torch.float32, like=arg)
            )
        if is_tensor:
            return self._emit(aten.full.default, (), arg, torch.float32, like=_SCALAR)
        if type(arg) is tuple:
            return tuple(map(self._as_floats, arg))
        return torch.float32 if isinstance(arg, torch.dtype) else arg

    def require_within(self, x: Value, bits: int, what: str) -> None:
        if (x, bits) in self._checked:
            return
        self._checked.add((x, bits))
        size = self._emit(aten.abs.default, self._as_floats(x), like=x)
        too_large = self._emit(aten.ge.Scalar, size, 2.0**bits, like=x, dtype=torch.bool)
        found = self._emit(aten.any.default, too_large, like=_SCALAR, dtype=torch.bool)
        is_found = Symbol.unbounded("too_large", bool)
        self.nodes.append(
            Node(Control.READ, (found,), (Value(torch.bool, ()),), self._origin, ((is_found, 0, "item"),))
        )
        self._require(algebra.negate(is_found), bits, what)

    def _check_number(self, x: Expr) -> None:
        """The same for the arithmetic of Python's integers, sizes among them."""
        if (x, HELD_BITS) in self._checked:
            return
        self._checked.add((x, HELD_BITS))
        for arg in x.args:
            if isinstance(arg, Expr):
                self._check_number(arg)
        if x.kind is int and (x.op not in _IN_FLOATS or x not in self._lengths):
            for number, bits in _at_risk(x):
                self._require(algebra.all_of(number < 2.0**bits, number > -(2.0**bits)), bits, f"{x} at {self._origin}")

    def _require(self, condition: Truth, bits: int, what: str) -> None:
        if condition is not True:
            message = f"{what} has integers of 2^{bits} or more, which this runtime does not compute exactly"
            self.nodes.append(Node(Control.CHECK, (condition, message), (), self._origin))

    def _emit(self, op: OpOverload, *args: Arg, like: Value, dtype: torch.dtype = torch.float32) -> Value:
        output = Value(dtype, like.shape, rank=like.rank)
        self.nodes.append(Node(op, in_schema_order(op, args), (output,), self._origin))
        return output


_SCALAR = Value(torch.float32, ())
_IN_FLOATS: dict[str, Callable[[Number, Number], Number]] = {
    "add": algebra.add,
    "mul": algebra.mul,
    "pow": algebra.power,
}


def _at_risk(x: Expr) -> Iterator[tuple[Number, int]]:
    """A float that stands for the last step of `x`, and the bits that it has to fit."""
    if x.op in ("floordiv", "mod"):
        yield algebra.to_float(x.args[0]), DIVIDED_BITS
    elif x.op in _IN_FLOATS:
        yield functools.reduce(_IN_FLOATS[x.op], map(algebra.to_float, x.args)), HELD_BITS
    elif x.op in ROUNDINGS:
        yield x.args[0], HELD_BITS
