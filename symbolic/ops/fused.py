"""The operators that only the exporter's passes put into a graph."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from shape_inference import Shape, Size, algebra
from symbolic.builder import Builder
from symbolic.ops.attention import as_bias, hidden_rows
from symbolic.ops.layers import layer_norm, rms_norm
from symbolic.registry import symbolic
from symbolic.values import Value


@symbolic("split_with_sizes.default")
def split(g: Builder, x: Value, sizes: Sequence[int], dim: int) -> Sequence[Value]:
    return g.Split(x, sizes, axis=dim, outputs=len(sizes))


@symbolic("onnx_exporter::rotary")
def rotary(g: Builder, x: Value, cos: Value, sin: Value, heads: int, interleaved: bool) -> Value:
    return g.RotaryEmbedding(x, cos, sin, num_heads=heads if x.rank == 3 else None, interleaved=interleaved or None)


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
    inputs = [query, key, value, mask and _full_bias(g, mask, batch, rows, columns)]
    doubtful = {size for size, known in zip((batch, rows, columns), nonempty) if not known}
    inputs = [x and _at_least_one(g, x, doubtful) for x in inputs]
    counts = {"q_num_heads": heads, "kv_num_heads": key_heads} if query.rank == 3 else {}
    bias = inputs[3]
    if bias is not None:  # before 1.30, ONNX Runtime gives NaN for a fully masked row
        hidden = hidden_rows(g, bias).shaped((*bias.sizes[:-1], 1))
        inputs[3] = g.Where(hidden, 0.0, bias)
    results = g.Attention(*inputs, *past, is_causal=causal or None, scale=scale, **counts, outputs=1 + len(past))
    if bias is not None:
        visible = g.cast(g.Not(hidden), g.dtype)
        if query.rank == 3:
            visible = _by_feature(g, visible, value.sizes[-1] // key_heads)
        results = [g.Mul(results[0], visible), *results[1:]]
    if inputs[0] is query:
        return results
    return [g.Slice(results[0], [0, 0], [batch, rows], [0, query.rank - 2])]


def _by_feature(g: Builder, x: Value, depth: Size) -> Value:
    """(batch, heads, rows, 1), ready to broadcast against (batch, rows, heads * depth)."""
    heads = x.sizes[1]
    if heads == 1:
        return g.Squeeze(x, [1])
    return g.Reshape(g.Expand(g.Transpose(x, perm=[0, 2, 1, 3]), [depth]), [0, 0, heads * depth])


def _full_bias(g: Builder, mask: Value, batch: Size, rows: Size, columns: Size) -> Value:
    """Attention broadcasts a mask only over batch and heads."""
    bias = as_bias(g, mask)
    if mask.dtype != torch.bool:  # ONNX Runtime takes the lowest finite number for -inf
        lowest = torch.tensor(torch.finfo(g.dtype).min, dtype=g.dtype)
        bias = g.Where(g.Equal(bias, g.const(lowest)), g.const(lowest.nextafter(-lowest)), bias)
    own = (1, 1, 1, 1, *mask.sizes)[-4:]
    full: Shape = (1 if own[0] == 1 else batch, own[1], rows, columns)
    return bias.shaped(full) if mask.shape == full else g.Expand(bias, full, shape=full)


def _at_least_one(g: Builder, x: Value, doubtful: set[Size]) -> Value:
    """ONNX Runtime refuses attention over an empty batch or sequence."""
    missing = [algebra.maximum(1 - size, 0) if size in doubtful else 0 for size in x.sizes]
    if all(size == 0 for size in missing):
        return x
    padded = g.Pad(x, [0] * x.rank + missing, shape=tuple(map(algebra.add, x.sizes, missing)))
    padded.wire.declared = padded  # or the shape inference of Attention takes the unknown width for 0
    return padded


@symbolic("onnx_exporter::skip_norm")
def skip_norm(
    g: Builder, x: Value, skip: Value, shift: Value | None, weight: Value, bias: Value | None, eps: float, centred: bool
) -> Sequence[Value]:
    if g.target == "onnxruntime-cuda":
        op = "SkipLayerNormalization" if centred else "SkipSimplifiedLayerNormalization"
        inputs = [x, skip, weight, bias, shift] if centred else [x, skip, weight, shift]
        normed, _, _, summed = g.emit(op, inputs, {"epsilon": eps}, 4, "com.microsoft")
        return [Value(normed, x.dtype), Value(summed, x.dtype)]
    # From an Add, ONNX Runtime would make those kernels itself, and on the CPU they are the slower way.
    total = g.Sum(*filter(None, (x, shift, skip)))
    if centred:
        return [layer_norm(g, total, weight.sizes, weight, bias, eps), total]
    return [rms_norm(g, total, weight.sizes, weight, eps), total]
