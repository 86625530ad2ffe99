"""Run the IR in PyTorch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from exporter.errors import ExportError
from exporter.ir.graph import Binding, Block, Control, Graph, Node, Reading, Real, Value, map_args
from exporter.ir.liveness import last_uses
from exporter.ir.operators import invoke, tensors_of
from shape_inference import Expr, Symbol, evaluate

Observer = Callable[[Node, tuple[Any, ...], list[torch.Tensor]], None]
MOST_ROUNDS = 1_000_000


def run(graph: Graph, inputs: Sequence[torch.Tensor], observe: Observer | None = None) -> list[torch.Tensor]:
    """The graph's outputs. `observe(node, args, outputs)` is called after each PyTorch operator."""
    with torch.no_grad():
        return cast(list[torch.Tensor], Interpreter({}, {}, observe).block(graph.block, inputs))


def read(tensor: torch.Tensor, what: Reading) -> float:
    """The value of a symbol that is bound to this tensor."""
    if isinstance(what, int):
        return tensor.shape[what]
    return tensor.item() if what == "item" else tensor.dim()


def run_list_op(op: Control, args: tuple[Any, ...]) -> Real:
    """The result of `LIST`, `INSERT`, `AT` or `JOIN`."""
    if op is Control.JOIN:
        return (torch.stack if args[2] else torch.cat)(args[0], args[1])
    if op is Control.INSERT:
        return (args[1], *args[0]) if args[2] else (*args[0], args[1])
    return () if op is Control.LIST else args[0][args[1]]


class Interpreter:
    """Runs blocks and nodes, given what the values (`tensors`) and symbols (`numbers`) from outside them hold."""

    def __init__(
        self,
        tensors: dict[Value, Real],
        numbers: dict[Symbol, float],
        observe: Observer | None = None,
        most_rounds: int | None = None,
    ) -> None:
        """With `most_rounds`, longer loops are cut short; without, one that never ends is an error."""
        self._tensors = tensors
        self._numbers = numbers
        self._observe = observe
        self._most_rounds = most_rounds
        self._last_uses: dict[Block, dict[Node, list[Value]]] = {}

    def block(self, block: Block, inputs: Sequence[Real]) -> list[Real]:
        if block not in self._last_uses:
            self._last_uses[block] = last_uses(block)
        uses = self._last_uses[block]
        # While a graph is being traced, a block may repeat a node of one around it, which still needs the result.
        outer = {value for finished in uses.values() for value in finished if value in self._tensors}
        self._define(block.params, inputs, block.binds)
        for node in block.nodes:
            self._define(node.outputs, self.node(node), node.binds)
            for finished in uses.get(node, ()):
                if finished not in outer:
                    del self._tensors[finished]
        return [self._tensor(result) for result in block.results]

    def node(self, node: Node) -> Sequence[Real]:
        args: tuple[Any, ...] = map_args(node.args, self._real)
        if not isinstance(node.op, Control):
            outputs = tensors_of(invoke(node.op, node.op, args))
            if self._observe:
                self._observe(node, args, outputs)
            return outputs
        if node.op is Control.IF:
            return self.block(node.blocks[0 if args[0] else 1], ())
        if node.op is Control.LOOP:
            return self._loop(node, *args)
        if node.op is Control.CHECK:
            if not args[0]:
                raise ExportError(args[1])
            return []
        return [args[0] if node.op is Control.READ else run_list_op(node.op, args)]

    def _loop(self, node: Node, rounds: int | None, going: bool | Real, carried: Sequence[Real]) -> list[Real]:
        indices = itertools.count() if rounds is None else range(rounds)
        for index in indices:
            if not going or index == self._most_rounds:
                break
            if index == MOST_ROUNDS:
                raise ExportError(f"The loop at {node.origin} has not ended after {MOST_ROUNDS:,} rounds.")
            going, *carried = self.block(node.blocks[0], [torch.tensor(index), *carried])
        return list(carried)

    def _define(self, values: Sequence[Value], reals: Sequence[Real], binds: tuple[Binding, ...]) -> None:
        self._tensors.update(zip(values, reals, strict=True))
        for symbol, position, what in binds:
            self._numbers[symbol] = read(cast(torch.Tensor, reals[position]), what)

    def _real(self, leaf: Value | Expr) -> Real | float:
        if isinstance(leaf, Expr):
            return evaluate(leaf, {symbol: self._numbers[symbol] for symbol in leaf.symbols})
        return self._tensor(leaf)

    def _tensor(self, value: Value) -> Real:
        return self._tensors[value] if value.constant is None else value.constant
