"""The nodes recorded along the current path, and the numbers that their symbols have on it."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Hashable, Sequence
from types import FrameType
from typing import Any, TypeVar

import torch

from exporter.ir.graph import Arg, Binding, Block, Control, Node, Op, Origin, Reading, Real, Value
from exporter.ir.interpret import read
from exporter.ir.resize import crop_and_tile, with_rank
from exporter.python import frames
from shape_inference import AtMost, Expr, Facts, Number, Size, Symbol, Truth, Unranked, algebra, bounds, symbols
from shape_inference.expr import remember
from shape_inference.intervals import Interval

SMALL_CONSTANT = 256
"""Results of up to this many elements that depend on no input are constants rather than nodes."""
DEEPEST_SIZE = 10
"""A size that is a deeper expression is read from its tensor instead."""
_MOST_GROWTH = 64

Kept = TypeVar("Kept")
LooseSize = Size | AtMost | Interval | None
"""A size, or what is known of one that has to be read from its tensor."""
LooseShape = tuple[LooseSize, ...] | Unranked | Value
"""A list's is a value whose elements' shape it takes."""
ResultType = tuple[torch.dtype, LooseShape]


class Recorder:
    """The graph under construction: the nodes on the current path, and the facts that hold on it.

    Nodes are interned by op and arguments, so that replays and the sides of a branch share what is the same.
    `numbers` gives the symbols their values. They are the example's while the path is `on_example`; to follow a branch
    that the example does not take they are changed, and tensors are cropped or tiled to fit.
    """

    def __init__(self, numbers: dict[Expr, float], module_paths: dict[int, str], root_frame: FrameType) -> None:
        self.nodes: list[Node] = []
        self.visible: set[Node] = set()
        self.facts = Facts()
        self.numbers = numbers
        self.on_example = True
        self.draws = 0
        """Random ops so far; the nth of a replay is the nth of the first run, and no two are merged."""
        self.root_frame = root_frame
        self.inputs: set[Symbol] = {symbol for symbol in numbers if isinstance(symbol, Symbol)}
        """The symbols that no node defines: those of the graph's inputs and of the loops being traced."""
        self.definers: dict[Symbol, Node] = {}
        self.near_limit: set[Symbol] = set()
        """The integers that loops carry and that may be as large as an int64 can be."""
        self.constant_results: set[Value] = set()
        """The outputs of nodes that depend on no input."""
        self._module_paths = module_paths
        self._interned: dict[Hashable, Any] = {}
        self._constants: dict[Hashable, Value] = {}
        self._names = collections.Counter(symbol.name for symbol in self.inputs)

    def origin(self) -> Origin:
        return frames.origin(self.root_frame, self._module_paths)

    def number(self, x: Number) -> Any:
        """The value of an expression on this path."""
        try:
            return remember(x, self.numbers)
        except (ArithmeticError, ValueError):
            if self.on_example:
                raise
        assert isinstance(x, Expr)
        return self._made_up(x)

    def _made_up(self, x: Expr) -> Any:
        """Off the example, the numbers may break what the path assumes, such as that a divisor is not 0."""
        for operand in x.args:
            self.number(operand)
        try:
            return remember(x, self.numbers)
        except (ArithmeticError, ValueError):
            return self.numbers.setdefault(x, int(min(max(1, x.lower), x.upper)))

    def name(self, stem: str) -> str:
        """A name that no other symbol has."""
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

    def is_constant(self, value: Value) -> bool:
        """Whether the value depends on no input."""
        return value.constant is not None or value in self.constant_results

    def knows(self, x: Number) -> bool:
        """Whether every symbol in `x` is defined on this path."""
        return all(self.definers[s] in self.visible if s in self.definers else s in self.inputs for s in symbols(x))

    def once(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """The same object in every replay."""
        if key not in self._interned:
            self._interned[key] = make()
        return self._interned[key]

    def find(self, key: Hashable, make: Callable[[], Node]) -> Node:
        """The node for this key, which is not put on the path yet."""
        node = self._interned.get(key)
        if node is None:
            node = self._interned[key] = make()
            self.definers.update((bind[0], node) for bind in node.binds)
        return node

    def add(self, node: Node, reals: Sequence[Real] = ()) -> Node:
        if node not in self.visible:
            self.visible.add(node)
            self.nodes.append(node)
            if node.binds:
                self.bind(node.binds, reals)
        return node

    def bind(self, binds: tuple[Binding, ...], reals: Sequence[Any]) -> None:
        """Gives the symbols that a node or block defines their values, from its real tensors."""
        self.set_numbers({symbol: read(reals[position], what) for symbol, position, what in binds})

    def set_numbers(self, found: dict[Symbol, float]) -> None:
        if any(self.numbers.get(symbol, number) != number for symbol, number in found.items()):
            self.change_numbers(found)
        else:
            self.numbers.update(found.items())

    def change_numbers(self, change: dict[Symbol, float]) -> None:
        """A new dict, since others hold the old one, and without the results that were remembered in it."""
        self.numbers = {key: number for key, number in self.numbers.items() if isinstance(key, Symbol)}
        self.numbers.update(change.items())

    def cut(self, length: int) -> list[Node]:
        """Take back the nodes after the first `length`."""
        self.nodes, rest = self.nodes[:length], self.nodes[length:]
        self.visible.difference_update(rest)
        return rest

    def extend(self, nodes: list[Node]) -> None:
        self.nodes += nodes
        self.visible.update(nodes)

    def assume(self, condition: Truth, truth: bool, resize: bool = True) -> dict[Symbol, float] | None:
        """Go on as if the condition came out this way. Returns the numbers that were changed to make it so."""
        change = None
        if bool(self.number(condition)) != truth:
            self.on_example = False
            wanted = condition if truth else algebra.negate(condition)
            change = self.facts.witness(wanted, self.numbers) if isinstance(wanted, Expr) else None
            sizes = [(new, self.numbers[s]) for s, new in (change or {}).items() if s.kind is int and s.lower >= 0]
            if change and resize and math.prod(max(new, 1) / max(old, 4) for new, old in sizes) <= _MOST_GROWTH:
                self.change_numbers(change)
        self.facts = self.facts.given(condition, truth)
        return change

    def fitted(self, value: Value, real: Any) -> Any:
        """`real` at the sizes that `value` has on this path."""
        if self.on_example or value.constant is not None or value.is_list:
            return real
        if value.shape is None:
            return with_rank(real, self.number(value.rank))
        return crop_and_tile(real, tuple(map(self.number, value.shape)))

    def read_symbol(self, value: Value, real: torch.Tensor, what: Reading) -> Symbol:
        """A symbol for the only element of a tensor, or for a size of one of unknown rank."""

        def make() -> Node:
            kind = bool if value.dtype == torch.bool else float if value.dtype.is_floating_point else int
            symbol = Symbol.unbounded(self.name(_stem(value)), kind) if what == "item" else Symbol(self.name("size"))
            output = Value(value.dtype, value.shape, rank=value.rank)
            return Node(Control.READ, (value,), (output,), self.origin(), ((symbol, 0, what),))

        return self.add(self.find((Control.READ, value, what), make), [real]).binds[0][0]

    def ranked(self, value: Value, real: torch.Tensor, rank: int) -> Value:
        """`value`, on a path where its rank is known."""

        def make() -> Node:
            return self.typed(Control.READ, (value,), [(value.dtype, (None,) * rank)])

        return self.add(self.find((Control.READ, value, "rank", rank), make), [real]).outputs[0]

    def typed(self, op: Op, args: tuple[Arg, ...], types: Sequence[ResultType], blocks: tuple[Block, ...] = ()) -> Node:
        """A new node with results of these types."""
        outputs, binds = self.values(types)
        return Node(op, args, tuple(outputs), self.origin(), binds, blocks)

    def values(self, types: Sequence[ResultType]) -> tuple[list[Value], tuple[Binding, ...]]:
        """Values of these dtypes and shapes, with a new symbol for each size or rank that is not given."""
        values: list[Value] = []
        binds: list[Binding] = []
        shared: dict[AtMost, Symbol] = {}

        def settled(size: LooseSize, what: Reading) -> Size:
            if isinstance(size, int):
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
                lower, upper = bounds(size) if isinstance(size, Expr) else size or (0, math.inf)
                symbol = Symbol(self.name("rank" if what == "rank" else "size"), max(lower, 0), upper)
            binds.append((symbol, len(values), what))
            return symbol

        for dtype, shape in types:
            if isinstance(shape, Value):  # a list, whose sizes have no symbols
                values.append(Value(dtype, shape.shape, is_list=True))
            elif not isinstance(shape, Unranked):
                values.append(Value(dtype, tuple(settled(size, axis) for axis, size in enumerate(shape))))
            elif isinstance(shape.rank, int):
                values.append(Value(dtype, tuple(settled(None, axis) for axis in range(shape.rank))))
            else:
                values.append(Value(dtype, None, rank=settled(shape.rank, "rank")))
        return values, tuple(binds)


def type_key(shape: LooseShape) -> Hashable:
    """Part of a node's key. A type may hold only under the facts of one path, so a node with another is another."""
    return ("list", shape.shape) if isinstance(shape, Value) else shape


def _stem(value: Value) -> str:
    """What to call the only element of a tensor, so that a condition on it can be read."""
    op = getattr(value.node and value.node.op, "overloadpacket", None)
    return f"{value.name or (op.__name__.strip('_') if op else 'item')}_value"
