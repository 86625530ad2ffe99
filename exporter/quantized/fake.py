"""Quantisation that a model spells out: the fake quantisers of training, and the operators that PT2E leaves."""

from __future__ import annotations

import torch
from torch import Tensor

from exporter.python.untraced import untraced
from exporter.quantized import tracing
from exporter.quantized.calls import substitute
from exporter.quantized.tensor import Grid
from symbolic.ops.quantization import LEVEL_DTYPES, along

Scale = Tensor | float
Zero = Tensor | int


@substitute("fake_quantize_per_channel_affine")
def fake_quantize(
    input: Tensor, scale: Scale, zero_point: Zero, axis: int | None, quant_min: int, quant_max: int
) -> Tensor:
    axis = None if axis is None else axis % input.dim()
    if not tracing.is_differentiating():
        return _rounded(input, scale, zero_point, axis, quant_min, quant_max)
    fixed = input.detach()
    levels = _unclamped(fixed, scale, zero_point, axis)[0]
    straight_through = torch.where((quant_min <= levels) & (levels <= quant_max), input - fixed, 0)
    return _rounded(fixed, scale, zero_point, axis, quant_min, quant_max).detach() + straight_through


def _unclamped(x: Tensor, scale: Scale, zero_point: Zero, axis: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """The levels, as floats, with the step and the offset that they have."""
    step, offset = (along(each, x, axis) for each in Grid.of(scale, zero_point, torch.float32, axis)[:2])
    return ((x.float() * step.reciprocal()).round() + offset).round(), step, offset


def _rounded(input: Tensor, scale: Scale, zero_point: Zero, axis: int | None, quant_min: int, quant_max: int) -> Tensor:
    dtype = torch.uint8 if quant_min >= 0 else torch.int8
    fits = torch.iinfo(dtype).min <= quant_min and quant_max <= torch.iinfo(dtype).max
    if fits and not torch.as_tensor(zero_point).is_floating_point():
        grid = Grid.of(scale, zero_point, dtype, axis)
        return grid.values(grid.levels(input, quant_min, quant_max)).to(input.dtype)
    levels, step, offset = _unclamped(input, scale, zero_point, axis)
    return ((levels.clamp(quant_min, quant_max) - offset) * step).to(input.dtype)


@substitute("fake_quantize_per_tensor_affine")
def fake_quantize_tensor(input: Tensor, scale: Scale, zero_point: Zero, quant_min: int, quant_max: int) -> Tensor:
    return fake_quantize(input, scale, zero_point, None, quant_min, quant_max)


@substitute("fused_moving_avg_obs_fake_quant")
def observed(
    x: Tensor,
    observing: Tensor,
    enabled: Tensor,
    least: Tensor,
    most: Tensor,
    scale: Tensor,
    zero: Tensor,
    momentum: float,
    low: int,
    high: int,
    axis: int,
    per_channel: bool = False,
    symmetric: bool = False,
) -> Tensor:
    if not all(map(tracing.is_constant, (observing, enabled, least, most))):
        tracing.refuse("A fake quantiser whose range is an input of the file", "Store the weights in the file.")
    if observing.item():
        tracing.refuse("An observer that is on", "Call model.apply(torch.ao.quantization.disable_observer) first.")
    if not enabled.item():
        return x

    def parameters(ranges: list[list[float]]) -> tuple[Tensor, Tensor]:
        """The kernel works these out from the observed range at each call, so the stored ones may be out of date."""
        lows, highs = torch.tensor(ranges, dtype=torch.float32)
        found = torch.ones_like(lows), torch.zeros_like(lows, dtype=torch.int32)
        off, on = torch.tensor([[0], [1]])
        settings = (momentum, low, high, 0, per_channel, symmetric)
        torch.ops.aten.fused_moving_avg_obs_fake_quant(lows[:, None], off, on, lows, highs, *found, *settings)
        return found

    scale, zero = untraced(parameters, [each.reshape(-1).tolist() for each in (least, most)])
    return fake_quantize(x, scale, zero, axis if per_channel else None, low, high)


def _grid(x: Tensor, scale: Scale, zero: Zero | None, axis: int | None, dtype: torch.dtype) -> Grid:
    if dtype not in (*LEVEL_DTYPES, torch.int32):
        tracing.refuse(f"Quantisation to {dtype}", "Quantise to torch.uint8 or torch.int8.")
    zero = torch.zeros_like(torch.as_tensor(scale)) if zero is None else zero
    return Grid.of(scale, zero, dtype, None if axis is None else axis % x.dim())


@substitute("quantize_per_channel", "quantized_decomposed")
def to_levels(x: Tensor, scale: Scale, zero: Zero, axis: int | None, low: int, high: int, dtype: torch.dtype) -> Tensor:
    if dtype == torch.int32:
        tracing.refuse("Quantisation to torch.int32 as the model runs", "Pass fold_quantize=True to convert_pt2e.")
    return _grid(x, scale, zero, axis, dtype).levels(x, int(low), int(high))


@substitute("dequantize_per_channel", "quantized_decomposed")
def to_values(
    levels: Tensor, scale: Scale, zero: Zero | None, axis: int | None, *_: object, out_dtype: torch.dtype | None = None
) -> Tensor:
    return _grid(levels, scale, zero, axis, levels.dtype).values(levels).to(out_dtype or torch.float32)


@substitute("quantize_per_tensor", "quantized_decomposed")
def tensor_to_levels(x: Tensor, scale: Scale, zero: Zero, low: int, high: int, dtype: torch.dtype) -> Tensor:
    return to_levels(x, scale, zero, None, low, high, dtype)


@substitute("dequantize_per_tensor", "quantized_decomposed")
def tensor_to_values(
    levels: Tensor, scale: Scale, zero: Zero, *_: object, out_dtype: torch.dtype | None = None
) -> Tensor:
    return to_values(levels, scale, zero, None, out_dtype=out_dtype)


@substitute("choose_qparams", "quantized_decomposed")
def choose_grid(x: Tensor, low: int, high: int, eps: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    least, most = x.amin().clamp(max=0).float(), x.amax().clamp(min=0).float()
    scale = ((most - least) / (high - low)).clamp(min=eps)
    zero = (low - (least / scale).round()).clamp(low, high)
    return scale.double().reshape(1), zero.long().reshape(1)
