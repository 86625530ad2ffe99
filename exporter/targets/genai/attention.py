"""The rule that makes one operator of a layer's attention and the growth of its cache."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from exporter.ir.graph import Arg, Value
from exporter.passes.attention import appended, merged, unrepeated
from exporter.passes.matching import has_type_of, is_last, operands, scaled
from exporter.passes.merging import pack_projections
from exporter.passes.rewriter import Rewriter, Rule, aten, rule
from exporter.targets.genai.bands import Limit, limits_of
from exporter.targets.genai.operator import cached_attention
from exporter.targets.genai.tables import unrotated
from shape_inference import Size

_HEAD_SIZE_STEP = 8


class _Attention(NamedTuple):
    """Each tensor is (batch, heads, length, depth)."""

    query: Value
    key: Value
    value: Value
    mask: Arg
    scale: float
    softcap: float | None = None
    sinks: Value | None = None


class _Misfit(Exception):
    """Says why attention to a cache cannot be GroupQueryAttention."""


@dataclasses.dataclass
class Fusion:
    """The rule for one graph, and what has kept it from applying."""

    attention_mask: Value
    obstacles: list[str] = dataclasses.field(default_factory=list)

    @property
    def rule(self) -> Rule:
        return Rule(("scaled_dot_product_attention", "matmul"), self.fuse_cached_attention)

    def fuse_cached_attention(self, r: Rewriter, out: Value) -> Value | None:
        """attention(q, cat([past_k, k]), cat([past_v, v]), causal) -> cached_attention(q, k, v, past)"""
        found = _attention(r, out) if out.rank == 4 else None
        if found is None:
            return None
        present = [unrepeated(r, x) or x for x in (found.key, found.value)]
        if not (cache := appended(r, *present)):
            return None
        past, new = cache
        try:
            _require_plain_heads(found.query, *new)
            window = _window(limits_of(r, found.mask), past[0].sizes[2])
        except _Misfit as misfit:
            self.obstacles.append(str(misfit))
            return None
        batch, heads, length, depth = found.query.sizes
        query, key, tables, interleaved = unrotated(r, _rows(r, found.query), _rows(r, new[0]))
        options = (found.sinks, heads, found.scale, window, found.softcap)
        args = (query, key, _rows(r, new[1]), past, self.attention_mask, tables, interleaved, *options)
        shapes = [query.sizes, *(x.sizes for x in present)]
        result, *caches = r.emit_many(cached_attention, args, shapes, out.dtype)
        for old, fused in zip(present, caches):
            r.supersede(old, fused)
        return r.permute(r.reshape(result, batch, length, heads, depth), 0, 2, 1, 3)


@rule("linear")
def pack_attention_inputs(r: Rewriter, out: Value) -> Value | None:
    """As `pack_projections`, where nothing has to cut the product up again."""
    layers = [node for node in r.readers(r.producer(out)[1]) if node and node.op is aten.linear.default]
    readers = [reader for layer in layers for reader in r.readers(layer.outputs[0])]
    return pack_projections.apply(r, out) if all(each and each.op is cached_attention for each in readers) else None


def _rows(r: Rewriter, x: Value) -> Value:
    batch, heads, length, depth = x.sizes
    return merged(r, x) or r.reshape(r.permute(x, 0, 2, 1, 3), batch, length, heads * depth)


def _require_plain_heads(query: Value, key: Value, value: Value) -> None:
    batch, heads, length, depth = query.sizes
    if key.sizes[3] != value.sizes[3]:
        raise _Misfit(f"its keys have {key.sizes[3]} numbers a head and its values {value.sizes[3]}")
    if not isinstance(depth, int) or depth % _HEAD_SIZE_STEP:
        raise _Misfit(f"its heads have a size of {depth}, which is no multiple of {_HEAD_SIZE_STEP}")
    fixed = isinstance(heads, int) and isinstance(key.sizes[1], int)
    if not fixed or not key.type == value.type == (query.dtype, (batch, key.sizes[1], length, depth)):
        raise _Misfit("its queries, keys and values differ in more than their number of heads")


def _window(limits: set[Limit] | None, past_length: Size) -> int | None:
    """How many tokens a query sees, itself included, or None if it sees all earlier ones."""
    if limits is not None and Limit(True, past_length) in limits:
        others = limits - {Limit(True, past_length)}
        windows = [0 if limit.is_upper else past_length + 1 - limit.diagonal for limit in others]
        if all(isinstance(window, int) and window > 0 for window in windows):
            return min((window for window in windows if isinstance(window, int)), default=None)
    raise _Misfit("its attention has a bias, or a mask that is neither causal nor a sliding window")


def _attention(r: Rewriter, out: Value) -> _Attention | None:
    match r.producer(out):
        case ("scaled_dot_product_attention", query, key, value, mask, 0, False, scale, _):
            scale = query.sizes[-1] ** -0.5 if scale is None else scale
            is_plain = isinstance(scale, int | float) and scale > 0 and query.rank == key.rank == value.rank
            return _Attention(query, key, value, mask, float(scale)) if is_plain else None
        case ("matmul", weights, value) if _has_heads_of(value, out):
            scores, sinks = _before_softmax(r, weights)
            for unmasked, mask in operands(r, scores, "add"):
                if scores and has_type_of(unmasked, scores) and (found := _product(r, unmasked, value, mask)):
                    return found._replace(sinks=sinks)
    return None


def _has_heads_of(x: Value, other: Value) -> bool:
    return x.rank == other.rank and x.sizes[:2] == other.sizes[:2]


def _product(r: Rewriter, scores: Value, value: Value, mask: Arg) -> _Attention | None:
    """Attention with the scores `q @ k.T * scale`, which may be capped as `tanh(scores / cap) * cap`."""
    scale, product = scaled(r, scores)
    softcap = None
    if r.producer(product)[:1] == ("tanh",):
        softcap, (inner, product) = scale, scaled(r, r.producer(product)[1])
        scale = inner * softcap
    match r.producer(product):
        case ("matmul", query, key) if _has_heads_of(query, value) and _has_heads_of(key, value):
            return _Attention(query, r.permute(key, 0, 1, 3, 2), value, mask, scale, softcap)
    return None


def _before_softmax(r: Rewriter, weights: Value) -> tuple[Value | None, Value | None]:
    """The scores, and the sinks: a further score for each head, which takes its share of the weight and is dropped."""
    match r.producer(weights):
        case ("slice", whole, axis, 0 | None, -1, 1) if is_last(axis, whole):
            match r.producer(_softmax_operand(r, whole)):
                case ("cat", (scores, column), axis) if is_last(axis, whole) and has_type_of(scores, weights):
                    sinks = _by_head(r, column)
                    return (scores, sinks) if sinks else (None, None)
    return _softmax_operand(r, weights), None


def _softmax_operand(r: Rewriter, weights: Value) -> Value | None:
    """Without the maximum that may have been taken off it, which changes nothing."""
    match r.producer(weights):
        case ("softmax.int" | "_softmax", scores, axis, _) if is_last(axis, scores) and has_type_of(scores, weights):
            match r.producer(scores):
                case ("sub", whole, Value(shape=(*_, 1)), 1) if has_type_of(whole, scores):
                    return whole
            return scores
    return None


def _by_head(r: Rewriter, column: Value) -> Value | None:
    """The vector that a tensor of shape (batch, heads, length, 1) repeats."""
    match r.producer(column):
        case ("expand", source, *_) if source.shape == (1, column.sizes[1], 1, 1):
            return r.reshape(source, column.sizes[1])
    return None
