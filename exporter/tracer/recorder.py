"""The nodes recorded along the current path, and the numbers that their symbols have on it."""

from __future__ import annotations

import collections
import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from types import FrameType
from typing import Any

import torch

from exporter.ir.graph import Binding, Block, Control, Node, Origin, Value, leaves, map_args
from exporter.ir.interpret import read
from exporter.python import frames
from shape_inference import AtMost, Expr, Facts, RankNeeded, Symbol, Unranked, algebra, bounds, symbols
from shape_inference.expr import remember
from shape_inference.registry import Rule
from shape_inference.types import TensorShape

SMALL_CONSTANT = 256
"""Results of up to this many elements that depend on no input are constants rather than nodes."""
DEEPEST_SIZE = 10
"""A size that is a deeper expression is read from its tensor instead."""
_MOST_GROWTH = 64


class ShapeRuleWarning(UserWarning):
    """A shape rule disagreed with PyTorch. The size is read at run time instead, so the file is still right."""


class Recorder:
    """Nodes are interned by op and arguments, so that replays and the sides of a branch share what is the same.

    `numbers` gives the symbols their values. They are the example's while the path is `genuine`; to follow a branch
    that the example does not take they are changed, and tensors are cropped or tiled to fit.
    """

    def __init__(self, numbers: dict[Any, Any], module_paths: dict[int, str], root_frame: FrameType) -> None:
        self.nodes: list[Node] = []
        self.visible: set[Node] = set()
        self.facts = Facts()
        self.numbers = numbers
        self.genuine = True
        self.draws = 0
        """Random ops so far; the nth of a replay is the nth of the first run, and no two are merged."""
        self.root_frame = root_frame
        self.inputs: set[Symbol] = set(numbers)
        """The symbols that no node defines: those of the graph's inputs and of the loops being traced."""
        self.definers: dict[Symbol, Node] = {}
        self.fixed: set[Value] = set()
        """The outputs of nodes that depend on no input."""
        self._module_paths = module_paths
        self._interned: dict[Hashable, Any] = {}
        self._constants: dict[Hashable, Value] = {}
        self._names = collections.Counter(symbol.name for symbol in numbers)

    def origin(self) -> Origin:
        return frames.origin(self.root_frame, self._module_paths)

    def number(self, x: Any) -> Any:
        return remember(x, self.numbers)

    def name(self, stem: str) -> str:
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else self.name(f"{stem}{self._names[stem] - 1}")

    def constant(self, real: torch.Tensor, key: Hashable = None) -> Value:
        """The same value for equal small tensors, and for large ones with the same `key`."""
        if real.numel() <= SMALL_CONSTANT:
            key = (real.dtype, real.shape, real.device, repr(real.tolist()))
        if key is None:
            return Value.of(real)
        if key not in self._constants:
            self._constants[key] = Value.of(real)
        return self._constants[key]

    def is_fixed(self, value: Value) -> bool:
        return value.constant is not None or value in self.fixed

    def knows(self, x: Any) -> bool:
        """Whether every symbol in `x` is defined on this path."""
        return all(self.definers[s] in self.visible if s in self.definers else s in self.inputs for s in symbols(x))

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """The same object in every replay."""
        if key not in self._interned:
            self._interned[key] = make()
        return self._interned[key]

    def find(self, key: Hashable, make: Callable[[], Node]) -> Node:
        node = self._interned.get(key)
        if node is None:
            node = self._interned[key] = make()
            self.definers.update((bind[0], node) for bind in node.binds)
        return node

    def add(self, node: Node, reals: Sequence[Any] = ()) -> Node:
        if node not in self.visible:
            self.visible.add(node)
            self.nodes.append(node)
            if node.binds:
                self.bind(node.binds, reals)
        return node

    def bind(self, binds: tuple[Binding, ...], reals: Sequence[Any]) -> None:
        self.set_numbers({symbol: read(reals[position], what) for symbol, position, what in binds})

    def set_numbers(self, found: dict[Symbol, Any]) -> None:
        if any(self.numbers.get(symbol, number) != number for symbol, number in found.items()):
            self.change_numbers(found)
        else:
            self.numbers.update(found)

    def change_numbers(self, change: dict[Symbol, Any]) -> None:
        """A new dict, since others hold the old one, and without the results that were remembered in it."""
        self.numbers = {key: number for key, number in self.numbers.items() if isinstance(key, Symbol)} | change

    def cut(self, length: int) -> list[Node]:
        """Take back the nodes after the first `length`."""
        self.nodes, rest = self.nodes[:length], self.nodes[length:]
        self.visible.difference_update(rest)
        return rest

    def extend(self, nodes: list[Node]) -> None:
        self.nodes += nodes
        self.visible.update(nodes)

    def assume(self, condition: Any, truth: bool, resize: bool = True) -> dict[Symbol, Any] | None:
        """Go on as if the condition came out this way. Returns the numbers that were changed to make it so."""
        change = None
        if bool(self.number(condition)) != truth:
            self.genuine = False
            change = self.facts.witness(condition if truth else algebra.negate(condition), self.numbers)
            sizes = [(new, self.numbers[s]) for s, new in (change or {}).items() if s.kind is int and s.lower >= 0]
            if change and resize and math.prod(max(new, 1) / max(old, 4) for new, old in sizes) <= _MOST_GROWTH:
                self.change_numbers(change)
        self.facts = self.facts.given(condition, truth)
        return change

    def fitted(self, value: Value, real: Any) -> Any:
        """`real` at the sizes that `value` has on this path."""
        if self.genuine or value.constant is not None or value.is_list:
            return real
        rank = self.number(value.rank)
        while real.dim() != rank:
            real = real[None] if real.dim() < rank else real[0] if len(real) else real.new_zeros(real.shape[1:])
        sizes = real.shape if value.shape is None else tuple(map(self.number, value.shape))
        if sizes != real.shape and not real.numel():
            return real.new_zeros(sizes)
        for axis, size in enumerate(sizes):
            if size != real.shape[axis]:
                real = real.index_select(axis, torch.arange(size, device=real.device) % real.shape[axis])
        return real

    def read_symbol(self, value: Value, real: torch.Tensor, what: int | str) -> Symbol:
        """A symbol for the only element of a tensor, or for a size of one of unknown rank."""

        def make() -> Node:
            kind = bool if value.dtype == torch.bool else float if value.dtype.is_floating_point else int
            symbol = Symbol.unbounded(self.name(_stem(value)), kind) if what == "item" else Symbol(self.name("size"))
            output = Value(value.dtype, value.shape, rank=value.rank)
            return Node(Control.READ, (value,), (output,), self.origin(), ((symbol, 0, what),))  # type: ignore[arg-type]

        return self.add(self.find((Control.READ, value, what), make), [real]).binds[0][0]

    def ranked(self, value: Value, real: torch.Tensor, rank: int) -> Value:
        """`value`, on a path where its rank is known."""

        def make() -> Node:
            return self.typed(Control.READ, (value,), [(value.dtype, (None,) * rank)])

        return self.add(self.find((Control.READ, value, "rank", rank), make), [real]).outputs[0]

    def typed(
        self, op: Any, args: tuple[Any, ...], types: Sequence[tuple[torch.dtype, Any]], blocks: tuple[Block, ...] = ()
    ) -> Node:
        outputs, binds = self.values(types)
        return Node(op, args, tuple(outputs), self.origin(), binds, blocks)

    def values(self, types: Sequence[tuple[torch.dtype, Any]]) -> tuple[list[Value], tuple[Binding, ...]]:
        """Values of these dtypes and shapes, with a new symbol for each size or rank that is not given."""
        values: list[Value] = []
        binds: list[Binding] = []
        shared: dict[AtMost, Symbol] = {}

        def settled(size: Any, what: Any) -> Any:
            if type(size) is int:
                return size
            if isinstance(size, Expr) and size.depth <= DEEPEST_SIZE:
                return size if size.lower >= 0 else algebra.maximum(size, 0)
            if isinstance(size, AtMost):
                if size.limit == size.lower:
                    return size.lower
                if size in shared:
                    return shared[size]
                symbol = shared[size] = Symbol(self.name("z"), size.lower, limit=size.limit)
            else:
                lower, upper = (0, math.inf) if size is None else size if type(size) is tuple else bounds(size)
                symbol = Symbol(self.name("rank" if what == "rank" else "size"), max(lower, 0), upper)
            binds.append((symbol, len(values), what))
            return symbol

        for dtype, shape in types:
            if isinstance(shape, Value):  # a list, whose sizes have no symbols
                values.append(Value(dtype, shape.shape, is_list=True))
            elif isinstance(shape, Unranked) and type(shape.rank) is not int:
                values.append(Value(dtype, None, rank=settled(shape.rank, "rank")))
            else:
                sizes = (None,) * shape.rank if isinstance(shape, Unranked) else shape
                values.append(Value(dtype, tuple(settled(size, axis) for axis, size in enumerate(sizes))))
        return values, tuple(binds)

    def inferred(self, op: Any, rule: Rule | None, args: tuple[Any, ...], reals: list[torch.Tensor]) -> Node:
        """A node whose types come from its shape rule, held against what PyTorch really gave."""
        shapes = None
        if rule is not None:
            try:
                shapes = rule.function(*map_args(args[: rule.arity], _as_shape))
            except RankNeeded:
                shapes = [Unranked()] * len(reals)
        if shapes is None:
            shapes = _without_rule(op, args, reals)
        shapes = shapes if isinstance(shapes, list) else [shapes]
        if len(shapes) != len(reals) or not all(map(self._agrees, shapes, reals)):
            found = [tuple(real.shape) for real in reals]
            warnings.warn(f"the shape rule of {op} gives {shapes}, but PyTorch {found}", ShapeRuleWarning, 2)
            shapes = [(None,) * real.dim() for real in reals]
        return self.typed(op, args, [(real.dtype, shape) for real, shape in zip(reals, shapes)])

    def _agrees(self, shape: Any, real: torch.Tensor) -> bool:
        if isinstance(shape, Unranked):
            return shape.rank is None or self.number(shape.rank) == real.dim()
        return len(shape) == real.dim() and all(
            size is None
            or (size.lower <= got <= self.number(size.limit) if type(size) is AtMost else self.number(size) == got)
            for size, got in zip(shape, real.shape)
        )


def type_key(shape: Any) -> Hashable:
    """A type may hold only under the facts of one path, so a node with another is another node."""
    return ("list", shape.shape) if isinstance(shape, Value) else shape


def _stem(value: Value) -> str:
    """What to call the only element of a tensor, so that a condition on it can be read."""
    op = getattr(value.node and value.node.op, "overloadpacket", None)
    return f"{value.name or (op.__name__.strip('_') if op else 'item')}_value"


def _as_shape(leaf: Value | Expr) -> Any:
    return leaf if isinstance(leaf, Expr) else Unranked(leaf.rank) if leaf.shape is None else TensorShape(leaf.shape)


def _without_rule(op: Any, args: tuple[Any, ...], reals: list[torch.Tensor]) -> list[Any]:
    inputs = list(leaves(args))
    if any(isinstance(leaf, Value) and leaf.shape is None for leaf in inputs):
        return [Unranked()] * len(reals)
    static = all(isinstance(leaf, Value) and all(type(size) is int for size in leaf.shape or ()) for leaf in inputs)
    if static and op.namespace == "aten" and torch.Tag.dynamic_output_shape not in op.tags:
        return [tuple(real.shape) for real in reals]
    return [(None,) * real.dim() for real in reals]
