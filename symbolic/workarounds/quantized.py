"""For the integer kernels into which ONNX Runtime fuses a layer and the DequantizeLinear nodes before it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch

from shape_inference import algebra
from symbolic.builder import Builder
from symbolic.dialect import workaround
from symbolic.ops.quantization import linear_node
from symbolic.values import Value, Wire

Plain = Callable[..., Value]
_LARGEST_PAIR = 2**15 - 1
"""On x86 without VNNI, two products of a uint8 and an int8 are summed in 16 bits, and saturate."""
_made: weakref.WeakKeyDictionary[Builder, dict[Hashable, list[Value]]] = weakref.WeakKeyDictionary()


class _Weight(NamedTuple):
    """The constant inputs of a DequantizeLinear of int8, per tensor or per axis."""

    levels: torch.Tensor
    scale: torch.Tensor
    zero: torch.Tensor
    axis: int | None
    name: str

    def transposed(self) -> _Weight:
        return self._replace(levels=self.levels.t(), axis=None if self.axis is None else 1 - self.axis)

    def safe_beside(self, highest: int) -> _Weight:
        """The same values in uint8, whose kernels do not saturate, if these may with inputs of such levels."""
        least, most = map(int, self.levels.aminmax())
        if 2 * highest * max(-least, most) <= _LARGEST_PAIR:
            return self
        return self._replace(levels=self.levels.view(torch.uint8) ^ 128, zero=self.zero.view(torch.uint8) ^ 128)

    def constants(self, g: Builder) -> list[Value]:
        names = (self.name, f"{self.name}_scale", f"{self.name}_zero_point")
        return [g.const(tensor, name=self.name and name) for tensor, name in zip(self[:3], names)]


def _inputs(wire: Wire | None, op: str) -> list[Wire | None]:
    """Those of the node that gives a wire, if that is such a node."""
    return wire.node.inputs if wire is not None and wire.node is not None and wire.node.op == op else []


def _weight(wire: Wire | None) -> _Weight | None:
    if wire is None or wire.node is None:
        return None
    attributes = wire.node.attributes
    if wire.node.op == "Transpose" and attributes["perm"] == [1, 0]:
        inner = _weight(wire.node.inputs[0])
        return inner and inner.transposed()
    parts = [each for each in _inputs(wire, "DequantizeLinear") if each is not None]
    tensors = [each.constant for each in parts if each.constant is not None]
    if len(tensors) < 3 or tensors[0].dtype != torch.int8 or not tensors[0].numel() or "block_size" in attributes:
        return None
    levels, scale, zero = tensors
    return _Weight(levels, scale, zero, attributes.get("axis", 1) if scale.dim() else None, parts[0].name)


def _highest_level(x: Value) -> int:
    """Of a layer's input as its kernel sees it, in uint8. An input that is not dequantised may yet be made so."""
    levels, *_ = _inputs(x.wire, "DequantizeLinear") or [None]
    high = (_inputs(levels, "Clip") or [None])[-1]
    limit = None if high is None else high.constant
    return int(limit) if limit is not None and limit.dtype == torch.uint8 else 255


def _stored(g: Builder, x: Value, original: Value, weight: _Weight) -> list[Value]:
    """Made once, so that a layer that is called twice keeps one weight."""
    highest = _highest_level(x)
    source = (_inputs(original.wire, "Transpose") or [original.wire])[0]
    made, key = _made.setdefault(g, {}), (source, highest, weight.levels.stride())
    if key not in made:
        made[key] = weight.safe_beside(highest).constants(g)
    return made[key]


def _dequantized(g: Builder, x: Value, original: Value, weight: _Weight) -> Value:
    return linear_node(g, "DequantizeLinear", *_stored(g, x, original, weight), axis=weight.axis)


def _is_dynamic(x: Value) -> bool:
    """Whether `x` is dequantised with one scale, which is computed at run time."""
    parts = _inputs(x.wire, "DequantizeLinear")
    is_whole = x.wire.node is not None and "axis" not in x.wire.node.attributes
    return len(parts) == 3 and is_whole and parts[1] is not None and parts[1].constant is None


def _integer_product(g: Builder, x: Value, original: Value, matrix: _Weight) -> Value:
    """What becomes MatMulIntegerToFloat. Left to itself, it makes a float Gemm of such a product and its bias."""
    levels, scale, zero = (Value(wire, torch.float32) for wire in _inputs(x.wire, "DequantizeLinear") if wire)
    weight_levels, weight_scale, weight_zero = _stored(g, x, original, matrix)
    (sums,) = g.emit("MatMulInteger", [levels, weight_levels, zero, weight_zero], {})
    return g.Mul(g.cast(Value(sums, torch.int32), torch.float32), g.Mul(scale, weight_scale))


@workaround("Conv")
def saturating_convolutions(
    plain: Plain, g: Builder, x: Value, w: Value, *rest: Value | None, **keywords: object
) -> Value:
    """QLinearConv saturates with int8 weights."""
    weight = _weight(w.wire)
    return plain(g, x, w if weight is None else _dequantized(g, x, w, weight), *rest, **keywords)


def _unfused(g: Builder, x: Value) -> Value:
    """`x`, from nodes that no optimiser looks through for a DequantizeLinear."""
    return g.Neg(g.Neg(x))


@workaround("Conv")
def uneven_zero_points(plain: Plain, g: Builder, x: Value, w: Value, *rest: Value | None, **keywords: object) -> Value:
    """QLinearConv is made even for filters whose zero points differ, and then refuses them."""
    zero = (_inputs(w.wire, "DequantizeLinear") or [None])[-1]
    is_uneven = zero is not None and zero.constant is not None and zero.constant.unique().numel() > 1
    return plain(g, x, _unfused(g, w) if is_uneven else w, *rest, **keywords)


@workaround("Softmax")
def empty_softmaxes(plain: Plain, g: Builder, x: Value, **keywords: object) -> Value:
    """QLinearSoftmax gives no result for an empty tensor."""
    may_be_empty = x.shape is None or algebra.least(algebra.prod(x.shape)) == 0
    return plain(g, _unfused(g, x) if may_be_empty and _inputs(x.wire, "DequantizeLinear") else x, **keywords)


@workaround("Gemm")
def saturating_layers(plain: Plain, g: Builder, x: Value, w: Value, *rest: Value | None, **keywords: object) -> Value:
    """QGemm saturates with int8 weights, and is not made for an input whose scale varies."""
    weight = _weight(w.wire)
    if weight is None:
        return plain(g, x, w, *rest, **keywords)
    if _is_dynamic(x) and keywords == {"transB": 1} and weight.axis != 1 and any(rest):
        return g.Add(_integer_product(g, x, w, weight.transposed()), *rest)
    return plain(g, x, _dequantized(g, x, w, weight), *rest, **keywords)


@workaround("MatMul")
def quantized_products(plain: Plain, g: Builder, x: Value, w: Value, **keywords: object) -> Value:
    """Integer products saturate with int8 weights, and none is fused across a Transpose or out of a FusedGemm."""
    weight = _weight(w.wire)
    if weight is not None and weight.levels.dim() == 2:
        if _is_dynamic(x) and weight.axis != 0:
            return _integer_product(g, x, w, weight)
        w = _dequantized(g, x, w, weight)
    is_weight_only = _inputs(w.wire, "DequantizeLinear") and not _inputs(x.wire, "DequantizeLinear")
    if is_weight_only and x.shape is not None and w.shape is not None and x.rank == w.rank == 2:
        return g.Squeeze(plain(g, g.Unsqueeze(x, [0], shape=(1, *x.sizes)), w), [0], **keywords)
    return plain(g, x, w, **keywords)
