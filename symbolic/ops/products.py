"""Matrix products and einsum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from shape_inference import Number, Shape, algebra
from shape_inference.einsum import einsum_labels
from shape_inference.rules import products as shapes
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.ops.movement import broadcast_to, permute, stack, transpose
from symbolic.registry import symbolic
from symbolic.values import Unsupported, Value


@symbolic("matmul mm bmm mv dot _int_mm")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    return matrix_product(g, g.cast(a, g.dtype), g.cast(b, g.dtype))


@replaceable
def matrix_product(g: Builder, a: Value, b: Value) -> Value:
    return g.MatMul(a, b, shape=product_shape(a, b))


def product_shape(a: Value, b: Value) -> Shape | None:
    return None if a.shape is None or b.shape is None else shapes.matmul(a.shape, b.shape)


@symbolic("linear")
def linear(g: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    if bias is not None and all(map(_is_float_matrix, (x, weight))) and bias.shape == weight.sizes[:1]:
        return g.Gemm(x, weight, bias, transB=1)
    product = matmul(g, x, transpose(g, weight, 0, -1))
    return product if bias is None else g.Add(product, g.cast(bias, g.dtype))


def _is_float_matrix(x: Value) -> bool:
    return x.dtype.is_floating_point and x.shape is not None and x.rank == 2


@symbolic("addmm.default baddbmm.default addmv")
def added_product(g: Builder, added: Value, a: Value, b: Value, beta: Number, alpha: Number) -> Value:
    product = _scaled(g, matmul(g, a, b), alpha)
    return product if beta == 0 else g.Add(product, _scaled(g, g.cast(added, g.dtype), beta))


def _scaled(g: Builder, x: Value, factor: Number) -> Value:
    return x if factor == 1 else g.Mul(x, factor)


@symbolic("_grouped_mm transformers::grouped_mm_fallback")
def grouped_product(g: Builder, a: Value, b: Value, ends: Value | None, bias: Value | None = None) -> Value:
    """The experts of a mixture. A 3-D operand has a matrix for each group, and a 2-D one is cut at `ends`."""
    if bias is not None:
        raise Unsupported("a grouped product with a bias is not supported; add the bias to its result")
    if ends is None:
        return matmul(g, a, b)
    (groups,) = ends.sizes
    if not isinstance(groups, int):
        raise Unsupported("the number of groups varies; give the offsets a fixed length")
    ends = g.cast(ends, torch.int64)

    def cut(x: Value, axis: int) -> Sequence[Value]:
        """There is one part more, for what lies past the last group."""
        sizes = g.Sub(g.Concat(ends, g.vector(x.sizes[axis]), axis=0), g.Pad(ends, [1, 0]))
        return g.Split(x, sizes, axis=axis, outputs=groups + 1)

    def matrices(x: Value) -> Sequence[Value]:
        """Separate products, because a runtime then prepares constant weights once and skips idle experts."""
        if x.constant is not None:
            return [g.Gather(x, group) for group in range(groups)]
        return g.Split(g.Flatten(x, axis=2), [x.sizes[1]] * groups, outputs=groups)

    if a.rank == b.rank:
        return stack(g, list(map(g.MatMul, cut(a, 1)[:-1], cut(b, 0))), 0)
    axis = a.rank - 2
    *parts, rest = cut(b if axis else a, axis)
    products = map(g.MatMul, matrices(a), parts) if axis else map(g.MatMul, parts, matrices(b))
    unused = (a.sizes[1], g.size(rest, 1)) if axis else (g.size(rest, 0), b.sizes[2])
    return g.Concat(*products, g.Expand(g.const(0, g.dtype), unused), axis=axis)


class _Term(NamedTuple):
    """An operand of einsum, with a letter for each axis."""

    value: Value
    labels: str

    def sizes(self, labels: Sequence[str]) -> Shape:
        return tuple(self.value.sizes[self.labels.index(label)] for label in labels)


@symbolic("einsum")
def einsum(g: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """As matrix products, which every runtime has and which broadcast as PyTorch does."""
    inputs, output = einsum_labels(equation, [x.rank for x in operands])
    terms = [_diagonals(g, _Term(g.cast(x, g.dtype), labels)) for x, labels in zip(operands, inputs)]
    result = terms.pop(0)
    while terms:
        partner = terms.pop(max(range(len(terms)), key=lambda i: len(set(terms[i].labels) & set(result.labels))))
        result = _contract(g, result, partner, output + "".join(term.labels for term in terms))
    return _arranged(g, result, output)


def _diagonals(g: Builder, term: _Term) -> _Term:
    for label in term.labels:
        while term.labels.count(label) > 1:
            first, last = term.labels.index(label), term.labels.rindex(label)
            others = [axis for axis in range(len(term.labels)) if axis not in (first, last)]
            labels = "".join(term.labels[axis] for axis in others) + label
            *outer, size = shape = term.sizes(labels)
            flat = g.reshape(permute(g, term.value, [*others, first, last]), [*outer, size * size])
            term = _Term(g.Slice(flat, [0], [size * size], [-1], [size + 1], shape=shape), labels)
    return term


def _arranged(g: Builder, term: _Term, labels: Sequence[str]) -> Value:
    """The term with these axes in this order, summed over its others."""
    x, kept = term.value, [label for label in term.labels if label in labels]
    if summed := [axis for axis, label in enumerate(term.labels) if label not in labels]:
        x = g.cast(x, torch.int64) if x.dtype == torch.bool else x
        x = g.reduce("ReduceSum", x, summed, shape=term.sizes(kept))
    return permute(g, x, [kept.index(label) for label in labels])


def _contract(g: Builder, a: _Term, b: _Term, needed: str) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows, columns = ([label for label in x.labels if label in needed and label not in batch] for x in (a, b))
    depths = tuple(map(algebra.broadcast, a.sizes(inner), b.sizes(inner)))

    def matrices(term: _Term, *groups: list[str]) -> Value:
        x = _arranged(g, term, [*batch, *groups[0], *groups[1]])
        first, second = (depths if group is inner else term.sizes(group) for group in groups)
        if (full := (*term.sizes(batch), *first, *second)) != x.shape:
            x = broadcast_to(g, x, full).shaped(full)
        return g.reshape(x, [*term.sizes(batch), algebra.prod(first), algebra.prod(second)])

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    product = matmul(g, left, right) if inner else g.Mul(left, right)
    sizes = (*product.sizes[:-2], *a.sizes(rows), *b.sizes(columns))
    return _Term(g.reshape(product, sizes), "".join(batch + rows + columns))
