"""The fused operators that passes put into the IR, each with its meaning in plain PyTorch."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from shape_inference.torch_private import OpOverload

FUSED_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_library = torch.library.Library("onnx_exporter", "DEF")


def fused_operator(schema: str) -> Callable[[Callable[..., Tensor | list[Tensor]]], OpOverload]:
    def define(meaning: Callable[..., Tensor | list[Tensor]]) -> OpOverload:
        _library.define(meaning.__name__ + schema)
        _library.impl(meaning.__name__, meaning, "CompositeExplicitAutograd")
        return getattr(torch.ops.onnx_exporter, meaning.__name__).default

    return define


def by_head(x: Tensor, heads: int) -> Tensor:
    """(batch, heads, length, depth), from that or from (batch, length, heads * depth)."""
    return x if x.dim() == 4 else x.unflatten(2, (heads, x.shape[2] // heads)).transpose(1, 2)


def _laid_out_as(x: Tensor, original: Tensor) -> Tensor:
    return x if original.dim() == 4 else x.transpose(1, 2).flatten(2)


@fused_operator(
    "(Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor[] past, bool causal, float scale,"
    " int heads, int key_heads, bool[] nonempty) -> Tensor[]"
)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    past: list[Tensor],
    causal: bool,
    scale: float,
    heads: int,
    key_heads: int,
    nonempty: list[bool],
) -> list[Tensor]:
    """Given a past key and value, it also returns those with the new ones appended.

    `nonempty` tells of the batch, the queries and the keys whether they are known not to be empty.
    """
    pair = [by_head(x, key_heads) for x in (key, value)]
    present = [torch.cat(parts, 2) for parts in zip(past, pair)]
    keys, values = (x.repeat_interleave(heads // key_heads, 1) for x in present or pair)
    result = functional.scaled_dot_product_attention(by_head(query, heads), keys, values, mask, 0, causal, scale=scale)
    return [_laid_out_as(result, query), *present]


@fused_operator("(Tensor x, Tensor cos, Tensor sin, int heads, bool interleaved) -> Tensor")
def rotary(x: Tensor, cos: Tensor, sin: Tensor, heads: int, interleaved: bool) -> Tensor:
    """`cos` and `sin` are (batch, length, depth / 2)."""
    y, cos, sin = by_head(x, heads), cos[:, None], sin[:, None]
    a, b = (y[..., ::2], y[..., 1::2]) if interleaved else y.chunk(2, -1)
    turned = torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
    return _laid_out_as(turned.flatten(-2), x)


@fused_operator(
    "(Tensor x, Tensor skip, Tensor? shift, Tensor weight, Tensor? bias, float eps, bool centred) -> Tensor[]"
)
def skip_norm(
    x: Tensor, skip: Tensor, shift: Tensor | None, weight: Tensor, bias: Tensor | None, eps: float, centred: bool
) -> list[Tensor]:
    """The layer norm or RMS norm of a sum, and the sum."""
    total = (x if shift is None else x + shift) + skip
    if centred:
        return [functional.layer_norm(total, weight.shape, weight, bias, eps), total]
    return [functional.rms_norm(total, weight.shape, weight, eps), total]
