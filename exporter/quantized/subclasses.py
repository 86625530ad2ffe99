"""torchao's weights: tensor subclasses that hold integers, scales and zero points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn, Protocol, cast

import torch
from torch import Tensor
from torch.nn import functional

from exporter.quantized import tracing
from exporter.quantized.weights import Weight, affine
from exporter.tracer.dispatch.substitutes import Function

_COVERED = ("Int8Tensor", "IntxUnpackedToInt8Tensor")
_LAYERS = (functional.linear, functional.embedding, functional.conv2d)
_QUESTIONS = ("__get__", "size", "dim", "numel", "__len__", "is_floating_point", "is_contiguous", "__hash__")


class _Blocks(Protocol):
    """What both classes hold. Each block of `qdata` has a scale and a zero point."""

    qdata: Tensor
    scale: Tensor
    zero_point: Tensor | None
    block_size: Sequence[int]
    dtype: torch.dtype


def find(function: Function, types: Sequence[type]) -> Function | None:
    if not any(kind.__module__.startswith("torchao.") for kind in types) or function.__name__ in _QUESTIONS:
        return None
    return _layer if function in _LAYERS else _uncovered


def _uncovered(function: Function, /, *args: object, **kwargs: object) -> NoReturn:
    tracing.refuse(f"{function.__name__} of one of torchao's tensors")


def _layer(function: Function, /, x: Tensor, weight: Tensor, *rest: Tensor | None, **options: Tensor | None) -> object:
    if type(weight).__name__ not in _COVERED:
        tracing.refuse(f"torchao's {type(weight).__name__}", "Use Int8WeightOnlyConfig or IntxWeightOnlyConfig.")
    blocks = cast(_Blocks, weight)
    is_linear = function is functional.linear
    stored = tracing.once(weight, f"weight for {function.__name__}", lambda: _weight(blocks, transposed=is_linear))
    values = stored.traced(tracing.name_of(weight)).values().to(blocks.dtype)
    if is_linear:
        return affine(_as_quantized(x, weight), values, rest[0] if rest else options.get("bias"))
    return function(_as_quantized(x, weight) if x.is_floating_point() else x, values, *rest, **options)


def _as_quantized(x: Tensor, weight: Tensor) -> Tensor:
    """The values that the layer's input has once it is scaled and rounded as the weight asks."""
    if (factor := getattr(weight, "act_pre_scale", None)) is not None:
        x = x * factor
    if (scheme := getattr(weight, "activation_quantization", None)) is not None:
        if scheme != "int8_asym_per_token":
            tracing.refuse(f"torchao's quantisation of inputs as {scheme}")
        return _dynamically_rounded(x, [-1], -128, 127, is_symmetric=False)
    if (settings := getattr(weight, "act_quant_kwargs", None)) is None:
        return x
    granularity, mapping = type(settings.granularity).__name__, settings.mapping_type.name
    is_per_row = granularity == "PerRow" and settings.granularity.dim == -1
    if not (is_per_row or granularity == "PerTensor") or mapping not in ("SYMMETRIC", "ASYMMETRIC"):
        tracing.refuse(f"torchao's quantisation of inputs as {settings}")
    low, high = (-64, 63) if getattr(settings, "reduce_range", False) else (-128, 127)
    if (scale := getattr(weight, "act_quant_scale", None)) is not None:
        zero = getattr(weight, "act_quant_zero_point", None)
        return _rounded(x, scale, 0 if zero is None else zero, low, high)
    return _dynamically_rounded(x, [-1] if is_per_row else [], low, high, mapping == "SYMMETRIC")


def _dynamically_rounded(x: Tensor, axes: list[int], low: int, high: int, is_symmetric: bool) -> Tensor:
    least, most = x.amin(axes, keepdim=True).clamp(max=0), x.amax(axes, keepdim=True).clamp(min=0)
    span = 2 * torch.maximum(-least, most) if is_symmetric else most - least
    scale = (span / (high - low)).clamp(min=torch.finfo(torch.float32).eps)
    return _rounded(x, scale, 0 if is_symmetric else (low - (least / scale).round()).clamp(low, high), low, high)


def _rounded(x: Tensor, scale: Tensor, zero: Tensor | int, low: int, high: int) -> Tensor:
    """Arithmetic, since QuantizeLinear has no scale for each row of a tensor with several leading axes."""
    return ((((x * scale.reciprocal()).round() + zero).clamp(low, high) - zero) * scale).to(x.dtype)


def _weight(blocks: _Blocks, transposed: bool) -> Weight:
    levels, sizes = blocks.qdata, list(blocks.block_size)
    counts = [whole // size for whole, size in zip(levels.shape, sizes)]
    scale = blocks.scale.float().reshape(counts)
    zero = (
        torch.zeros_like(scale, dtype=levels.dtype) if blocks.zero_point is None else blocks.zero_point.reshape(counts)
    )
    cut = [axis for axis, count in enumerate(counts) if count > 1]
    wide = [axis for axis, size in enumerate(sizes) if size > 1]
    bits = (
        4 if str(getattr(blocks, "target_dtype", "")) in ("torch.int1", "torch.int2", "torch.int3", "torch.int4") else 8
    )
    if not cut:
        weight = Weight(levels, scale.reshape(()), zero.reshape(()), None, 0, bits)
    elif len(cut) == 1 and cut[0] not in wide:
        weight = Weight(levels, scale.reshape(-1), zero.reshape(-1), cut[0], 0, bits)
    elif len(wide) == 1:
        weight = Weight(levels, scale, zero, wide[0], sizes[wide[0]], bits)
    else:
        tracing.refuse(f"A weight in blocks of {sizes}", "Quantise per tensor, per row or per group.")
    return weight.transposed() if transposed else weight
