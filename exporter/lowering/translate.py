"""Walk the IR, handing each node to its symbolic function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

import symbolic
from exporter.ir.graph import Binding, Block, Control, Node, Value, leaves, map_args
from exporter.ir.liveness import has_check
from exporter.lowering.exposure import Analysis
from exporter.onnx_file.checks import ALL_PASSED, check_name
from exporter.opsets import rules_opset
from shape_inference import Expr, RankNeeded, Shape, TensorType
from shape_inference.torch_private import OpOverload
from symbolic import calls, checks
from symbolic.complex_pairs import COMPLEX_PRIMITIVES as COMPLEX_PRIMITIVES
from symbolic.complex_pairs import stored_axis, stored_type
from symbolic.values import OnnxNode, Wire


def placeholder(value: Value) -> symbolic.Value:
    """A value of the same type that no node makes."""
    return symbolic.Value(Wire(name=value.name), *stored_type(value.type), value.is_list)


def needs_rank(node: Node, opset: int) -> bool:
    """Whether the operator's symbolic function insists on a rank that is unknown."""
    args = map_args(node.args, lambda leaf: leaf.type if isinstance(leaf, Value) else leaf)
    return calls.needs_rank(
        cast(OpOverload, node.op), args, [output.type for output in node.outputs], rules_opset(opset)
    )


def _expected_types(node: Node) -> list[TensorType]:
    """The types of the results, with None for each size that can be read only from the results themselves."""
    types = [stored_type(output.type) for output in node.outputs]
    if not node.binds:
        return types
    late = {symbol for symbol, _, _ in node.binds}
    return [
        TensorType(dtype, shape and cast(Shape, tuple(None if size in late else size for size in shape)))
        for dtype, shape in types
    ]


class Translator:
    """Emits the nodes of a graph through a builder. What cannot be written is gathered in `refusals`."""

    def __init__(self, g: symbolic.Builder, analysis: Analysis) -> None:
        self.g = g
        self._analysis = analysis
        self.refusals: list[tuple[Node, str]] = []
        self.sources: dict[OnnxNode, Node] = {}
        """The node for which each ONNX node was emitted, but for those in the blocks of a symbolic function."""
        self._values: dict[Value, symbolic.Value] = {}
        self._constants: dict[Value, symbolic.Value] = {}
        self._token: checks.Token | None = None
        self._ungated: set[Value] = set()
        """The values from before the last check."""

    def block(self, block: Block, params: Sequence[symbolic.Value]) -> list[symbolic.Value]:
        self._define(block.params, params, block.binds)
        for node in block.nodes:
            self.g.module = node.origin.module
            self.g.number_gate = self._number_gate(node)
            first = len(self.g.nodes)
            try:
                results = self._node(node)
            except symbolic.Unsupported as reason:
                self.refusals.append((node, str(reason)))
                results = [placeholder(output) for output in node.outputs]
            self._define(node.outputs, results, node.binds)
            fresh = self.g.nodes[first:]
            self.sources.update(dict.fromkeys(fresh, node))
            for output in node.outputs:
                if (value := self._values[output]).wire.node in fresh:
                    value.wire.declared = value
        self.g.number_gate = None
        return [self._value(result) for result in block.results]

    def graph(self, block: Block, params: Sequence[symbolic.Value]) -> list[symbolic.Value]:
        """Like `block`, with every result waiting for every check, so that no runtime prunes one."""
        results = self.block(block, params)
        return results if self._token is None else checks.results_after(self.g, self._token, results, ALL_PASSED)

    def _define(self, values: Sequence[Value], results: Sequence[symbolic.Value], binds: tuple[Binding, ...]) -> None:
        for value, result in zip(values, results, strict=True):
            self._values[value] = symbolic.Value(result.wire, *stored_type(value.type), value.is_list)
        for symbol, position, what in binds:
            source = self._values[values[position]]
            if values[position].dtype.is_complex and source.shape is None:
                source = self.g.Gather(source, 0, axis=-1)
            self.g.bind(symbol, source, what)

    def _argument(self, leaf: Value | Expr) -> symbolic.Value | Expr:
        return leaf if isinstance(leaf, Expr) else self._value(leaf)

    def _value(self, leaf: Value) -> symbolic.Value:
        if leaf.constant is not None:
            if leaf not in self._constants:
                self._constants[leaf] = self.g.const(leaf.constant, name=leaf.name)
            return self._constants[leaf]
        # What follows a check waits for it, so that the check's message is the one the user sees.
        if self._token is not None and leaf in self._ungated:
            return checks.after(self.g, self._token, self._values[leaf])
        return self._values[leaf]

    def _number_gate(self, node: Node) -> Callable[[symbolic.Value], symbolic.Value] | None:
        """A node that reads only constants and sizes waits for the checks through its sizes."""
        if self._token is None or node.op is Control.CHECK:
            return None
        if any(isinstance(leaf, Value) and leaf.constant is None and not leaf.is_list for leaf in leaves(node.args)):
            return None
        return functools.partial(checks.after, self.g, self._token)

    def _passed(self, token: checks.Token) -> None:
        self._token = token
        self._ungated = set(self._values)

    def _node(self, node: Node) -> Sequence[symbolic.Value]:
        g = self.g
        args: tuple[Any, ...] = map_args(node.args, self._argument)  # each op has its own
        match node.op:
            case Control.IF:
                return self._with_token(node, g.branch(args[0], *(self._inner(node, side) for side in node.blocks)))
            case Control.LOOP:
                return self._loop(node, *args)
            case Control.CHECK:
                self._passed(checks.check(g, args[0], check_name(args[1]), self._token))
                return []
            case Control.READ:
                return [args[0]]
            case Control.LIST:
                dtype = stored_type(node.outputs[0].type).dtype
                return self._raw(node, "SequenceEmpty", [], dtype=symbolic.ONNX_TYPES[dtype])
            case Control.INSERT:
                sequence, tensor, in_front = args
                return self._raw(node, "SequenceInsert", [sequence, tensor, g.const(0) if in_front else None])
            case Control.AT:
                return self._raw(node, "SequenceAt", [args[0], g.cast(args[1], torch.int64)])
            case Control.JOIN:
                axis = stored_axis(args[1], node.outputs[0].dtype)
                return self._raw(node, "ConcatFromSequence", args[:1], axis=axis, new_axis=int(args[2]))
        dtypes = (leaf.dtype for leaf in (*leaves(node.args), *node.outputs) if isinstance(leaf, Value))
        rule = calls.rule_for(cast(OpOverload, node.op), dtypes, g.dialect)
        g.exposure = self._analysis.at(node)
        try:
            return calls.apply_rule(g, rule, args, _expected_types(node))
        except RankNeeded:
            raise symbolic.Unsupported("this target needs the rank of an operand, and that is not known") from None

    def _raw(
        self, node: Node, op: str, inputs: Sequence[symbolic.Value | None], **attributes: int
    ) -> list[symbolic.Value]:
        return [symbolic.Value(self.g.emit(op, inputs, attributes)[0], node.outputs[0].dtype)]

    def _inner(self, node: Node, block: Block) -> Callable[..., list[symbolic.Value]]:
        """Builds a block of `node`; if there are checks in the node, the block's last result is their token."""

        def build(*params: symbolic.Value) -> list[symbolic.Value]:
            outer = self._token, self._ungated
            results = self.block(block, params[: len(block.params)])
            if has_check(node):
                tokens = [*params[len(block.params) :], self._token or checks.no_checks(self.g)]
                results.append(self.g.Add(*tokens) if len(tokens) > 1 else tokens[0])
            self._token, self._ungated = outer
            return results

        return build

    def _with_token(self, node: Node, results: list[symbolic.Value]) -> list[symbolic.Value]:
        if has_check(node):
            self._passed(results.pop())
        return results

    def _loop(
        self, node: Node, rounds: symbolic.Operand | None, going: symbolic.Operand, initial: Sequence[symbolic.Value]
    ) -> list[symbolic.Value]:
        (body,) = node.blocks
        carried = [x.shaped(stored_type(param.type).shape) for x, param in zip(initial, body.params[1:])]
        if has_check(node):
            carried.append(checks.no_checks(self.g))
        return self._with_token(node, self.g.loop(rounds, going, carried, self._inner(node, body)))
