"""One sweep over a graph, in which rules may replace each node by what computes the same."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from exporter.ir.graph import Block, Control, Node, Origin, Value, leaves, map_args
from exporter.ir.liveness import prune
from exporter.ir.operators import in_schema_order
from exporter.passes.certainties import Certainties
from shape_inference import Shape, Size

aten = torch.ops.aten
ANY = "*"


class Rule(NamedTuple):
    """`apply(rewriter, output)` gives a value to use instead of a node's only output, or None.

    A value of another dtype or shape is ignored, so a rule need not check for promotion or broadcasting.
    """

    roots: tuple[str, ...]
    apply: Callable[[Rewriter, Value], Value | None]


def rule(roots: str) -> Callable[[Callable[[Rewriter, Value], Value | None]], Rule]:
    """Makes a rule for the nodes of these operators, named as `name_of` does."""
    return functools.partial(Rule, tuple(roots.split()))


@functools.cache
def name_of(op: Any) -> str:
    """`aten.add.Tensor` and `aten.add.Scalar` are "add"; `aten.mean.dim` is "mean.dim"."""
    return str(op).removeprefix("aten.").removesuffix(".default").removesuffix(".Tensor").removesuffix(".Scalar")


def rewrite(block: Block, rules: Iterable[Rule]) -> Block:
    """A rewritten copy. Rules look back from a node, at nodes that have been rewritten already."""
    return prune(Rewriter(block, rules).block(block))


class _Scope:
    """The block that is being built."""

    def __init__(self, block: Block, outer: _Scope | None) -> None:
        self.source = block
        self.outer = outer
        self.memo: dict[Any, Any] = {}
        self.nodes: list[Node] = []
        self.emitted: dict[Any, Sequence[Value]] = {}
        self.superseded: dict[Value, Value] = {}
        self.certainties: Certainties = Certainties(block, outer.certainties if outer else None)


class Rewriter:
    def __init__(self, block: Block, rules: Iterable[Rule]) -> None:
        rules = list(rules)
        self._rules = functools.cache(lambda name: [r.apply for r in rules if name in r.roots or ANY in r.roots])
        self._readers: dict[Value, list[tuple[Node | None, Block]]] = collections.defaultdict(list)
        self._find_readers(block)
        self._uses = {value: len(readers) for value, readers in self._readers.items()}
        self._copies: dict[Any, Value] = {}
        self._made: dict[Value, tuple[Any, ...]] = {}
        self._origin = Origin()
        self._scope: Any = None

    @property
    def memo(self) -> dict[Any, Any]:
        """For rules to remember, within a block, what they made of a value that many nodes read."""
        return self._scope.memo

    def made(self, x: Any) -> tuple[Any, ...]:
        """The name and the arguments of the operator that gave `x`, for `match`. All its tensors have known ranks."""
        return self._made.get(x, ())

    def readers(self, x: Value) -> list[Node | None]:
        """The nodes that read `x` before this sweep; None stands for any use other than by a node of this block."""
        return [node if block is self._scope.source else None for node, block in self._readers[x]]

    def used_once(self, *values: Value) -> bool:
        """Whether absorbing these into their reader would save their work rather than repeat it."""
        return all(self._uses.get(value, 1) == 1 for value in values)

    def is_nonzero(self, size: Size) -> bool:
        """Whether PyTorch rejects every input for which this is 0."""
        return self._scope.certainties.is_nonzero(size)

    def emit(self, op: Any, *args: Any, shape: Shape | None = None, dtype: torch.dtype | None = None) -> Value:
        """The result of a new node, to which the rules apply too. Its type defaults to that of its first tensor."""
        first = next(leaf for leaf in leaves(args) if isinstance(leaf, Value))
        return self.emit_many(op, args, [shape_of(first) if shape is None else shape], dtype or first.dtype)[0]

    def emit_many(self, op: Any, args: tuple[Any, ...], shapes: Iterable[Shape], dtype: torch.dtype) -> Sequence[Value]:
        if (op, args) not in self._scope.emitted:
            outputs = tuple(Value(dtype, shape) for shape in shapes)
            self._scope.emitted[op, args] = self._add(Node(op, in_schema_order(op, args), outputs, self._origin))
        return self._scope.emitted[op, args]

    def reshape(self, x: Value, *sizes: Size) -> Value:
        return self.emit(aten.reshape.default, x, sizes, shape=sizes)

    def permute(self, x: Value, *order: int) -> Value:
        return self.emit(aten.permute.default, x, order, shape=tuple(shape_of(x)[axis] for axis in order))

    def narrow(self, x: Value, axis: int, start: int, length: int) -> Value:
        return self.emit(aten.narrow.default, x, axis, start, length, shape=resized(x, axis, length))

    def supersede(self, old: Value, new: Value) -> None:
        """From here to the end of the block, `new` is read instead of `old`."""
        self._scope.superseded[old] = new
        self._uses[new] = self._uses.get(old, 1)

    def block(self, block: Block) -> Block:
        scope = self._scope = _Scope(block, self._scope)
        simplified = scope.certainties.simplified
        for node in block.nodes:
            args, blocks = map_args(node.args, self._current), tuple(map(self.block, node.blocks))
            copies = tuple(Value(x.dtype, simplified(x.shape), is_list=x.is_list, rank=x.rank) for x in node.outputs)
            self._origin = node.origin
            results = self._add(Node(node.op, args, copies, node.origin, node.binds, blocks))
            for old, new in zip(node.outputs, results):
                self._copies[old] = new
                self._uses[new] = self._uses.get(new, 1) + self._uses.get(old, 1) - 1
                self._readers.setdefault(new, self._readers[old])
        results = [self._current(result) for result in block.results]
        self._scope = scope.outer
        return Block(block.params, scope.nodes, results, block.binds)

    def _current(self, leaf: Any) -> Any:
        leaf = self._copies.get(leaf, leaf)
        return self._scope.superseded.get(leaf, leaf)

    def _add(self, node: Node) -> Sequence[Value]:
        if _is_plain(node):
            name, (output,) = name_of(node.op), node.outputs
            self._made[output] = (name, *node.args)
            for apply in self._rules(name):
                better = apply(self, output)
                if better is not None and better.dtype == output.dtype and better.shape == output.shape:
                    return [better]
        self._scope.nodes.append(node)
        return node.outputs

    def _find_readers(self, block: Block) -> None:
        for result in block.results:
            self._readers[result].append((None, block))
        for node in block.nodes:
            for leaf in set(leaves(node.args)):
                if isinstance(leaf, Value):
                    self._readers[leaf].append((node, block))
            for inner in node.blocks:
                self._find_readers(inner)


def _is_plain(node: Node) -> bool:
    """An operator with one result, no unknown rank, and no symbol that only it defines."""
    if node.binds or len(node.outputs) != 1 or isinstance(node.op, Control) or node.outputs[0].shape is None:
        return False
    return all(leaf.shape is not None for leaf in leaves(node.args) if isinstance(leaf, Value))


def shape_of(x: Value) -> Shape:
    assert x.shape is not None
    return x.shape


def resized(x: Value, axis: int, size: Size) -> Shape:
    sizes = list(shape_of(x))
    sizes[axis] = size
    return tuple(sizes)
