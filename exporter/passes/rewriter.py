"""One sweep over a graph, in which rules may replace each node by what computes the same."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch

from exporter.errors import InternalError
from exporter.ir.graph import Arg, Block, Control, Node, Op, Origin, Value, leaves, map_args
from exporter.ir.liveness import prune
from exporter.ir.operators import in_schema_order
from exporter.ir.verify import verify_if_enabled
from exporter.passes.constraints import ShapeConstraints
from shape_inference import Expr, Shape, Size
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten
ANY = "*"
"""The root of a rule that applies to every operator."""
Call = tuple[Any, ...]
"""An operator's name and then its arguments, whose types only that name tells."""
Result = TypeVar("Result")


class Rule(NamedTuple):
    """A rewrite rule: `apply(rewriter, output)` gives a value to use instead of a node's only output, or None.

    That value must have the output's dtype and provably its shape, so a rule has to rule out promotion and
    broadcasting itself. It is tried on the operators that `roots` names.
    """

    roots: tuple[str, ...]
    apply: Callable[[Rewriter, Value], Value | None]


def rule(roots: str) -> Callable[[Callable[[Rewriter, Value], Value | None]], Rule]:
    """Makes a rule for the nodes of these operators, named as `name_of` does."""
    return functools.partial(Rule, tuple(roots.split()))


@functools.cache
def name_of(op: Op) -> str:
    """`aten.add.Tensor` and `aten.add.Scalar` are "add"; `aten.mean.dim` is "mean.dim"."""
    return str(op).removeprefix("aten.").removesuffix(".default").removesuffix(".Tensor").removesuffix(".Scalar")


def rewrite(block: Block, rules: Iterable[Rule]) -> Block:
    """A rewritten copy. Rules look back from a node, at nodes that have been rewritten already."""
    rules = list(rules)
    rewritten = prune(Rewriter(block, rules).block(block))
    verify_if_enabled(rewritten, f"the pass of {', '.join(each.apply.__name__ for each in rules)}")
    return rewritten


class _Scope:
    """The block that is being built."""

    def __init__(self, block: Block, outer: _Scope | None) -> None:
        self.source = block
        self.memo: dict[Hashable, object] = {}
        self.nodes: list[Node] = []
        self.emitted: dict[Hashable, Sequence[Value]] = {}
        self.superseded: dict[Value, Value] = {}
        self.constraints: ShapeConstraints = ShapeConstraints(block, outer.constraints if outer else None)


class Rewriter:
    """Copies a graph node by node, and offers each copy to the rules. They query and extend the graph through it."""

    def __init__(self, block: Block, rules: Sequence[Rule]) -> None:
        self._rules = functools.cache(lambda name: [r.apply for r in rules if name in r.roots or ANY in r.roots])
        self._readers: dict[Value, list[tuple[Node | None, Block]]] = collections.defaultdict(list)
        self._find_readers(block)
        self._uses = {value: len(readers) for value, readers in self._readers.items()}
        self._copies: dict[Value, Value] = {}
        self._producers: dict[Arg, Call] = {}
        self._origin = Origin()
        self._scopes: list[_Scope] = []

    @property
    def _scope(self) -> _Scope:
        return self._scopes[-1]

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """`compute()`, remembered within the block: for what a rule makes of a value that many nodes read."""
        memo = self._scope.memo
        if key not in memo:
            memo[key] = compute()
        return cast(Result, memo[key])

    def producer(self, x: Arg) -> Call:
        """The name and the arguments of the operator that gave `x`, for `match`. All its tensors have known ranks.

        Empty for what no such operator gave: an input, a constant, a number, or the result of a `Control` op.
        """
        return self._producers.get(x, ())

    def operator(self, x: Value) -> OpOverload:
        """The operator that gave `x`, which must have a `producer`."""
        return cast(OpOverload, cast(Node, x.node).op)

    def readers(self, x: Value) -> list[Node | None]:
        """The nodes that read `x` before this sweep; None stands for any use other than by a node of this block."""
        return [node if block is self._scope.source else None for node, block in self._readers[x]]

    def consumers(self, x: Value, *names: str) -> list[Call]:
        """Those `readers` that are one of these operators, in the form that `producer` has."""
        return [(name_of(node.op), *node.args) for node in self.readers(x) if node and name_of(node.op) in names]

    def used_once(self, *values: Value) -> bool:
        """Whether absorbing these into their reader would save their work rather than repeat it."""
        return all(self._uses.get(value, 1) == 1 for value in values)

    def is_nonzero(self, size: Size) -> bool:
        """Whether PyTorch rejects every input for which this is 0."""
        return self._scope.constraints.is_nonzero(size)

    def emit(self, op: OpOverload, *args: Arg, shape: Shape | None = None, dtype: torch.dtype | None = None) -> Value:
        """The result of a new node, to which the rules apply too. Its type defaults to that of its first tensor."""
        first = next(leaf for leaf in leaves(args) if isinstance(leaf, Value))
        return self.emit_many(op, args, [first.sizes if shape is None else shape], dtype or first.dtype)[0]

    def emit_many(
        self, op: OpOverload, args: tuple[Arg, ...], shapes: Iterable[Shape], dtype: torch.dtype
    ) -> Sequence[Value]:
        """The results of a new node, or of the same one emitted earlier in this block."""
        shapes = tuple(shapes)
        key = (op, args, shapes, dtype)
        if key not in self._scope.emitted:
            outputs = tuple(Value(dtype, shape) for shape in shapes)
            self._scope.emitted[key] = self._add(Node(op, in_schema_order(op, args), outputs, self._origin))
        return self._scope.emitted[key]

    def emit_layer(self, layer: Value, *args: Arg) -> Value:
        """The operator that gave `layer`, with other arguments. It keeps that layer's name and source line."""
        reader, self._origin = self._origin, cast(Node, layer.node).origin
        try:
            return self.emit(self.operator(layer), *args, shape=layer.shape, dtype=layer.dtype)
        finally:
            self._origin = reader

    def reshape(self, x: Value, *sizes: Size) -> Value:
        return self.emit(aten.reshape.default, x, sizes, shape=sizes)

    def permute(self, x: Value, *order: int) -> Value:
        return self.emit(aten.permute.default, x, order, shape=tuple(x.sizes[axis] for axis in order))

    def narrow(self, x: Value, axis: int, start: Size, length: Size) -> Value:
        return self.emit(aten.narrow.default, x, axis, start, length, shape=resized(x, axis, length))

    def supersede(self, old: Value, new: Value) -> None:
        """From here to the end of the block, `new` is read instead of `old`."""
        _check_type("superseding", old, new)
        self._scope.superseded[old] = new
        self._uses[new] = self._uses.get(old, 1)

    def block(self, block: Block) -> Block:
        """The rewritten copy of a block."""
        scope = _Scope(block, self._scope if self._scopes else None)
        self._scopes.append(scope)
        simplified = scope.constraints.simplified
        for node in block.nodes:
            args, blocks = map_args(node.args, self._current_leaf), tuple(map(self.block, node.blocks))
            copies = tuple(Value(x.dtype, simplified(x.shape), is_list=x.is_list, rank=x.rank) for x in node.outputs)
            self._origin = node.origin
            results = self._add(Node(node.op, args, copies, node.origin, node.binds, blocks))
            for old, new in zip(node.outputs, results):
                self._copies[old] = new
                self._uses[new] = self._uses.get(new, 1) + self._uses.get(old, 1) - 1
                self._readers.setdefault(new, self._readers[old])
        results = [self._current(result) for result in block.results]
        self._scopes.pop()
        return Block(block.params, scope.nodes, results, block.binds)

    def _current(self, value: Value) -> Value:
        value = self._copies.get(value, value)
        return self._scope.superseded.get(value, value)

    def _current_leaf(self, leaf: Value | Expr) -> Value | Expr:
        return self._current(leaf) if isinstance(leaf, Value) else leaf

    def _add(self, node: Node) -> Sequence[Value]:
        if _is_plain(node):
            name, (output,) = name_of(node.op), node.outputs
            self._producers[output] = (name, *node.args)
            for apply in self._rules(name):
                better = apply(self, output)
                if better is not None:
                    _check_type(f"the rule {apply.__name__}", output, better)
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


def _check_type(rewrite: str, old: Value, new: Value) -> None:
    if new.dtype != old.dtype or new.shape != old.shape:
        raise InternalError(f"{rewrite} turns the {old.type} of {old.node or old} into a {new.type}")


def _is_plain(node: Node) -> bool:
    """An operator with one result, no unknown rank, and no symbol that only it defines."""
    if node.binds or len(node.outputs) != 1 or isinstance(node.op, Control) or node.outputs[0].shape is None:
        return False
    return all(leaf.shape is not None for leaf in leaves(node.args) if isinstance(leaf, Value))


def resized(x: Value, axis: int, size: Size) -> Shape:
    """The shape of `x` with another size on one axis."""
    sizes = list(x.sizes)
    sizes[axis] = size
    return tuple(sizes)
