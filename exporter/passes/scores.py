"""Attention that a model spells out as two products around a softmax."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import torch

from exporter.ir.graph import Value
from exporter.passes.matching import is_last, number, operands, scaled
from exporter.passes.operators import FUSED_DTYPES
from exporter.passes.rewriter import Rewriter, aten, resized, rule
from shape_inference.axes import swapped
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.torch_private import OpOverload

_MOST_MASKS = 3
HIDING = -1e9
"""A score this low gets no weight beside any real one."""
_SWALLOWING = -1e30
"""In float32, adding this to a score is the same as replacing the score by it."""
_PRODUCT = re.compile(r"(\w*)(\w)(\w),\1(?:\3(\w)|(?P<transposed>\w)\3)->\1\2(?:\4|\5)")
"""An einsum that is a batched matrix product: `...ij,...jk->...ik`, or with its second operand transposed."""


class _Fill(NamedTuple):
    """Scores become `number` where `condition` is `where`."""

    condition: Value
    where: bool
    number: float


class _Product(NamedTuple):
    """The batched matrix product `left @ right`, or `left @ right.mT`."""

    left: Value
    right: Value
    transposed: bool


class _Scores(NamedTuple):
    """`query @ key.T * scale`, after which each of `masks` is added or filled in."""

    query: Value
    key: Value
    scale: float
    masks: tuple[Value | _Fill, ...] = ()


@rule("matmul bmm einsum")
def recognise_attention(r: Rewriter, out: Value) -> Value | None:
    """softmax(q @ k.T * scale + mask) @ v -> attention(q, k, v, mask)"""
    product = _product(r, out)
    if product is None or product.transposed or out.rank not in (3, 4) or out.dtype not in FUSED_DTYPES:
        return None
    weights, value = product.left, product.right
    if r.producer(weights)[:1] == ("_to_copy",) and r.used_once(weights):
        weights = r.producer(weights)[1]
    match r.producer(weights):
        case ("softmax.int" | "_softmax", scores, axis, _) if is_last(axis, scores) and r.used_once(weights):
            found = _scores(r, scores, _MOST_MASKS) if weights.dtype in (out.dtype, torch.float32) else None
        case _:
            return None
    if found is None or not _can_be_added(found.masks, out.dtype):
        return None
    query, key, scale, masks = found
    if not query.sizes[:-2] == key.sizes[:-2] == value.sizes[:-2] or not query.dtype == scores.dtype == out.dtype:
        return None
    mask = _failing_where_hidden(r, _additive(r, masks, out.dtype)) if masks else None
    return r.emit(
        aten.scaled_dot_product_attention.default, query, key, value, mask, 0.0, False, scale, shape=out.shape
    )


def _product(r: Rewriter, x: Value) -> _Product | None:
    match r.producer(x):
        case ("matmul" | "bmm", a, b) if a.rank == b.rank > 2:
            return _Product(a, b, transposed=False)
        case ("einsum", equation, (a, b), _) if found := _PRODUCT.fullmatch(equation := equation.replace(" ", "")):
            transposed = found["transposed"] is not None
            if len(set(equation) - set(",->")) == a.rank + 1 and a.sizes[-1] == b.sizes[-1 if transposed else -2]:
                return _Product(a, b, transposed)
    return None


def _scores(r: Rewriter, scores: Value, most_masks: int) -> _Scores | None:
    if not r.used_once(scores):
        return None
    scale, unscaled = scaled(r, scores)
    product = _product(r, unscaled)
    if product is not None and r.used_once(unscaled):
        (first, query), (second, key) = scaled(r, product.left), scaled(r, product.right)
        if not product.transposed:
            key = r.permute(key, *swapped(range(len(key.sizes)), -1, -2))
        return _Scores(query, key, scale * first * second)
    if most_masks == 0:
        return None
    for inner, mask in _maskings(r, scores):
        if inner.type == scores.type and (found := _scores(r, inner, most_masks - 1)):
            return found._replace(masks=(*found.masks, mask))
    return None


def _maskings(r: Rewriter, scores: Value) -> list[tuple[Value, Value | _Fill]]:
    """The ways to read these as other scores with a mask."""
    match r.producer(scores):
        case ("masked_fill", inner, condition, fill):
            return [(inner, _Fill(condition, True, number(fill) or 0))]
        case ("where.self" | "where.ScalarOther", condition, Value() as inner, fill):
            return [(inner, _Fill(condition, False, number(fill) or 0))]
    return [(a, b) for a, b in operands(r, scores, "add") if isinstance(a, Value) and isinstance(b, Value)]


def _can_be_added(masks: tuple[Value | _Fill, ...], dtype: torch.dtype) -> bool:
    """How a finite mask rounds the scores decides a fully masked row, and only in float32 is that the same if fused."""
    if dtype != torch.float32:
        return all(isinstance(mask, _Fill) and mask.number == -math.inf for mask in masks)
    highest = HIDING if len(masks) == 1 else _SWALLOWING
    return all(mask.number <= highest if isinstance(mask, _Fill) else mask.dtype == dtype for mask in masks)


def _additive(r: Rewriter, masks: tuple[Value | _Fill, ...], dtype: torch.dtype) -> Value:
    """One tensor which, added to the scores, does what all the masks do."""

    def combined(op: OpOverload, *args: Value) -> Value:
        return r.emit(op, *args, shape=broadcast_shapes(*(x.sizes for x in args)), dtype=dtype)

    total = zero = Value.of(torch.zeros((), dtype=dtype))
    for mask in masks:
        if isinstance(mask, _Fill):
            fill = Value.of(torch.tensor(min(mask.number, _SWALLOWING), dtype=dtype))
            total = combined(aten.where.self, mask.condition, *((fill, total) if mask.where else (total, fill)))
        else:
            total = mask if total is zero else combined(aten.add.Tensor, total, mask)
    return total


def _failing_where_hidden(r: Rewriter, mask: Value) -> Value:
    """Softmax gives NaN for a row that is masked throughout, and attention zeros, unless its mask is NaN there."""
    mask = r.reshape(mask, *broadcast_shapes(mask.sizes, (1, 1)))
    hidden = r.emit(aten.eq.Scalar, mask, -math.inf, dtype=torch.bool)
    rows = r.emit(aten.all.dim, hidden, -1, True, shape=resized(mask, -1, 1))
    return r.emit(aten.masked_fill.Scalar, mask, rows, math.nan)
