"""Walk the IR, handing each node to its symbolic function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import symbolic
from exporter.ir.graph import Binding, Block, Control, Node, Value, leaves, map_args
from exporter.ir.liveness import has_check
from exporter.onnx_file.checks import check_name
from shape_inference import Expr, Number, RankNeeded, TensorType, algebra, kind_of
from symbolic.registry import find_symbolic
from symbolic.scalars import KIND_DTYPES
from symbolic.values import Wire

COMPLEX_PRIMITIVES = frozenset(
    getattr(torch.ops.aten, name).default
    for name in ("view_as_real", "view_as_complex", "real", "imag", "complex", "_fft_r2c", "_fft_c2c")
)
"""The only operators whose nodes may take or give a complex tensor."""


def stored_type(value: Value) -> TensorType:
    """A complex tensor is stored as a real one with a last axis of 2."""
    if not value.dtype.is_complex:
        return value.type
    return TensorType(value.dtype.to_real(), None if value.shape is None else (*value.shape, 2))


def placeholder(value: Value) -> symbolic.Value:
    return symbolic.Value(Wire(name=value.name), *stored_type(value), value.is_list)


def apply_symbolic(g: symbolic.Builder, node: Node, args: tuple[Any, ...]) -> list[symbolic.Value]:
    rule = find_symbolic(node.op)
    if rule is None:
        raise symbolic.Unsupported("it has neither a symbolic function nor a decomposition")
    if node.op not in COMPLEX_PRIMITIVES and any(
        isinstance(leaf, Value) and leaf.dtype.is_complex for leaf in (*leaves(node.args), *node.outputs)
    ):
        raise symbolic.Unsupported("it is not supported on complex tensors")
    g.expected = expected = [stored_type(output) for output in node.outputs]
    if node.binds:  # these sizes can be read only from the results themselves
        late = {bind[0] for bind in node.binds}
        g.expected = [TensorType(d, s and tuple(None if size in late else size for size in s)) for d, s in expected]  # type: ignore[misc]
    result = rule.function(g, *args[: rule.arity])
    results = result if isinstance(result, list | tuple) else [result]
    return [g.cast(x, wanted.dtype) for x, wanted in zip(results, expected, strict=True)]


class _Rehearsal(symbolic.Builder):
    """A builder whose output is thrown away, and which therefore need not know where symbols come from."""

    def vector(self, x: Number) -> symbolic.Value:
        return symbolic.Value(Wire(), KIND_DTYPES[kind_of(x)], (1,))


def needs_rank(node: Node, opset: int) -> bool:
    """Whether the operator's symbolic function insists on a rank that is unknown; found by trying it."""

    def stand_in(leaf: Value | Expr) -> Any:
        return placeholder(leaf) if isinstance(leaf, Value) else leaf

    try:
        apply_symbolic(_Rehearsal(opset), node, map_args(node.args, stand_in))
    except RankNeeded:
        return True
    except symbolic.Unsupported:
        pass  # reported with all the others when the graph is lowered
    return False


class Translator:
    def __init__(self, g: symbolic.Builder) -> None:
        self.g = g
        self.refusals: list[tuple[Node, str]] = []
        self._values: dict[Value, symbolic.Value] = {}
        self._constants: dict[Value, symbolic.Value] = {}
        self._token: symbolic.Value | None = None
        """A zero that exists only once the checks so far have passed."""
        self._ungated: set[Value] = set()

    def block(self, block: Block, params: Sequence[symbolic.Value]) -> list[symbolic.Value]:
        self._define(block.params, params, block.binds)
        for node in block.nodes:
            self.g.module = node.origin.module
            first = len(self.g.nodes)
            try:
                results = self._node(node)
            except symbolic.Unsupported as reason:
                self.refusals.append((node, str(reason)))
                results = [placeholder(output) for output in node.outputs]
            self._define(node.outputs, results, node.binds)
            fresh = self.g.nodes[first:]
            for output in node.outputs:
                if (value := self._values[output]).wire.node in fresh:
                    value.wire.declared = value
        return [self._value(result) for result in block.results]

    def graph(self, block: Block, params: Sequence[symbolic.Value]) -> list[symbolic.Value]:
        """Like `block`, with every result waiting for every check, so that no runtime prunes one."""
        return [self._gated(result) for result in self.block(block, params)]

    def _define(self, values: Sequence[Value], results: Sequence[symbolic.Value], binds: tuple[Binding, ...]) -> None:
        for value, result in zip(values, results, strict=True):
            self._values[value] = symbolic.Value(result.wire, *stored_type(value), value.is_list)
        for symbol, position, what in binds:
            source = self._values[values[position]]
            if values[position].dtype.is_complex and source.shape is None:
                source = self.g.Gather(source, 0, axis=-1)
            self.g.bind(symbol, source, what)

    def _value(self, leaf: Value | Expr) -> Any:
        if isinstance(leaf, Expr):
            return leaf
        if leaf.constant is not None:
            if leaf not in self._constants:
                self._constants[leaf] = self.g.const(leaf.constant, name=leaf.name)
            return self._constants[leaf]
        # What follows a check waits for it, so that the check's message is the one the user sees.
        return self._gated(self._values[leaf]) if leaf in self._ungated else self._values[leaf]

    def _gated(self, x: symbolic.Value) -> symbolic.Value:
        if self._token is None or x.is_list:
            return x
        return self.g.reshape(x, self.g.Add(self.g.shape(x), self._token)).shaped(x.shape)

    def _passed(self, token: symbolic.Value) -> None:
        self._token = token if self._token is None else self.g.Add(self._token, token)
        self._ungated = set(self._values)

    def _node(self, node: Node) -> Sequence[symbolic.Value]:
        g, args = self.g, map_args(node.args, self._value)
        match node.op:
            case Control.IF:
                return self._with_token(node, g.branch(args[0], *(self._inner(node, side) for side in node.blocks)))
            case Control.LOOP:
                return self._loop(node, *args)
            case Control.CHECK:
                token = g.Reshape(g.const([0]), [algebra.where(args[0], 1, 2)], shape=(1,))
                token.wire.node.name = check_name(args[1])
                self._passed(token)
                return []
            case Control.READ:
                return [args[0]]
            case Control.LIST:
                dtype = stored_type(node.outputs[0]).dtype
                return self._raw(node, "SequenceEmpty", [], dtype=symbolic.ONNX_TYPES[dtype])
            case Control.INSERT:
                return self._raw(node, "SequenceInsert", [*args[:2], *[g.const(0)] * args[2]])
            case Control.AT:
                return self._raw(node, "SequenceAt", [args[0], g.cast(args[1], torch.int64)])
            case Control.JOIN:
                axis = args[1] - (args[1] < 0 and node.outputs[0].dtype.is_complex)
                return self._raw(node, "ConcatFromSequence", args[:1], axis=axis, new_axis=int(args[2]))
        return apply_symbolic(g, node, args)

    def _raw(self, node: Node, op: str, inputs: Sequence[symbolic.Value], **attributes: Any) -> list[symbolic.Value]:
        return [symbolic.Value(self.g.emit(op, inputs, attributes)[0], node.outputs[0].dtype)]

    def _inner(self, node: Node, block: Block) -> Any:
        """Builds a block of `node`; if there are checks in the node, the block's last result is their token."""

        def build(*params: symbolic.Value) -> list[symbolic.Value]:
            outer = self._token, self._ungated
            results = self.block(block, params[: len(block.params)])
            if has_check(node):
                tokens = [*params[len(block.params) :], self._token or self.g.const([0])]
                results.append(self.g.Add(*tokens) if len(tokens) > 1 else tokens[0])
            self._token, self._ungated = outer
            return results

        return build

    def _with_token(self, node: Node, results: list[symbolic.Value]) -> list[symbolic.Value]:
        if has_check(node):
            self._passed(results.pop())
        return results

    def _loop(self, node: Node, rounds: Any, going: Any, initial: Sequence[symbolic.Value]) -> list[symbolic.Value]:
        (body,) = node.blocks
        carried = [x.shaped(stored_type(param).shape) for x, param in zip(initial, body.params[1:])]
        carried += [self.g.const([0])] * has_check(node)
        return self._with_token(node, self.g.loop(rounds, going, carried, self._inner(node, body)))
