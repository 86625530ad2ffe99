"""Shape constraints: what holds of the sizes in a block for every input that PyTorch accepts."""

from __future__ import annotations

from typing import cast

import torch

from exporter.ir.graph import Block, Node
from shape_inference import Expr, Shape, Size, algebra, symbols

aten = torch.ops.aten
_CONVOLUTIONS = (aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)


class ShapeConstraints:
    """The sizes that a block's operators require to be nonzero, or equal to one another.

    Every node of a block runs, so what a late one requires holds for the early ones too.
    """

    def __init__(self, block: Block, outer: ShapeConstraints | None) -> None:
        self._outer = outer
        self._nonzero: set[Size] = set()
        self._simpler: dict[Expr, Size] = {}
        self._shapes: dict[Shape, Shape] = {}
        for node in block.nodes:
            self._collect(node)

    def _collect(self, node: Node) -> None:
        if node.op is aten.reshape.default:
            target = cast(Shape, node.args[1])
            if -1 in target:  # beside a 0, a -1 would be ambiguous
                self._nonzero.update(factor for size in target for factor in _parts(size, "mul"))
        elif node.op in _CONVOLUTIONS:
            result, weight = node.outputs[0].shape, node.operand(1).shape
            if result and weight:
                self._nonzero.update(result[2 - len(weight) :])
        elif node.op is aten.scaled_dot_product_attention.default:
            key, value = node.operand(1).shape, node.operand(2).shape
            if key and value:
                self._equate(key[-2], value[-2])  # rotated keys got their length by broadcasting

    def _equate(self, a: Size, b: Size) -> None:
        """Solves for the deepest term, if that gives a simpler one of the same symbols."""
        terms = [term for term in _parts(a - b, "add") if isinstance(term, Expr)]
        if not terms:
            return
        term = max(terms, key=_depth)
        solution, negated = term - (a - b), -term
        if isinstance(negated, Expr) and negated.depth < term.depth:
            term, solution = negated, -solution
        if term.depth > _depth(solution) and symbols(solution) <= term.symbols:
            self._simpler[term] = solution

    def simplified(self, shape: Shape | None) -> Shape | None:
        """The shape with each size written as the simplest one that it has to equal."""
        if shape is None or not self._simpler:
            return shape
        if shape not in self._shapes:
            self._shapes[shape] = tuple(algebra.substitute(size, self._simpler) for size in shape)
        return self._shapes[shape]

    def is_nonzero(self, size: Size) -> bool:
        """Whether PyTorch rejects every input for which this size is 0."""
        if not isinstance(size, Expr) or algebra.least(size) > 0:
            return size != 0
        if size in self._nonzero or (self._outer is not None and self._outer.is_nonzero(size)):
            return True
        if size.op == "add":
            return all(algebra.least(term) >= 0 for term in size.args) and any(map(self.is_nonzero, size.args))
        return size.op == "mul" and all(map(self.is_nonzero, size.args))


def _parts(size: Size, op: str) -> tuple[Size, ...]:
    return size.args if isinstance(size, Expr) and size.op == op else (size,)


def _depth(size: Size) -> int:
    return size.depth if isinstance(size, Expr) else 1
