"""Products that are matrix products or einsums under another name."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from shape_inference.einsum import einsum_labels
from symbolic.kernels import working_dtype
from symbolic.registry import decomposition


@decomposition("einsum")
def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """With one operand and nothing to sum, PyTorch returns a view, through which the operand can be written."""
    if len(operands) != 1:
        return NotImplemented
    [x] = operands
    [labels], output = einsum_labels(equation, [x.dim()])
    if set(labels) != set(output):
        return NotImplemented
    for label in output:
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            x = x.diagonal(0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return x.permute([labels.index(label) for label in output])


@decomposition("outer ger")
def outer(a: Tensor, b: Tensor) -> Tensor:
    return a[:, None] * b


@decomposition("tensordot")
def tensordot(a: Tensor, b: Tensor, a_dims: Sequence[int], b_dims: Sequence[int]) -> Tensor:
    left, right = list(string.ascii_lowercase[: a.dim()]), list(string.ascii_uppercase[: b.dim()])
    for a_dim, b_dim in zip(a_dims, b_dims):
        right[b_dim] = left[a_dim]
    result = [label for label in left + right if (label in left) != (label in right)]
    return torch.einsum("{},{}->{}".format(*map("".join, (left, right, result))), a, b)


@decomposition("inner")
def inner(a: Tensor, b: Tensor) -> Tensor:
    return tensordot(a, b, [-1], [-1]) if a.dim() and b.dim() else a * b


@decomposition("addbmm")
def addbmm(added: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    return torch.addmm(added, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@decomposition("addr")
def addr(added: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    product = outer(alpha * a, b)
    return product if beta == 0 else beta * added + product


@decomposition("bilinear")
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = torch.einsum("...i,oij,...j->...o", a, weight, b)
    return product if bias is None else product + bias


@decomposition("_scaled_dot_product_flash_attention_for_cpu")
def attention_with_normaliser(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, causal: bool, mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    result = functional.scaled_dot_product_attention(
        query, key, value, mask, dropout, causal, scale=scale, enable_gqa=True
    )
    normaliser = _scores(query, _per_query_head(key, query), causal, mask, scale).logsumexp(-1)
    return result, torch.where(normaliser.isneginf(), 0, normaliser)


def _per_query_head(x: Tensor, query: Tensor) -> Tensor:
    return x.repeat_interleave(query.shape[1] // x.shape[1], 1).to(working_dtype(x.dtype))


def _scores(query: Tensor, key: Tensor, causal: bool, mask: Tensor | None, scale: float | None) -> Tensor:
    scores = query.to(key.dtype) @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    scores = scores if mask is None else scores + mask
    return torch.where(torch.ones_like(scores, dtype=torch.bool).tril(), scores, -math.inf) if causal else scores


@decomposition("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    normaliser: Tensor,
    dropout: float,
    causal: bool,
    mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    keys, values = _per_query_head(key, query), _per_query_head(value, query)
    grad, query = grad.to(keys.dtype), query.to(keys.dtype)
    weights = (_scores(query, keys, causal, mask, scale) - normaliser[..., None]).exp()
    of_scores = weights * (grad @ values.mT - (grad * result).sum(-1, keepdim=True))
    of_scores = of_scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    groups = key.shape[1], query.shape[1] // key.shape[1]
    of_key, of_value = (x.unflatten(1, groups).sum(2) for x in (of_scores.mT @ query, weights.mT @ grad))
    return of_scores @ keys, of_key, of_value
