"""Attention with a mask, spelled so that ONNX Runtime's CUDA provider picks a fused kernel and keeps its meaning.

That provider uses FlashAttention only without a mask, the memory-efficient kernel only if the number of keys divides
by 4, and otherwise three separate kernels.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import torch

from shape_inference import Expr, algebra
from symbolic.builder import Builder
from symbolic.dialect import workaround
from symbolic.ops import fused
from symbolic.ops.fused import Attention
from symbolic.values import Value

_KEY_ALIGNMENT, _DEPTH_ALIGNMENT = 4, 8
_HIDING = -6e4
"""A bias this low leaves a key no weight beside one whose bias is 0. float16 holds nothing much lower."""
_HUGE, _SHRINKING = -1e29, 2.0**-40

Results = Sequence[Value]


@workaround(fused.attention_bias)
def huge_masks(plain: Callable[..., Value], g: Builder, mask: Value) -> Value:
    """A row with no bias above -1e30 gives zeros. Scaled down, such biases keep their order and still swamp a score."""
    bias = plain(g, mask)
    if mask.dtype == torch.bool or bias.dtype == torch.float16:
        return bias
    return g.Where(g.Less(bias, _HUGE), g.Mul(bias, _SHRINKING), bias)


@workaround(fused.attend)
def fused_kernels(plain: Callable[..., Results], g: Builder, call: Attention) -> Results:
    """A mask is dropped at run time if it hides nothing, or just the future. Otherwise the keys are aligned."""
    depth = call.query.sizes[-1] // (call.heads if call.query.rank == 3 else 1)
    if call.bias is None or depth % _DEPTH_ALIGNMENT != 0:
        return plain(g, call)
    run = _with_aligned_keys(plain, g, call, call.bias)
    for causal in _likely_patterns(call, call.bias):
        unmasked = functools.partial(plain, g, call._replace(bias=None, causal=causal))
        run = functools.partial(g.branch, _has_pattern(g, call.bias, causal), unmasked, run)
    return run()


def _likely_patterns(call: Attention, bias: Value) -> list[bool]:
    """For each mask worth testing for, whether it is the causal one or the one that hides nothing.

    A bias for each head is a learned one. A file with fixed sizes gets no If, which would rule out a CUDA graph.
    """
    _, heads, rows, _ = bias.sizes
    if heads != 1 or not any(isinstance(size, Expr) for size in bias.sizes):
        return []
    if rows == 1 or rows != call.key.sizes[-2]:
        return [False]
    return [True] if call.past else [True, False]


def _has_pattern(g: Builder, bias: Value, causal: bool) -> Value:
    fits = g.Equal(bias, 0)
    if causal:
        *_, rows, columns = bias.sizes
        is_past = g.LessOrEqual(g.Range(0, columns, 1), g.Unsqueeze(g.Range(columns - rows, columns, 1), [1]))
        fits = g.Or(g.And(is_past, fits), g.And(g.Not(is_past), g.Less(bias, _HIDING)))
    return g.Equal(g.reduce("ReduceSum", g.cast(g.Not(fits), torch.float32), None, keepdims=True), 0)


def _with_aligned_keys(
    plain: Callable[..., Results], g: Builder, call: Attention, bias: Value
) -> Callable[[], Results]:
    """Builds the call with up to three more keys, all hidden. What layers share is built at once, outside any If."""
    columns = bias.sizes[-1]
    extra = algebra.mod(-columns, _KEY_ALIGNMENT)
    if extra == 0:
        return functools.partial(plain, g, call)
    hidden = g.Expand(g.const(-math.inf, bias.dtype), [*bias.sizes[:-1], extra])
    longer_bias = g.Concat(bias, hidden, axis=-1, shape=(*bias.sizes[:-1], columns + extra))
    amounts = g.numbers([0] * (2 * call.key.rank - 2) + [extra, 0])
    end = g.vector(columns)

    def longer(x: Value) -> Value:
        padded = g.Pad(x, amounts, shape=(*x.sizes[:-2], x.sizes[-2] + extra, x.sizes[-1]))
        padded.wire.declared = padded  # or the shape inference of Attention takes the unknown width for 0
        return padded

    def build() -> Results:
        result, *present = plain(g, call._replace(key=longer(call.key), value=longer(call.value), bias=longer_bias))
        return [result, *(g.Slice(x, [0], end, [2]) for x in present)]

    return build
