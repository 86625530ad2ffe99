"""What holds of the sizes in a block for every input that PyTorch accepts."""

from __future__ import annotations

from typing import Any

import torch

from exporter.ir.graph import Block, Node
from shape_inference import Expr, Shape, Size, algebra, symbols

aten = torch.ops.aten
_CONVOLUTIONS = (aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)


class Certainties:
    """Every node of a block runs, so what a late one insists on holds for the early ones too."""

    def __init__(self, block: Block, outer: Certainties | None) -> None:
        self._outer = outer
        self._nonzero: set[Size] = set()
        self._simpler: dict[Any, Size] = {}
        self._shapes: dict[Shape, Shape] = {}
        for node in block.nodes:
            self._learn(node)

    def _learn(self, node: Node) -> None:
        if node.op is aten.reshape.default and -1 in node.args[1]:  # beside a 0, a -1 would be ambiguous
            self._nonzero.update(factor for size in node.args[1] for factor in _parts(size, "mul"))
        elif node.op in _CONVOLUTIONS and node.outputs[0].shape and node.args[1].shape:
            self._nonzero.update(node.outputs[0].shape[2 - node.args[1].rank :])
        elif node.op is aten.scaled_dot_product_attention.default and node.args[1].shape and node.args[2].shape:
            self._equate(*(x.shape[-2] for x in node.args[1:3]))  # rotated keys got their length by broadcasting

    def _equate(self, a: Size, b: Size) -> None:
        """Solves for the deepest term, if that gives a simpler one of the same symbols."""
        terms = [term for term in _parts(a - b, "add") if isinstance(term, Expr)]
        if terms:
            term = max(terms, key=lambda each: each.depth)
            known, same = term, term - (a - b)
            if (-term).depth < term.depth:
                known, same = -term, -same
            if known.depth > getattr(same, "depth", 1) and symbols(same) <= known.symbols:
                self._simpler[known] = same

    def simplified(self, shape: Shape | None) -> Shape | None:
        if shape is None or not self._simpler:
            return shape
        if shape not in self._shapes:
            self._shapes[shape] = tuple(algebra.substitute(size, self._simpler) for size in shape)
        return self._shapes[shape]

    def is_nonzero(self, size: Size) -> bool:
        if not isinstance(size, Expr) or algebra.least(size) > 0:
            return size != 0
        if size in self._nonzero or (self._outer is not None and self._outer.is_nonzero(size)):
            return True
        if size.op == "add":
            return all(algebra.least(term) >= 0 for term in size.args) and any(map(self.is_nonzero, size.args))
        return size.op == "mul" and all(map(self.is_nonzero, size.args))


def _parts(size: Size, op: str) -> tuple[Size, ...]:
    return size.args if isinstance(size, Expr) and size.op == op else (size,)
