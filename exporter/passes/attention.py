"""Attention as one operator, together with the splitting, repeating and caching of heads around it."""

from __future__ import annotations

import torch

from exporter.ir.graph import Value
from exporter.passes import operators
from exporter.passes.rewriter import Rewriter, aten, rule

_KeyAndValue = tuple[Value, Value]


@rule("scaled_dot_product_attention")
def share_heads(r: Rewriter, out: Value) -> Value | None:
    """attention(q, repeat(k), repeat(v)) -> attention(q, k, v, enable_gqa=True)"""
    _, query, key, value, *options, _ = r.producer(out)
    if not query.rank == key.rank == value.rank == 4 or not query.sizes[:2] == key.sizes[:2] == value.sizes[:2]:
        return None
    key, value = unrepeated(r, key), unrepeated(r, value)
    if key is None or value is None or key.sizes[1] != value.sizes[1]:
        return None
    return r.emit(
        aten.scaled_dot_product_attention.default, query, key, value, *options, True, shape=out.shape, dtype=out.dtype
    )


def unrepeated(r: Rewriter, x: Value) -> Value | None:
    """The tensor of which `x` repeats each head several times in a row."""
    batch, heads, *rest = x.sizes
    match r.producer(x):
        case ("reshape" | "flatten.using_ints", expanded, *_) if isinstance(heads, int):
            match r.producer(expanded):
                case ("expand", Value(shape=(_, int() as groups, 1, _, _)) as source, *_) if groups:
                    repeats = heads // groups
                    if source.shape == (batch, groups, 1, *rest) and expanded.shape == (batch, groups, repeats, *rest):
                        return r.reshape(source, batch, groups, *rest)
    return None


@rule("scaled_dot_product_attention")
def fuse_attention(r: Rewriter, out: Value) -> Value | None:
    """attention(by_head(q), cat([past_k, by_head(k)]), cat([past_v, by_head(v)])) -> fused(q, k, v, past)

    The fused operator takes the projections as they are, and appends to the cache itself.
    """
    _, query, key, value, mask, dropout, causal, scale, grouped = r.producer(out)
    if dropout or not _is_fusable(query, key, value, mask, grouped):
        return None
    if out.type != (query.dtype, (*query.sizes[:-1], value.sizes[-1])):
        return None
    if causal and (mask is not None or not _same_length(query, key)):
        return None
    scale = query.sizes[-1] ** -0.5 if scale is None else scale
    if not isinstance(scale, int | float) or scale <= 0:
        return None
    heads, key_heads = (x.sizes[1] if x.rank == 4 else 1 for x in (query, key))
    if mask is not None and mask.rank == 3 == query.rank:
        mask = r.reshape(mask, mask.sizes[0], 1, *mask.sizes[1:])
    batch, length = query.sizes[0], query.sizes[-2]
    nonempty = tuple(map(r.is_nonzero, (batch, length, key.sizes[-2])))
    past: tuple[Value, ...] = ()
    present: tuple[Value, ...] = ()
    if all(nonempty) and not causal and (cache := appended(r, key, value)):
        present = (key, value)
        past, (key, value) = cache
    inputs, shape = [query, key, value], out.sizes
    rows = [merged(r, x) for x in inputs]
    if all(rows):
        inputs, shape = rows, (batch, length, heads * value.sizes[-1])
    args = (*inputs, mask, past, causal, float(scale), heads, key_heads, nonempty)
    result, *caches = r.emit_many(operators.attention, args, [shape, *(x.sizes for x in present)], out.dtype)
    for old, new in zip(present, caches):
        r.supersede(old, new)
    if result.rank == out.rank:
        return result
    return r.permute(r.reshape(result, batch, length, heads, value.sizes[-1]), 0, 2, 1, 3)


def _same_length(a: Value, b: Value) -> bool:
    return a.sizes[-2] == b.sizes[-2]


def _is_fusable(query: Value, key: Value, value: Value, mask: Value | None, grouped: bool) -> bool:
    """The operator broadcasts only the mask, and needs constant heads and depths."""
    if query.dtype not in operators.FUSED_DTYPES or query.rank not in (3, 4) or key.sizes[:-1] != value.sizes[:-1]:
        return False
    if (
        key.dtype != query.dtype
        or key.rank != query.rank
        or key.sizes[0] != query.sizes[0]
        or key.sizes[-1] != query.sizes[-1]
    ):
        return False
    fixed = [size for x in (query, key, value) for size in (*x.sizes[1:-2], x.sizes[-1])]
    if not all(isinstance(size, int) for size in fixed) or any(0 in x.sizes for x in (query, key, value)):
        return False
    fits = mask is None or (mask.dtype in (torch.bool, query.dtype) and len(mask.sizes) <= len(query.sizes))
    return fits and (grouped or query.sizes[:-2] == key.sizes[:-2])


def appended(r: Rewriter, key: Value, value: Value) -> tuple[_KeyAndValue, _KeyAndValue] | None:
    """The past pair and the new pair, if both tensors are one followed by the other."""
    match r.producer(key), r.producer(value):
        case ("cat", (old_key, new_key), 2 | -2), ("cat", (old_value, new_value), 2 | -2) if key is not value:
            parts = (old_key, old_value, new_key, new_value)
            alike = all(x.rank == 4 and x.dtype == key.dtype for x in parts) and _same_length(new_key, new_value)
            return (parts[:2], parts[2:]) if alike and r.is_nonzero(new_key.sizes[2]) else None
    return None


def merged(r: Rewriter, x: Value) -> Value | None:
    """(batch, heads, length, depth) as (batch, length, heads * depth), if that saves a transposition."""
    if x.rank == 3:
        return x
    if not r.used_once(x):
        return None
    batch, heads, length, depth = x.sizes
    width = heads * depth
    rotation = None
    if r.producer(x) and r.operator(x) is operators.rotary:
        _, x, *rotation = r.producer(x)
    match r.producer(x):
        case ("permute", source, (0, 2, 1, 3)):
            rows = r.reshape(source, batch, length, width)
        case ("select.int", packed, 0, int() as index) if r.producer(packed)[::2] == ("permute", (2, 0, 3, 1, 4)):
            if not isinstance(count := packed.sizes[0], int):
                return None
            projections = r.reshape(r.producer(packed)[1], batch, length, count * width)
            rows = r.narrow(projections, 2, index % count * width, width)
        case _:
            return None
    return rows if rotation is None else r.emit(operators.rotary, rows, *rotation)
