"""The operators that read `attention_mask`. In PyTorch they take only a mask of ones; their nodes take any."""

from __future__ import annotations

import torch
from torch import Tensor

from exporter.passes.operators import fused_operator
from shape_inference import Shape, Size, shape_rule
from symbolic import Builder, Value
from symbolic.registry import symbolic


@fused_operator("(Tensor input_ids, Tensor attention_mask, int context_length) -> (Tensor, Tensor, Tensor)")
def unpadded(input_ids: Tensor, attention_mask: Tensor, context_length: int) -> list[Tensor]:
    """The tokens with each row's padding moved to its end, their positions, and the index of each row's last token.

    It refuses padding, which the model's own attention would not leave out, and what GroupQueryAttention refuses.
    """
    (batch_size, count), length = input_ids.shape, attention_mask.shape[1]
    if not (attention_mask == 1).all():
        raise ValueError("only the file takes padding")
    if batch_size > 1 and 1 < count < length:
        raise ValueError("after its prompt, a batch takes one token at a time")
    if length > context_length:
        raise ValueError(f"the context holds {context_length} tokens")
    positions = torch.arange(length - count, length, device=input_ids.device).repeat(batch_size, 1)
    return [input_ids.clone(), positions, input_ids.new_full((batch_size, 1, 1), count - 1)]


@shape_rule(unpadded)
def _unpadded_shapes(input_ids: Shape) -> list[Shape]:
    return [input_ids, input_ids, (input_ids[0], 1, 1)]


@symbolic(unpadded)
def _unpadded(g: Builder, input_ids: Value, attention_mask: Value) -> list[Value]:
    count = input_ids.sizes[1]
    is_token = g.Slice(attention_mask, [-count], [2**62], [1])
    order = g.TopK(is_token, [count], outputs=2)[1]  # of equals, the earlier comes first
    last = g.Sub(_row_sums(g, is_token), 1)
    first_position = g.Sub(last_positions(g, attention_mask), last)
    positions = g.Add(g.Unsqueeze(first_position, [1]), g.Range(0, count, 1))
    return [g.GatherElements(input_ids, order, axis=1), positions, g.Unsqueeze(last, [1, 2])]


@fused_operator("(Tensor attention_mask, SymInt new_tokens) -> Tensor")
def earlier_tokens(attention_mask: Tensor, new_tokens: int) -> Tensor:
    return torch.tensor(attention_mask.shape[1] - new_tokens)


@symbolic(earlier_tokens)
def _earlier_tokens(g: Builder, attention_mask: Value, new_tokens: Size) -> Value:
    return g.Sub(total_length(g, attention_mask), new_tokens)


def total_length(g: Builder, attention_mask: Value) -> Value:
    return g.Gather(g.Shape(attention_mask), 1, shape=())


def last_positions(g: Builder, attention_mask: Value) -> Value:
    return g.Sub(_row_sums(g, attention_mask), 1)


def _row_sums(g: Builder, mask: Value) -> Value:
    """Without the workaround for totals beyond 2 ** 53."""
    return Value(g.emit("ReduceSum", [mask, g.const([1])], {"keepdims": 0})[0], mask.dtype)
