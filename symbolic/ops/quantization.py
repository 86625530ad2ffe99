"""The operators that every kind of quantisation is traced into, with their meaning in PyTorch and their ONNX."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from shape_inference.torch_private import OpOverload
from symbolic import schemas
from symbolic.builder import Builder
from symbolic.nibbles import pack_nibbles
from symbolic.registry import symbolic
from symbolic.values import Value, Wire

LEVEL_DTYPES = (torch.uint8, torch.int8)
"""The dtypes that QuantizeLinear gives at every opset."""
_SMALLEST_DYNAMIC_SCALE = 6.1e-5
"""PyTorch's, for the scale that it chooses at each call."""
_library = torch.library.Library("onnx_exporter", "FRAGMENT")


def _operator(schema: str) -> Callable[[Callable[..., object]], OpOverload]:
    def define(meaning: Callable[..., object]) -> OpOverload:
        _library.define(meaning.__name__ + schema)
        _library.impl(meaning.__name__, meaning, "CompositeExplicitAutograd")
        return getattr(torch.ops.onnx_exporter, meaning.__name__).default

    return define


def along(parameter: Tensor, x: Tensor, axis: int | None) -> Tensor:
    """A scale or zero point, shaped to broadcast with `x`. It has no axes, or one value for each place on `axis`."""
    return parameter if axis is None else parameter.reshape(-1, *[1] * (x.dim() - 1 - axis))


def in_steps(x: Tensor, scale: Tensor, axis: int | None) -> Tensor:
    """`x / scale` as PyTorch's quantisers compute it, which decides the level of a value midway between two."""
    return x * along(scale, x, axis).reciprocal()


@_operator("(Tensor x, Tensor scale, Tensor zero, int? axis, int low, int high) -> Tensor")
def quantize(x: Tensor, scale: Tensor, zero: Tensor, axis: int | None, low: int, high: int) -> Tensor:
    """The levels of float32 values, in the dtype of `zero`."""
    return (in_steps(x, scale, axis).round() + along(zero, x, axis)).clamp(low, high).to(zero.dtype)


@_operator("(Tensor levels, Tensor scale, Tensor zero, int? axis, int block=0, int bits=8) -> Tensor")
def dequantize(levels: Tensor, scale: Tensor, zero: Tensor, axis: int | None, block: int = 0, bits: int = 8) -> Tensor:
    """float32 values. With `block`, the parameters have the rank of `levels`, and each serves that many on `axis`."""
    scale, zero = (
        each.repeat_interleave(block, axis) if block else along(each, levels, axis) for each in (scale, zero)
    )
    return (levels.float() - zero.float()) * scale


@_operator("(Tensor x, int high) -> (Tensor, Tensor)")
def dynamic_grid(x: Tensor, high: int) -> tuple[Tensor, Tensor]:
    """The scale and the zero point with which the levels from 0 to `high` span `x` and 0."""
    least, most = torch.cat([x.reshape(-1), x.new_zeros(1)]).aminmax()
    step = (most - least) / high
    step = step.where(step > 0, 0.1)
    return step.clamp(min=_SMALLEST_DYNAMIC_SCALE), (-least / step).round().to(torch.uint8)


UNFOLDED = frozenset({dequantize})
"""The operators that stay in the graph even for small constants, since runtimes look for them."""


def linear_node(g: Builder, op: str, x: Value, scale: Value, zero: Value, **attributes: int | None) -> Value:
    """QuantizeLinear or DequantizeLinear."""
    given = {name: value for name, value in attributes.items() if value is not None}
    schemas.require(op, g.opset, given)
    (wire,) = g.emit(op, [x, scale, zero], given)
    return Value(wire, zero.dtype if op == "QuantizeLinear" else torch.float32, x.shape)


@symbolic(quantize)
def quantize_linear(g: Builder, x: Value, scale: Value, zero: Value, axis: int | None, low: int, high: int) -> Value:
    if x.constant is not None and scale.constant is not None and zero.constant is not None:
        # A channel's largest weight lies midway between two levels, where QuantizeLinear's division rounds otherwise.
        return g.const(
            quantize(x.constant.contiguous(), scale.constant, zero.constant, axis, low, high), name=x.wire.name
        )
    is_narrow = (low, high) != (torch.iinfo(zero.dtype).min, torch.iinfo(zero.dtype).max)
    if (
        is_narrow
        and zero.dtype == torch.int8
        and axis is None
        and scale.constant is not None
        and zero.constant is not None
    ):
        # The runtimes that want int8 take nothing between QuantizeLinear and DequantizeLinear.
        ends = [g.const((level - zero.constant.float()) * scale.constant) for level in (low, high)]
        return linear_node(g, "QuantizeLinear", g.Clip(x, *ends), scale, zero)
    levels = linear_node(g, "QuantizeLinear", x, scale, zero, axis=axis)
    return g.Clip(levels, low, high) if is_narrow else levels  # after it, so that the layer before is still fused


@symbolic(dequantize)
def dequantize_linear(
    g: Builder, levels: Value, scale: Value, zero: Value, axis: int | None, block: int, bits: int
) -> Value:
    if bits <= 4 and levels.constant is not None and zero.constant is not None:
        schemas.require("DequantizeLinear", g.opset, ["block_size"])  # which came with the 4-bit types
        levels, zero = _as_int4(levels, levels.constant), _as_int4(zero, zero.constant)
    return linear_node(g, "DequantizeLinear", levels, scale, zero, axis=axis, block_size=block or None)


def _as_int4(x: Value, constant: Tensor) -> Value:
    return Value(Wire(constant=pack_nibbles(constant), name=x.wire.name), x.dtype, x.shape)


@symbolic(dynamic_grid)
def choose_grid(g: Builder, x: Value, high: int) -> tuple[Value, Value]:
    least, most = g.Min(g.reduce("ReduceMin", x, None), 0), g.Max(g.reduce("ReduceMax", x, None), 0)
    step = g.Div(g.Sub(most, least), high)
    step = g.Where(g.Greater(step, 0), step, 0.1)
    return g.Max(step, _SMALLEST_DYNAMIC_SCALE), g.Round(g.Div(g.Neg(least), step))
