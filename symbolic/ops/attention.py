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
    bias = None if mask is None else as_bias(g, mask)
    if causal:
        rows, columns = (g.Range(0, x.sizes[-2], 1) for x in (query, key))
        past = as_bias(g, g.LessOrEqual(columns, g.Unsqueeze(rows, [1])))
        bias = past if bias is None else g.Add(bias, past)
    weights = g.Softmax(scores if bias is None else g.Add(scores, bias), axis=-1)
    if dropout:
        weights = dropped(g, weights, dropout)
    result = product(g, weights.shaped(scores.shape), value)
    if mask is None or bias is None:
        return result
    return g.Where(hidden_rows(g, bias), 0.0, result)  # the softmax of a fully masked row is NaN


def hidden_rows(g: Builder, bias: Value) -> Value:
    """Whether each row of the bias hides every key. The last axis stays, with size 1."""
    return g.Equal(reduce(g, "ReduceMax", bias, -1, keepdim=True), -math.inf)


def as_bias(g: Builder, mask: Value) -> Value:
    return g.Where(mask, g.const(0.0, g.dtype), -math.inf) if mask.dtype == torch.bool else g.cast(mask, g.dtype)


def _grouped_product(g: Builder, a: Value, b: Value) -> Value:
    """Heads of `a` that share a head of `b` are stacked as rows, so that `b` is not copied."""
    (*batch, heads, rows, depth), groups = a.sizes, b.sizes[-3]
    product = matmul(g, g.reshape(a, [*batch, groups, rows if heads == groups else heads // groups * rows, depth]), b)
    return g.reshape(product, [*product.sizes[:-3], heads, rows, b.sizes[-1]])
