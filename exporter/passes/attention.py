"""Attention as one operator, together with the splitting, repeating and caching of heads around it."""

from __future__ import annotations

import math
import re
from typing import Any

import torch

from exporter.ir.graph import Value
from exporter.passes import operators
from exporter.passes.matching import is_last, number, operands, scaled
from exporter.passes.rewriter import Rewriter, aten, resized, rule, shape_of
from exporter.passes.rotary import FUSED_DTYPES
from shape_inference.rules.elementwise import broadcast_shapes

_SDPA = aten.scaled_dot_product_attention.default
_MOST_MASKS = 3
_HIDING = -1e9
"""A score this low gets no weight beside any real one."""
_PRODUCT = re.compile(r"(\w*)(\w)(\w),\1(?:\3(\w)|(?P<transposed>\w)\3)->\1\2(?:\4|\5)")


@rule("scaled_dot_product_attention")
def share_heads(r: Rewriter, out: Value) -> Value | None:
    """attention(q, repeat(k), repeat(v)) -> attention(q, k, v, enable_gqa=True)"""
    _, query, key, value, *options, _ = r.made(out)
    if not query.rank == key.rank == value.rank == 4 or not query.shape[:2] == key.shape[:2] == value.shape[:2]:
        return None
    key, value = _unrepeated(r, key), _unrepeated(r, value)
    if key is None or value is None or key.shape[1] != value.shape[1]:
        return None
    return r.emit(_SDPA, query, key, value, *options, True, shape=out.shape)


def _unrepeated(r: Rewriter, x: Any) -> Any:
    batch, heads, *rest = x.shape
    match r.made(r.made(x)[1]) if r.made(x)[:1] in (("reshape",), ("flatten.using_ints",)) else ():
        case ("expand", Value(shape=(_, int() as groups, 1, _, _)) as source, *_) if isinstance(heads, int) and groups:
            if (source.shape, r.made(x)[1].shape) == tuple((batch, groups, n, *rest) for n in (1, heads // groups)):
                return r.reshape(source, batch, groups, *rest)
    return None


@rule("matmul bmm einsum")
def recognise_attention(r: Rewriter, out: Value) -> Value | None:
    """softmax(q @ k.T * scale + mask) @ v -> attention(q, k, v, mask)"""
    weights, value, transposed = _product(r, out)
    if weights is None or transposed or out.rank not in (3, 4) or out.dtype not in FUSED_DTYPES:
        return None
    if r.made(weights)[:1] == ("_to_copy",) and r.used_once(weights):
        weights = r.made(weights)[1]
    match r.made(weights):
        case ("softmax.int" | "_softmax", scores, axis, _) if is_last(axis, scores) and r.used_once(weights):
            found = _scores(r, scores, _MOST_MASKS) if weights.dtype in (out.dtype, torch.float32) else None
        case _:
            return None
    if found is None:
        return None
    query, key, scale, mask = found
    if not query.shape[:-2] == key.shape[:-2] == value.shape[:-2] or not query.dtype == scores.dtype == out.dtype:
        return None
    return r.emit(_SDPA, query, key, value, mask and _failing_where_hidden(r, mask), 0.0, False, scale, shape=out.shape)


def _product(r: Rewriter, x: Value) -> tuple[Any, Any, bool]:
    """The operands of a batched matrix product, and whether it transposes the second; or None for both."""
    match r.made(x):
        case ("matmul" | "bmm", a, b) if a.rank == b.rank > 2:
            return a, b, False
        case ("einsum", equation, (a, b), _) if found := _PRODUCT.fullmatch(equation := equation.replace(" ", "")):
            if len(set(equation) - set(",->")) == a.rank + 1 and a.shape[-1] == b.shape[-1 if found[5] else -2]:
                return a, b, found["transposed"] is not None
    return None, None, False


def _scores(r: Rewriter, scores: Any, masks: int) -> tuple[Any, Any, float, Any] | None:
    """The query, the key, the scale and the additive mask that make up these scores."""
    if not r.made(scores) or not r.used_once(scores):
        return None
    scale, product = scaled(r, scores)
    query, key, transposed = _product(r, product)
    if query is not None and r.used_once(product):
        (first, query), (second, key) = scaled(r, query), scaled(r, key)
        key = key if transposed else r.permute(key, *range(key.rank - 2), key.rank - 1, key.rank - 2)
        return query, key, scale * first * second, None
    for inner, make_mask in _maskings(r, scores) if masks else ():
        if inner.type == scores.type and (found := _scores(r, inner, masks - 1)):
            return *found[:3], make_mask(found[3])
    return None


def _maskings(r: Rewriter, scores: Value) -> list[tuple[Value, Any]]:
    """The ways to read these as other scores, masked; each with how it changes the additive mask of those.

    Only in float32 does a huge finite mask swallow the scores in the same way within the fused operator.
    """

    def combined(op: Any, *args: Any) -> Value:
        shape = broadcast_shapes(*(shape_of(x) for x in args if isinstance(x, Value)))
        return r.emit(op, *args, shape=shape, dtype=scores.dtype)

    def filling(condition: Value, fill: float, keeps: bool) -> Any:
        hidden = Value.of(torch.tensor(fill if math.isinf(fill) else torch.finfo(scores.dtype).min, dtype=scores.dtype))
        zero = Value.of(torch.zeros((), dtype=scores.dtype))
        return lambda mask: combined(aten.where.self, condition, *[mask or zero, hidden][:: 1 if keeps else -1])

    def hides(fill: Any) -> bool:
        return (number(fill) or 0) <= (_HIDING if scores.dtype == torch.float32 else -math.inf)

    match r.made(scores):
        case ("masked_fill", inner, condition, fill) if hides(fill):
            return [(inner, filling(condition, number(fill) or 0, keeps=False))]
        case ("where.self" | "where.ScalarOther", condition, Value() as inner, fill) if hides(fill):
            return [(inner, filling(condition, number(fill) or 0, keeps=True))]
    return [
        (inner, lambda mask, added=added: added if mask is None else combined(aten.add.Tensor, mask, added))
        for inner, added in operands(r, scores, "add")
        if all(isinstance(x, Value) and x.dtype == torch.float32 for x in (inner, added))
    ]


def _failing_where_hidden(r: Rewriter, mask: Value) -> Value:
    """Softmax gives NaN for a row that is masked throughout, and attention zeros, unless its mask is NaN there."""
    mask = r.reshape(mask, *(1, 1, *shape_of(mask))[-max(len(shape_of(mask)), 2) :])
    hidden = r.emit(aten.eq.Scalar, mask, -math.inf, dtype=torch.bool)
    rows = r.emit(aten.all.dim, hidden, -1, True, shape=resized(mask, -1, 1))
    return r.emit(aten.masked_fill.Scalar, mask, rows, math.nan)


@rule("scaled_dot_product_attention")
def fuse_attention(r: Rewriter, out: Value) -> Value | None:
    """One operator takes the projections as they are, and appends to the cache itself."""
    _, query, key, value, mask, dropout, causal, scale, grouped = r.made(out)
    if (
        dropout
        or not _is_fusable(query, key, value, mask, grouped)
        or (causal and (mask or not _same_length(query, key)))
    ):
        return None
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    if not isinstance(scale, int | float) or scale <= 0:
        return None
    heads, key_heads = (x.shape[1] if x.rank == 4 else 1 for x in (query, key))
    if mask is not None and mask.rank == 3 == query.rank:
        mask = r.reshape(mask, mask.shape[0], 1, *mask.shape[1:])
    batch, length = query.shape[0], query.shape[-2]
    nonempty = all(map(r.is_nonzero, (batch, length, key.shape[-2])))
    present, past = (key, value), ()
    if nonempty and not causal and (cache := _appended(r, key, value)):
        past, (key, value) = cache
    inputs = [query, key, value]
    merged = [x if x.rank == 3 else r.used_once(x) and _merged(r, x) for x in inputs]
    shape = (batch, length, heads * value.shape[-1]) if all(merged) else shape_of(out)
    args = (*(merged if all(merged) else inputs), mask, past, causal, float(scale), heads, key_heads, nonempty)
    result, *caches = r.emit_many(operators.attention, args, [shape, *(x.shape for x in present if past)], out.dtype)
    for old, new in zip(present, caches):
        r.supersede(old, new)
    if result.rank == out.rank:
        return result
    return r.permute(r.reshape(result, batch, length, heads, value.shape[-1]), 0, 2, 1, 3)


def _same_length(a: Any, b: Any) -> bool:
    return a.shape[-2] == b.shape[-2]


def _is_fusable(query: Any, key: Any, value: Any, mask: Any, grouped: bool) -> bool:
    """The operator broadcasts only the mask, and needs constant heads and depths."""
    if query.dtype not in FUSED_DTYPES or query.rank not in (3, 4) or key.shape[:-1] != value.shape[:-1]:
        return False
    if key.rank != query.rank or key.shape[0] != query.shape[0] or key.shape[-1] != query.shape[-1]:
        return False
    fixed = [size for x in (query, key, value) for size in (*x.shape[1:-2], x.shape[-1])]
    if not all(isinstance(size, int) for size in fixed) or any(0 in x.shape for x in (query, key, value)):
        return False
    fits = mask is None or (mask.dtype in (torch.bool, query.dtype) and mask.rank <= query.rank)
    return fits and (grouped or query.shape[:-2] == key.shape[:-2])


def _appended(r: Rewriter, key: Value, value: Value) -> Any:
    """The past pair and the new pair, if both tensors are one followed by the other."""
    match r.made(key), r.made(value):
        case ("cat", (old_key, new_key), 2 | -2), ("cat", (old_value, new_value), 2 | -2) if key is not value:
            parts = (old_key, old_value, new_key, new_value)
            alike = all(x.rank == 4 and x.dtype == key.dtype for x in parts) and _same_length(new_key, new_value)
            return (parts[:2], parts[2:]) if alike and r.is_nonzero(new_key.shape[2]) else None
    return None


def _merged(r: Rewriter, x: Any) -> Value | None:
    """(batch, heads, length, depth) as (batch, length, heads * depth), if that saves a transposition."""
    batch, heads, length, depth = x.shape
    width, rotations = heads * depth, r.made(x)
    if rotations[:1] == ("onnx_exporter.rotary",):
        x = rotations[1]
    match r.made(x):
        case ("permute", source, (0, 2, 1, 3)):
            merged = r.reshape(source, batch, length, width)
        case ("select.int", packed, 0, int() as index) if r.made(packed)[::2] == ("permute", (2, 0, 3, 1, 4)):
            if not isinstance(count := packed.shape[0], int):
                return None
            merged = r.narrow(
                r.reshape(r.made(packed)[1], batch, length, count * width), 2, index % count * width, width
            )
        case _:
            return None
    return r.emit(operators.rotary, merged, *rotations[2:]) if rotations[0] == "onnx_exporter.rotary" else merged
