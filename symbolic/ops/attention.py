"""Scaled dot-product attention."""

from __future__ import annotations

import math

import torch

from shape_inference import Number, algebra
from symbolic.builder import Builder
from symbolic.ops.layers import dropped
from symbolic.ops.movement import transpose
from symbolic.ops.products import matmul
from symbolic.ops.reductions import reduce
from symbolic.registry import symbolic
from symbolic.values import Value


@symbolic("scaled_dot_product_attention")
def attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: Number | None,
    grouped: bool,
) -> Value:
    product = _grouped_product if grouped else matmul
    if scale is None:
        scale = algebra.truediv(1, algebra.float_function("sqrt", algebra.maximum(query.sizes[-1], 1)))
    scores = product(g, query if scale == 1 else g.Mul(query, scale), transpose(g, key, -1, -2))
    kept = mask
    if causal:
        rows, columns = (g.Range(0, x.sizes[-2], 1) for x in (query, key))
        kept = g.LessOrEqual(columns, g.Unsqueeze(rows, [1]))
        if mask is not None:
            kept = mask = g.And(mask, kept) if mask.dtype == torch.bool else g.Where(kept, mask, -math.inf)
    weights = g.Softmax(scores if kept is None else g.Add(scores, _finite_bias(g, kept)), axis=-1)
    if dropout:
        weights = dropped(g, weights, dropout)
    result = product(g, weights.shaped(scores.shape), value)
    if mask is None:
        return result
    if mask.dtype == torch.bool and g.dtype != torch.float16:
        return g.Mul(result, g.cast(_visible_rows(g, mask), g.dtype))
    if mask.dtype != torch.bool and not g.exposure.meets_non_finite():
        return result
    return g.Where(hidden_rows(g, as_bias(g, mask)), 0.0, result)  # the softmax of a row of -inf is NaN


def _finite_bias(g: Builder, mask: Value) -> Value:
    """Quantisers have no scale for -inf. Only in float16 can a real score come near the lowest finite number."""
    if mask.dtype != torch.bool or g.dtype == torch.float16:
        return as_bias(g, mask)
    return g.Where(mask, g.const(0.0, g.dtype), torch.finfo(g.dtype).min)


def _visible_rows(g: Builder, mask: Value) -> Value:
    """1 for each row that sees a key, and 0 for the others. The last axis stays, with size 1."""
    return g.Min(reduce(g, "ReduceSum", g.cast(mask, torch.float32), -1, keepdim=True), 1)


def hidden_rows(g: Builder, bias: Value) -> Value:
    """Whether each row of the bias hides every key. ReduceMax of -inf itself is finite in some runtimes."""
    return g.Less(_visible_rows(g, g.Not(g.Equal(bias, -math.inf))), 0.5)


def as_bias(g: Builder, mask: Value) -> Value:
    return g.Where(mask, g.const(0.0, g.dtype), -math.inf) if mask.dtype == torch.bool else g.cast(mask, g.dtype)


def _grouped_product(g: Builder, a: Value, b: Value) -> Value:
    """Heads of `a` that share a head of `b` are stacked as rows, so that `b` is not copied."""
    (*batch, heads, rows, depth), groups = a.sizes, b.sizes[-3]
    product = matmul(g, g.reshape(a, [*batch, groups, rows if heads == groups else heads // groups * rows, depth]), b)
    return g.reshape(product, [*product.sizes[:-3], heads, rows, b.sizes[-1]])
