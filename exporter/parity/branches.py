"""What a graph says about the inputs that are worth trying: the sizes and the numbers that it compares."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping

from exporter.ir.graph import Graph, leaves
from exporter.parity.sizes import Sizes
from shape_inference import Expr, Facts, Symbol, algebra, evaluate

_COMPARISONS = ("lt", "le", "eq")
_MOST_THRESHOLDS = 8


class Branches:
    """The questions that a graph asks about its inputs. One without a graph asks none."""

    def __init__(self, graph: Graph | None) -> None:
        nodes = list(graph.block.walk()) if graph else []
        self.witnesses: list[Sizes] = graph.witnesses if graph else []
        self._items = {symbol for node in nodes for symbol, _, what in node.binds if what == "item"}
        self.reads_values = bool(self._items) and any(node.blocks for node in nodes)
        self._parts = _parts(leaf for node in nodes for leaf in leaves(node.args) if isinstance(leaf, Expr))

    def thresholds(self) -> list[float]:
        """The constants that numbers read from tensors are compared with."""
        found = [
            float(side)
            for comparison in self._comparisons()
            if comparison.symbols & self._items
            for side in comparison.args
            if not isinstance(side, Expr) and math.isfinite(side)
        ]
        return list(dict.fromkeys(found))[:_MOST_THRESHOLDS]

    def other_sides(self, example: Mapping[Symbol, int], compared: list[Sizes]) -> Iterator[Sizes]:
        """Sizes at which a comparison of axes, or a `min` or `max`, goes another way than at any of `compared`."""
        for comparison in self._comparisons():
            if not comparison.symbols <= example.keys():
                continue
            try:
                outcomes = {bool(evaluate(comparison, sizes)) for sizes in (example, *compared)}
            except (ArithmeticError, ValueError):  # it lies in a branch that these sizes do not take
                continue
            if len(outcomes) == 1:
                wanted = algebra.negate(comparison) if True in outcomes else comparison
                change = Facts().witness(wanted, example) if isinstance(wanted, Expr) else None
                if change and all(change.values()):
                    yield {axis: int(change.get(axis, size)) for axis, size in example.items()}

    def _comparisons(self) -> Iterator[Expr]:
        for part in self._parts:
            if part.op in _COMPARISONS:
                yield part
            elif part.op in ("min", "max"):
                each_wins = (algebra.lt(*pair) for pair in itertools.permutations(part.args, 2))
                yield from (comparison for comparison in each_wins if isinstance(comparison, Expr))


def _parts(expressions: Iterable[Expr]) -> list[Expr]:
    """The expressions and all those inside them, each once."""
    found: dict[Expr, None] = {}
    pending = list(expressions)[::-1]
    while pending:
        if (part := pending.pop()) not in found:
            found[part] = None
            pending += [arg for arg in part.args if isinstance(arg, Expr)]
    return list(found)
