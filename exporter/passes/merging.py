"""Several nodes that one kernel can serve."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch

from exporter.ir.graph import Value
from exporter.passes import operators
from exporter.passes.deferred import derived
from exporter.passes.matching import has_type_of, operands, static_cut
from exporter.passes.rewriter import Rewriter, aten, resized, rule
from shape_inference import Shape

_MOST_PACKED = 4
"""Dozens of experts in one matrix would need as much memory again while it is written."""


def _split(r: Rewriter, x: Value, sizes: Shape, axis: int) -> Sequence[Value]:
    shapes = (resized(x, axis, size) for size in sizes)
    return r.emit_many(aten.split_with_sizes.default, (x, sizes, axis), shapes, x.dtype)


class _Linear(NamedTuple):
    """The parameters of a linear layer."""

    weight: Value
    bias: Value | None


@rule("slice narrow")
def merge_slices(r: Rewriter, out: Value) -> Value | None:
    """x[:3], x[3:] -> split(x, [3, 5]), for slices that together make up a tensor."""
    name, x, *bounds = r.producer(out)
    if (cut := static_cut(name, x, *bounds)) is None:
        return None
    axis, taken = cut
    if out.sizes != resized(x, axis, len(taken)):
        return None
    return r.once(("split", x, axis), lambda: _split_by_slices(r, x, axis)).get(taken)


def _split_by_slices(r: Rewriter, x: Value, axis: int) -> dict[range, Value]:
    """A piece for each slice that is taken along this axis, or none unless they cover it without overlap."""
    cuts = {static_cut(name, x, *bounds) for name, _, *bounds in r.consumers(x, "slice", "narrow")}
    parts = sorted((cut[1] for cut in cuts if cut and cut[0] == axis and cut[1]), key=lambda part: part.start)
    ends = list(itertools.accumulate(map(len, parts), initial=0))
    if len(parts) < 2 or ends[-1] != x.sizes[axis] or parts != list(map(range, ends, ends[1:])):
        return {}
    return dict(zip(parts, _split(r, x, tuple(map(len, parts)), axis)))


@rule("linear")
def pack_projections(r: Rewriter, out: Value) -> Value | None:
    """linear(x, q), linear(x, k), linear(x, v) -> split(linear(x, cat([q, k, v])))"""
    _, x, weight, bias = r.producer(out)
    own = _Linear(weight, bias)
    layers = r.once(("layers", x), lambda: _packable_layers(r, x))
    if own not in layers or out.type != (x.dtype, resized(x, -1, weight.sizes[0])):
        return None
    return r.once(("packed", x), lambda: _packed(r, x, layers))[layers.index(own)]


def _packable_layers(r: Rewriter, x: Value) -> list[_Linear]:
    layers = [_Linear(weight, bias) for _, _, weight, bias in r.consumers(x, "linear")]
    layers = [layer for layer in layers if _has_own_weights(r, *layer)]
    return layers if 1 < len(layers) <= _MOST_PACKED else []


def _has_own_weights(r: Rewriter, weight: Value, bias: Value | None) -> bool:
    constant = weight.constant is not None and (bias is None or bias.constant is not None)
    return constant and weight.rank == 2 and r.used_once(weight) and (bias is None or bias.shape == weight.sizes[:1])


def _packed(r: Rewriter, x: Value, layers: list[_Linear]) -> Sequence[Value]:
    """The result of each layer, cut from one product."""
    first = layers[0].weight
    weights = [cast(torch.Tensor, layer.weight.constant) for layer in layers]
    sizes = tuple(weight.shape[0] for weight in weights)
    rows = derived(lambda *parts: torch.cat(parts), weights, resized(first, 0, sum(sizes)), x.dtype)
    bias = None
    if any(layer.bias is not None for layer in layers):
        parts = [
            torch.zeros(size, dtype=x.dtype, device=rows.device)
            if layer.bias is None
            else cast(torch.Tensor, layer.bias.constant).detach()
            for size, layer in zip(sizes, layers)
        ]
        bias = Value.of(torch.cat(parts), f"{first.name.removesuffix('weight')}bias.packed")
    weight = Value.of(rows, f"{first.name}.packed")
    product = r.emit(aten.linear.default, x, weight, bias, shape=resized(x, -1, sum(sizes)))
    return _split(r, product, sizes, -1)


@rule("layer_norm rms_norm")
def fuse_skip_norm(r: Rewriter, out: Value) -> Value | None:
    """layer_norm(linear(x, w, b) + skip) -> skip_norm(linear(x, w), skip, b)"""
    name, total, sizes, weight, *rest = r.producer(out)
    bias, eps = rest[:2] if name == "layer_norm" else (None, rest[0])
    parameters = [weight] if bias is None else [weight, bias]
    if out.rank != 3 or out.dtype not in operators.FUSED_DTYPES or len(sizes) != 1 or weight is None or eps is None:
        return None
    pairs = [(a, b) for a, b in operands(r, total, "add") if has_type_of(a, out) and has_type_of(b, out)]
    if not pairs or not has_type_of(total, out) or any(x.dtype != out.dtype for x in parameters):
        return None
    (x, skip), shift = pairs[0], None
    for product, other in pairs:
        match r.producer(product):
            case ("linear", source, matrix, Value() as added) if added.shape == sizes and r.used_once(product):
                x, skip, shift = r.emit_layer(product, source, matrix), other, added
    args = (x, skip, shift, weight, bias, eps, name == "layer_norm")
    normed, summed = r.emit_many(operators.skip_norm, args, [out.sizes] * 2, out.dtype)
    r.supersede(total, summed)
    return normed


@rule("gelu")
def keep_bias_apart(r: Rewriter, out: Value) -> Value | None:
    """gelu(linear(x, w, b)) -> gelu(linear(x, w, b[None]))

    A bias with leading axes of 1 stays out of ONNX Runtime's BiasGelu, which is the slower way on the CPU.
    """
    _, product, approximation = r.producer(out)
    match r.producer(product):
        case ("linear", x, weight, Value(rank=1) as bias) if out.rank > 2 and bias.constant is not None:
            row = Value.of(bias.constant.detach()[None], bias.name)
            if r.used_once(product, bias) and x.dtype == out.dtype:
                return r.emit(aten.gelu.default, r.emit_layer(product, x, weight, row), approximation)
    return None


@rule("gelu")
def keep_approximation(r: Rewriter, out: Value) -> Value | None:
    """As `keep_bias_apart`, for the tanh form, which ONNX Runtime's transformer optimiser takes for the exact one."""
    return keep_bias_apart.apply(r, out) if r.producer(out)[2] == "tanh" else None
