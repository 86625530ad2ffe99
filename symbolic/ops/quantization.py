"""Fake quantisation, as the QuantizeLinear and DequantizeLinear pairs that runtimes turn into integer kernels."""

from __future__ import annotations

from typing import Any

import torch

from symbolic.builder import Builder
from symbolic.registry import symbolic
from symbolic.values import Operand, Unsupported, Value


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
    if low > limits.min:
        x = g.Max(x, g.Mul(g.Sub(low, offset), step))
    if high < limits.max:
        x = g.Min(x, g.Mul(g.Sub(high, offset), step))
    parameters = [_shaped(g, scale, torch.float32, flat), _shaped(g, zero, stored, flat)]
    levels = Value(g.emit("QuantizeLinear", [x, *parameters], _attributes(axis))[0], stored)
    return Value(g.emit("DequantizeLinear", [levels, *parameters], _attributes(axis))[0], torch.float32)


def _attributes(axis: int | None) -> dict[str, int]:
    return {} if axis is None else {"axis": axis}


@symbolic("fake_quantize_per_tensor_affine")
def fake_quantize_tensor(g: Builder, x: Value, scale: Operand, zero: Operand, low: int, high: int) -> Value:
    return fake_quantize(g, x, g.cast(scale, torch.float32), g.cast(zero, torch.int32), None, low, high)


@symbolic("_fused_moving_avg_obs_fq_helper_functional")
def observed(g: Builder, x: Value, observing: Value, enabled: Value, *rest: Any) -> list[Value]:
    """What quantisation-aware training leaves in a model. It works out its scale from the range observed so far."""
    state, (_, low, high, axis, per_channel, _) = rest[:4], rest[4:]
    tensors = [each.constant for each in (observing, enabled, *state) if each.constant is not None]
    if len(tensors) < 6 or tensors[0].any():
        raise Unsupported("its observer is on; call model.apply(torch.ao.quantization.disable_observer) first")
    if tensors[1].any():
        probe = (
            tensors[2].new_zeros(tensors[2].numel(), *[1] * axis).movedim(0, axis)
            if per_channel
            else tensors[2].new_zeros(1)
        )
        tensors = [each.clone() for each in tensors]
        torch.fused_moving_avg_obs_fake_quant(probe, *tensors, *rest[4:])
        x = fake_quantize(g, x, g.const(tensors[4]), g.const(tensors[5]), axis if per_channel else None, low, high)
    unused_mask = g.Equal(x, x)
    return [x, unused_mask, *state]
