"""Ops that sort elements, or choose them by rank or by place."""

from __future__ import annotations

from shape_inference.axes import replaced
from shape_inference.expr import Size
from shape_inference.generic_rules import same_shape, same_shape_twice
from shape_inference.registry import InferredShape, shape_rule
from shape_inference.rules.reductions import reduced_with_indices
from shape_inference.types import AnyShape, Unranked

shape_rule("tril triu flip roll")(same_shape)
shape_rule("sort")(same_shape_twice)
shape_rule("median.dim nanmedian.dim mode")(reduced_with_indices)


@shape_rule("topk")
def topk(x: AnyShape, k: Size, dim: int) -> list[InferredShape]:
    return [x if isinstance(x, Unranked) else replaced(x, dim, k)] * 2


@shape_rule("kthvalue")
def kthvalue(x: AnyShape, k: Size, dim: int, keepdim: bool) -> list[InferredShape]:
    return reduced_with_indices(x, dim, keepdim)
