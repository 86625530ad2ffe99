"""Ops that reduce axes."""

from __future__ import annotations

from shape_inference.algebra import maximum
from shape_inference.axes import Dims, listed, reduced_shape
from shape_inference.expr import Number
from shape_inference.registry import InferredShape, shape_rule
from shape_inference.types import AnyShape, Shape, Unranked


@shape_rule(
    "sum.dim_IntList mean.dim prod.dim_int amax amin argmax argmin any.default any.dim all.default all.dim logsumexp"
)
def reduced(x: AnyShape, dims: Dims = None, keepdim: bool = False) -> InferredShape:
    axes = listed(dims)
    if axes is None and not keepdim:
        return ()
    if isinstance(x, Unranked):
        return Unranked(maximum(x.rank - len(axes), 0)) if axes and not keepdim else x
    return reduced_shape(x, dims, keepdim)


@shape_rule("sum.default mean.default prod.default max.default min.default")
def reduced_to_scalar() -> Shape:
    return ()


@shape_rule("any.dims all.dims")
def reduced_unless_no_axes(x: AnyShape, dims: Dims, keepdim: bool) -> InferredShape:
    return x if dims == () else reduced(x, dims, keepdim)


@shape_rule("max.dim min.dim")
def reduced_with_indices(x: AnyShape, dim: int, keepdim: bool) -> list[InferredShape]:
    return [reduced(x, dim, keepdim)] * 2


@shape_rule("var.correction")
def variance(x: AnyShape, dims: Dims, correction: Number | None, keepdim: bool) -> InferredShape:
    return reduced(x, dims, keepdim)


@shape_rule("linalg_vector_norm")
def vector_norm(x: AnyShape, order: Number, dims: Dims, keepdim: bool) -> InferredShape:
    return reduced(x, dims, keepdim)
