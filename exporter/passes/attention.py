"""Attention as one operator, together with the splitting, repeating and caching of heads around it."""

from __future__ import annotations

from typing import Any

import torch

from exporter.ir.graph import Value
from exporter.passes import operators
from exporter.passes.rewriter import Rewriter, aten, rule, shape_of


@rule("scaled_dot_product_attention")
def share_heads(r: Rewriter, out: Value) -> Value | None:
    """attention(q, repeat(k), repeat(v)) -> attention(q, k, v, enable_gqa=True)"""
    _, query, key, value, *options, _ = r.made(out)
    if not query.rank == key.rank == value.rank == 4 or not query.shape[:2] == key.shape[:2] == value.shape[:2]:
        return None
    key, value = _unrepeated(r, key), _unrepeated(r, value)
    if key is None or value is None or key.shape[1] != value.shape[1]:
        return None
    return r.emit(aten.scaled_dot_product_attention.default, query, key, value, *options, True, shape=out.shape)


def _unrepeated(r: Rewriter, x: Any) -> Any:
    batch, heads, *rest = x.shape
    match r.made(r.made(x)[1]) if r.made(x)[:1] in (("reshape",), ("flatten.using_ints",)) else ():
        case ("expand", Value(shape=(_, int() as groups, 1, _, _)) as source, *_) if isinstance(heads, int) and groups:
            if (source.shape, r.made(x)[1].shape) == tuple((batch, groups, n, *rest) for n in (1, heads // groups)):
                return r.reshape(source, batch, groups, *rest)
    return None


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
    nonempty = tuple(map(r.is_nonzero, (batch, length, key.shape[-2])))
    present, past = (key, value), ()
    if all(nonempty) and not causal and (cache := _appended(r, key, value)):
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
    if query.dtype not in operators.FUSED_DTYPES or query.rank not in (3, 4) or key.shape[:-1] != value.shape[:-1]:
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
