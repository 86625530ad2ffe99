"""Fake quantisation, as the QuantizeLinear and DequantizeLinear pairs that runtimes turn into integer kernels."""

from __future__ import annotations

import torch

from shape_inference.axes import wrap_axis
from symbolic.builder import Builder
from symbolic.registry import symbolic
from symbolic.values import Operand, Value


def _shaped(g: Builder, x: Value, dtype: torch.dtype, sizes: list[int]) -> Value:
    """Runtimes fuse a pair only if its parameters are initializers."""
    return g.Reshape(g.cast(x, dtype), sizes) if x.constant is None else g.const(x.constant.reshape(sizes), dtype)


@symbolic("fake_quantize_per_channel_affine")
def fake_quantize(g: Builder, x: Value, scale: Value, zero: Value, axis: int | None, low: int, high: int) -> Value:
    stored = torch.uint8 if low >= 0 else torch.int8
    limits = torch.iinfo(stored)
    flat = [] if axis is None else [-1]
    along = flat if axis is None else flat + [1] * (x.rank - 1 - wrap_axis(axis, x.rank))
    step, offset = _shaped(g, scale, torch.float32, along), _shaped(g, zero, torch.float32, along)
    if low < limits.min or high > limits.max or zero.dtype.is_floating_point:
        levels = g.Add(g.Round(g.Mul(g.cast(x, torch.float32), g.Reciprocal(step))), offset)
        return g.Mul(g.Sub(g.Clip(g.Round(levels), low, high), offset), step)

    def convert(op: str, source: Value, dtype: torch.dtype) -> Value:
        parameters = _shaped(g, scale, torch.float32, flat), _shaped(g, zero, stored, flat)
        return Value(g.emit(op, [source, *parameters], {} if axis is None else {"axis": axis})[0], dtype)

    def value_of(level: int) -> Value:
        if step.constant is None or offset.constant is None:
            return g.Mul(g.Sub(level, offset), step)
        return g.const((level - offset.constant) * step.constant)

    if x.constant is not None and step.constant is not None and offset.constant is not None:
        # A channel's largest weight lies midway between two levels, where QuantizeLinear's division rounds otherwise.
        rounded = (x.constant.contiguous().float() * step.constant.reciprocal()).round() + offset.constant
        return convert("DequantizeLinear", g.const(rounded.clamp(low, high), stored, x.wire.name), torch.float32)
    x = g.cast(x, torch.float32)
    x = g.Max(x, value_of(low)) if low > limits.min else x
    x = g.Min(x, value_of(high)) if high < limits.max else x
    return convert("DequantizeLinear", convert("QuantizeLinear", x, stored), torch.float32)


@symbolic("fake_quantize_per_tensor_affine")
def fake_quantize_tensor(g: Builder, x: Value, scale: Operand, zero: Operand, low: int, high: int) -> Value:
    return fake_quantize(g, x, g.cast(scale, torch.float32), g.cast(zero, torch.int32), None, low, high)
