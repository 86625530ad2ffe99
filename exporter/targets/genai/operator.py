"""`GroupQueryAttention` as an operator of the IR: its meaning in PyTorch, and its node."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from exporter.passes.operators import by_head, fused_operator, rotary
from exporter.targets.genai.padding import last_positions, total_length
from symbolic import Builder, Value
from symbolic.registry import symbolic
from symbolic.schemas import needs_opset

_WINDOW_OPSET = 24
"""ONNX Runtime 1.23, whose window holds one token more, does not load it."""


@fused_operator(
    "(Tensor query, Tensor key, Tensor value, Tensor[] past, Tensor attention_mask, Tensor[] tables, bool interleaved,"
    " Tensor? sinks, int heads, float scale, int? window, float? softcap) -> Tensor[]"
)
def cached_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: list[Tensor],
    attention_mask: Tensor,
    tables: list[Tensor],
    interleaved: bool,
    sinks: Tensor | None,
    heads: int,
    scale: float,
    window: int | None,
    softcap: float | None,
) -> list[Tensor]:
    """Causal attention to the last `window` tokens, with the present key and value. This is for a mask of ones."""
    key_heads, past_length = past[0].shape[1:3]
    if tables:
        cos, sin = (table[None, past_length : past_length + query.shape[1]] for table in tables)
        query, key = rotary(query, cos, sin, heads, interleaved), rotary(key, cos, sin, key_heads, interleaved)
    present = [torch.cat([old, by_head(new, key_heads)], 2) for old, new in zip(past, (key, value))]
    keys, values = (x.repeat_interleave(heads // key_heads, 1) for x in present)
    scores = by_head(query, heads) @ keys.mT * scale
    if softcap:
        scores = (scores / softcap).tanh() * softcap
    seen = torch.ones(scores.shape[2:], dtype=torch.bool, device=scores.device).tril(past_length)
    scores = scores.where(seen.triu(past_length + 1 - window) if window else seen, -math.inf)
    total = scores.logsumexp(-1, keepdim=True)
    if sinks is not None:
        total = total.logaddexp(sinks[:, None, None])
    return [((scores - total).exp() @ values).transpose(1, 2).flatten(2), *present]


@symbolic(cached_attention)
def _group_query_attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    past: list[Value],
    attention_mask: Value,
    tables: list[Value],
    interleaved: bool,
    sinks: Value | None,
    heads: int,
    scale: float,
    window: int | None,
    softcap: float | None,
) -> list[Value]:
    if window and g.opset < _WINDOW_OPSET:
        raise needs_opset("a sliding window", _WINDOW_OPSET)
    lengths = [g.cast(measure(g, attention_mask), torch.int32) for measure in (last_positions, total_length)]
    cos, sin = tables or (None, None)
    inputs = [*_packed(query, key, value), *past, *lengths, cos, sin, None, None, sinks]
    options = {"local_window_size": window, "softcap": softcap}
    options |= {"do_rotary": int(bool(tables)), "rotary_interleaved": int(interleaved)}
    return g.foreign(
        "com.microsoft",
        "GroupQueryAttention",
        *inputs,
        num_heads=heads,
        kv_num_heads=past[0].sizes[1],
        scale=scale,
        **{name: option for name, option in options.items() if option},
    )


def _packed(query: Value, key: Value, value: Value) -> list[Value | None]:
    """The node takes the three as one, so a `Split` that gives just them is not needed."""
    split = query.wire.node
    if not split or split.op != "Split" or split.outputs != [query.wire, key.wire, value.wire]:
        return [query, key, value]
    whole, axis = split.inputs[0], split.attributes.get("axis")
    return [Value(whole, query.dtype), None, None] if whole and axis in (2, -1) else [query, key, value]
