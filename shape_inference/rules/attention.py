"""Attention."""

from __future__ import annotations

from shape_inference.broadcasting import broadcast_shapes
from shape_inference.expr import Number
from shape_inference.registry import shape_rule
from shape_inference.types import Shape


@shape_rule("scaled_dot_product_attention")
def attention(
    query: Shape,
    key: Shape,
    value: Shape,
    mask: Shape | None,
    dropout: float,
    causal: bool,
    scale: Number | None,
    grouped: bool,
) -> Shape:
    shared = [(*x[:-3], 1) if grouped else x[:-2] for x in (key, value)]
    return (*broadcast_shapes(query[:-2], *shared), query[-2], value[-1])
