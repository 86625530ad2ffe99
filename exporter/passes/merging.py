"""Several nodes that one kernel can serve."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from exporter.ir.graph import Node, Value
from exporter.passes import operators
from exporter.passes.deferred import derived
from exporter.passes.matching import operands, static_cut
from exporter.passes.rewriter import Rewriter, aten, name_of, resized, rule, shape_of

_MOST_PACKED = 4
"""Dozens of experts in one matrix would need as much memory again while it is written."""


def _split(r: Rewriter, x: Value, sizes: tuple[int, ...], axis: int) -> Any:
    shapes = (resized(x, axis, size) for size in sizes)
    return r.emit_many(aten.split_with_sizes.default, (x, sizes, axis), shapes, x.dtype)


def _readers(r: Rewriter, x: Value, *names: str) -> list[Node]:
    return [each for each in r.readers(x) if each and name_of(each.op) in names]


@rule("slice narrow")
def merge_slices(r: Rewriter, out: Value) -> Value | None:
    """Slices that together make up a tensor -> split"""
    name, x, *bounds = r.made(out)
    if (cut := static_cut(name, x, *bounds)) is None:
        return None
    axis, taken = cut
    if ("split", x, axis) not in r.memo:
        cuts = {static_cut(name_of(each.op), x, *each.args[1:]) for each in _readers(r, x, "slice", "narrow")}
        parts = sorted((each[1] for each in cuts if each and each[0] == axis and each[1]), key=lambda part: part.start)
        ends = list(itertools.accumulate(map(len, parts), initial=0))
        tiles = len(parts) > 1 and ends[-1] == x.shape[axis] and parts == list(map(range, ends, ends[1:]))
        r.memo["split", x, axis] = dict(zip(parts, _split(r, x, tuple(map(len, parts)), axis))) if tiles else {}
    return r.memo["split", x, axis].get(taken)


@rule("linear")
def pack_projections(r: Rewriter, out: Value) -> Value | None:
    """linear(x, q), linear(x, k), linear(x, v) -> split(linear(x, cat([q, k, v])))"""
    _, x, weight, bias = r.made(out)
    if ("packed", x) not in r.memo:
        r.memo["packed", x] = {}  # first, since the packed layer comes by here too
        layers = [each.args[1:] for each in _readers(r, x, "linear") if _has_own_weights(r, *each.args[1:])]
        if 1 < len(layers) <= _MOST_PACKED:
            r.memo["packed", x] = dict(zip(layers, _packed(r, x, layers)))
    return r.memo["packed", x].get((weight, bias))


def _has_own_weights(r: Rewriter, weight: Value, bias: Value | None) -> bool:
    constant = weight.constant is not None and (bias is None or bias.constant is not None)
    return (
        constant and weight.rank == 2 and r.used_once(weight) and (bias is None or bias.shape == shape_of(weight)[:1])
    )


def _packed(r: Rewriter, x: Value, layers: list[Any]) -> Any:
    sizes, (first, _) = tuple(weight.shape[0] for weight, _ in layers), layers[0]
    rows = derived(
        lambda *parts: torch.cat(parts), [w.constant for w, _ in layers], resized(first, 0, sum(sizes)), x.dtype
    )
    bias = None
    if any(b is not None for _, b in layers):
        parts = [
            torch.zeros(size, dtype=x.dtype, device=rows.device) if b is None else b.constant.detach()
            for size, (_, b) in zip(sizes, layers)
        ]
        bias = Value.of(torch.cat(parts), f"{first.name.removesuffix('weight')}bias.packed")
    product = r.emit(
        aten.linear.default, x, Value.of(rows, f"{first.name}.packed"), bias, shape=resized(x, -1, sum(sizes))
    )
    return _split(r, product, sizes, -1)


@rule("layer_norm rms_norm")
def fuse_skip_norm(r: Rewriter, out: Value) -> Value | None:
    """layer_norm(linear(x, w, b) + skip) -> skip_norm(linear(x, w), skip, b)"""
    name, total, sizes, weight, *rest = r.made(out)
    bias, eps = rest[:2] if name == "layer_norm" else (None, rest[0])
    parameters = [weight] if bias is None else [weight, bias]
    if out.rank != 3 or out.dtype not in operators.FUSED_DTYPES or len(sizes) != 1 or weight is None or eps is None:
        return None
    pairs = [
        pair for pair in operands(r, total, "add") if all(isinstance(x, Value) and x.type == out.type for x in pair)
    ]
    if not pairs or any(x.dtype != out.dtype for x in parameters):
        return None
    (x, skip), shift = pairs[0], None
    for product, other in pairs:
        match r.made(product):
            case ("linear", source, matrix, Value() as added) if added.shape == sizes and r.used_once(product):
                x, skip, shift = r.emit(aten.linear.default, source, matrix, shape=out.shape), other, added
    args = (x, skip, shift, weight, bias, eps, name == "layer_norm")
    normed, summed = r.emit_many(operators.skip_norm, args, [shape_of(out)] * 2, out.dtype)
    r.supersede(total, summed)
    return normed


@rule("gelu")
def keep_bias_apart(r: Rewriter, out: Value) -> Value | None:
    """A bias with leading axes of 1 stays out of ONNX Runtime's BiasGelu, which is the slower way on the CPU."""
    _, product, approximation = r.made(out)
    match r.made(product):
        case ("linear", x, weight, Value(rank=1) as bias) if out.rank > 2 and bias.constant is not None:
            row = Value.of(bias.constant.detach()[None], bias.name)
            if r.used_once(product, bias):
                return r.emit(
                    aten.gelu.default, r.emit(aten.linear.default, x, weight, row, shape=out.shape), approximation
                )
    return None
