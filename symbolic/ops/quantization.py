"""Fake quantisation, as the QuantizeLinear and DequantizeLinear pairs that runtimes turn into integer kernels."""

from __future__ import annotations

import torch

from symbolic.builder import Builder
from symbolic.registry import symbolic
from symbolic.values import Operand, Value


def _shaped(g: Builder, x: Value, dtype: torch.dtype, sizes: list[int]) -> Value:
    """Runtimes fuse a pair only if its parameters are initializers."""
    return g.Reshape(g.cast(x, dtype), sizes) if x.constant is None else g.const(x.constant.reshape(sizes), dtype)


@symbolic("fake_quantize_per_channel_affine")
def fake_quantize(g: Builder, x: Value, scale: Value, zero: Value, axis: int | None, low: int, high: int) -> Value:
    x, stored = g.cast(x, torch.float32), torch.uint8 if low >= 0 else torch.int8
    limits = torch.iinfo(stored)
    flat = [] if axis is None else [-1]
    along = flat if axis is None else flat + [1] * (x.rank - 1 - axis % x.rank)
    step, offset = _shaped(g, scale, torch.float32, along), _shaped(g, zero, torch.float32, along)
    if low < limits.min or high > limits.max or zero.dtype.is_floating_point:
        levels = g.Add(g.Round(g.Mul(x, g.Reciprocal(step))), offset)
        return g.Mul(g.Sub(g.Clip(g.Round(levels), low, high), offset), step)

    def level(number: int) -> Value:
        if step.constant is None or offset.constant is None:
            return g.Mul(g.Sub(number, offset), step)
        return g.const((number - offset.constant) * step.constant)

    x = g.Max(x, level(low)) if low > limits.min else x
    x = g.Min(x, level(high)) if high < limits.max else x
    parameters = [_shaped(g, scale, torch.float32, flat), _shaped(g, zero, stored, flat)]
    levels = Value(g.emit("QuantizeLinear", [x, *parameters], _attributes(axis))[0], stored)
    return Value(g.emit("DequantizeLinear", [levels, *parameters], _attributes(axis))[0], torch.float32)


def _attributes(axis: int | None) -> dict[str, int]:
    return {} if axis is None else {"axis": axis}


@symbolic("fake_quantize_per_tensor_affine")
def fake_quantize_tensor(g: Builder, x: Value, scale: Operand, zero: Operand, low: int, high: int) -> Value:
    return fake_quantize(g, x, g.cast(scale, torch.float32), g.cast(zero, torch.int32), None, low, high)
