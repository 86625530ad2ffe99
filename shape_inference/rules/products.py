"""Matrix products and einsum."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference.algebra import broadcast
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.einsum import einsum_labels
from shape_inference.expr import Size
from shape_inference.registry import InferredShape, shape_rule
from shape_inference.types import AnyShape, Shape, Unranked


@shape_rule("matmul mm bmm mv dot _int_mm")
def matmul(a: Shape, b: Shape) -> Shape:
    if len(b) == 1:
        return a[:-1]
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], b[-1])


@shape_rule("addmm baddbmm addmv")
def added_product(added: Shape, a: Shape, b: Shape) -> Shape:
    return matmul(a, b)


@shape_rule("_grouped_mm transformers::grouped_mm_fallback")
def grouped_product(a: Shape, b: Shape, ends: Shape | None) -> Shape:
    groups = () if len(a) != len(b) else ends or a[:1]
    return (*groups, a[-2], b[-1])


@shape_rule("linear")
def linear(x: AnyShape, weight: Shape) -> InferredShape:
    return Unranked(x.rank + len(weight) - 2) if isinstance(x, Unranked) else (*x[:-1], *weight[:-1])


@shape_rule("einsum")
def einsum(equation: str, shapes: Sequence[Shape]) -> Shape:
    terms, output = einsum_labels(equation, list(map(len, shapes)))
    sizes: dict[str, Size] = {}
    for term, shape in zip(terms, shapes):
        for label, size in zip(term, shape):
            sizes[label] = broadcast(sizes.get(label, 1), size)
    return tuple(sizes[label] for label in output)
