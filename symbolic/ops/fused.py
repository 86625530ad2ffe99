"""The operators that only the exporter's passes put into a graph."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from shape_inference import Shape, Size
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.ops.attention import as_bias
from symbolic.ops.layers import layer_norm, rms_norm
from symbolic.registry import symbolic
from symbolic.values import Value


@symbolic("split_with_sizes.default")
def split(g: Builder, x: Value, sizes: Sequence[int], dim: int) -> Sequence[Value]:
    return g.Split(x, sizes, axis=dim, outputs=len(sizes))


@symbolic("onnx_exporter::rotary")
def rotary(g: Builder, x: Value, cos: Value, sin: Value, heads: int, interleaved: bool) -> Value:
    return g.RotaryEmbedding(x, cos, sin, num_heads=heads if x.rank == 3 else None, interleaved=interleaved or None)


class Attention(NamedTuple):
    """One fused attention. Query, key and value are (batch, heads, length, depth) or (batch, length, heads * depth)."""

    query: Value
    key: Value
    value: Value
    bias: Value | None
    """(batch or 1, heads or 1, rows, columns)"""
    past: Sequence[Value]
    causal: bool
    scale: float
    heads: int
    key_heads: int
    maybe_empty: set[Size]
    """Those of the batch, the rows and the columns that may be 0."""


@symbolic("onnx_exporter::attention")
def attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    past: Sequence[Value],
    causal: bool,
    scale: float,
    heads: int,
    key_heads: int,
    nonempty: Sequence[bool],
) -> Sequence[Value]:
    batch, rows, columns = query.sizes[0], query.sizes[-2], key.sizes[-2] + (past[0].sizes[2] if past else 0)
    bias = None if mask is None else _full_bias(g, mask, batch, rows, columns)
    maybe_empty = {size for size, known in zip((batch, rows, columns), nonempty) if not known}
    return attend(g, Attention(query, key, value, bias, past, causal, scale, heads, key_heads, maybe_empty))


@replaceable
def attend(g: Builder, call: Attention) -> Sequence[Value]:
    """The result, and the present key and value if there is a past."""
    counts = {"q_num_heads": call.heads, "kv_num_heads": call.key_heads} if call.query.rank == 3 else {}
    inputs = (call.query, call.key, call.value, call.bias, *call.past)
    return g.Attention(*inputs, is_causal=call.causal or None, scale=call.scale, **counts, outputs=1 + len(call.past))


@replaceable
def attention_bias(g: Builder, mask: Value) -> Value:
    """A mask as what Attention adds to the scores."""
    return as_bias(g, mask)


def _full_bias(g: Builder, mask: Value, batch: Size, rows: Size, columns: Size) -> Value:
    """Attention broadcasts a mask only over batch and heads."""
    bias = attention_bias(g, mask)
    own = (1, 1, 1, 1, *mask.sizes)[-4:]
    full: Shape = (1 if own[0] == 1 else batch, own[1], rows, columns)
    return bias.shaped(full) if mask.shape == full else g.Expand(bias, full, shape=full)


@symbolic("onnx_exporter::skip_norm")
def skip_norm(
    g: Builder, x: Value, skip: Value, shift: Value | None, weight: Value, bias: Value | None, eps: float, centred: bool
) -> Sequence[Value]:
    total = residual_sum(g, [x, skip] if shift is None else [x, shift, skip])
    if centred:
        return [layer_norm(g, total, weight.sizes, weight, bias, eps), total]
    return [rms_norm(g, total, weight.sizes, weight, eps), total]


@replaceable
def residual_sum(g: Builder, terms: Sequence[Value]) -> Value:
    """The sum that a norm is taken of."""
    return functools.reduce(g.Add, terms)
