"""For ONNX Runtime's CUDA provider: faults of its kernels, and spellings that keep the work on the device.

They come from its source and from its host code. No value that a GPU computed has been seen.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from shape_inference import Size, algebra
from shape_inference.windows import Window
from symbolic.builder import INT64_MAX, Builder, Input
from symbolic.dialect import Workaround, workaround
from symbolic.ops import layers, ordering, pooling
from symbolic.values import Value

LAST_FULL_OPSET = 21
"""Later ones have no kernel for MaxPool, InstanceNormalization, Elu and Selu."""
_REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"


def _keeping_axes(plain: Callable[..., Value], g: Builder, x: Value, *rest: Any, **keywords: Any) -> Value:
    """A reduction over an empty axis raises unless it keeps that axis."""
    axes = keywords.get("axes", rest[0] if rest else None)
    if keywords.get("keepdims", True) or not _may_reduce_nothing(x, axes):
        return plain(g, x, *rest, **keywords)
    kept = plain(g, x, *rest, **(keywords | {"keepdims": 1, "shape": None}))
    return g.Reshape(kept, (), shape=()) if axes is None else g.Squeeze(kept, axes, shape=keywords.get("shape"))


def _may_reduce_nothing(x: Value, axes: Sequence[Size] | None) -> bool:
    if x.shape is None:
        return True
    sizes = x.shape if axes is None else [x.shape[axis] if isinstance(axis, int) else 0 for axis in axes]
    return any(size is None or algebra.least(size) < 1 for size in sizes)


in_empty_reductions = tuple(Workaround(f"Reduce{name}", _keeping_axes) for name in _REDUCTIONS.split())


@workaround(ordering.top_k)
def short_rows(
    plain: Callable[..., Sequence[Value]], g: Builder, x: Value, k: Size, axis: int, largest: bool
) -> Sequence[Value]:
    """TopK fills up a row with the last finite number. That outranks an infinity, whose index is then out of range.

    So it ranks keys of a wider dtype, in which the infinities can be finite and yet beyond every other number.
    """
    if not x.dtype.is_floating_point or not g.exposure.meets_non_finite():
        return plain(g, x, k, axis, largest)
    wider = torch.float32 if x.dtype == torch.float16 else torch.float64
    limit = torch.finfo(wider).max / 2
    keys = g.Max(g.cast(x, wider), -limit) if largest else g.Min(g.cast(x, wider), limit)
    _, indices = plain(g, keys, k, axis, largest)
    return g.GatherElements(x, indices, axis=axis), indices


def _ranked_as_floats(plain: Callable[..., Value], g: Builder, x: Value, **keywords: object) -> Value:
    """ArgMax and ArgMin have kernels for floats only. Those hold every integer of up to 32 bits."""
    if x.dtype.is_floating_point or x.dtype.itemsize > 4:
        return plain(g, x, **keywords)
    return plain(g, g.cast(x, torch.float64 if x.dtype.itemsize == 4 else torch.float32), **keywords)


integer_arg_extremes = (Workaround("ArgMax", _ranked_as_floats), Workaround("ArgMin", _ranked_as_floats))


@workaround(pooling.window_maxima)
def late_max_pools(plain: Callable[..., Value], g: Builder, x: Value, along: Sequence[Window]) -> Value:
    """Without a kernel, a pool is the maximum of shifted slices, one axis after the other."""
    if g.opset <= LAST_FULL_OPSET:
        return plain(g, x, along)
    return maxima_of_slices(g, x, along)


def maxima_of_slices(g: Builder, x: Value, along: Sequence[Window]) -> Value:
    """`window_maxima` without MaxPool."""
    padding = [0, 0, *(window.before for window in along), 0, 0, *(window.after for window in along)]
    if any(padding):
        x = g.Pad(x, padding, -math.inf)
    for axis, window in enumerate(along, 2):
        last = cast(int, window.span) - 1  # MaxPool takes no other windows
        bounds = [(start, start - last or INT64_MAX) for start in range(0, last + 1, cast(int, window.dilation))]
        x = functools.reduce(g.Max, (g.Slice(x, [start], [end], [axis], [window.stride]) for start, end in bounds))
    return x


@workaround("InstanceNormalization")
def late_instance_norms(
    plain: Callable[..., Value], g: Builder, x: Value, weight: Value, bias: Value, *, epsilon: float
) -> Value:
    """Without a kernel, it is a layer norm of each channel."""
    if g.opset <= LAST_FULL_OPSET:
        return plain(g, x, weight, bias, epsilon=epsilon)
    result = g.cast(layers.layer_norm(g, x, x.sizes[2:], None, None, epsilon), x.dtype)
    for op, parameter, neutral in (("Mul", weight, 1), ("Add", bias, 0)):
        if parameter.constant is None or not parameter.constant.eq(neutral).all():
            result = g.op(op, result, g.Unsqueeze(g.cast(parameter, x.dtype), range(1, x.rank - 1)))
    return result.shaped(x.shape)


def _exponential_unit(
    plain: Callable[..., Value], g: Builder, x: Value, *, alpha: float, gamma: float | None = None
) -> Value:
    """Without a kernel, Elu and Selu are spelled out."""
    if g.opset <= LAST_FULL_OPSET:
        return plain(g, x, alpha=alpha, gamma=gamma)
    wide = g.cast(x, torch.promote_types(x.dtype, torch.float32))
    result = g.Where(g.Less(wide, 0), g.Mul(g.Sub(g.Exp(wide), 1), alpha), wide)
    return g.cast(result if gamma is None else g.Mul(result, gamma), x.dtype)


late_exponential_units = (Workaround("Elu", _exponential_unit), Workaround("Selu", _exponential_unit))


@workaround("Pad")
def zero_padding(plain: Callable[..., Value], g: Builder, x: Value, *rest: Input, **keywords: object) -> Value:
    """Pad reads its value on the host, so a zero that the device reads too would be copied in every branch."""
    amounts, value, axes = (*rest, None, None)[:3]
    is_zero = value.constant is not None and not value.constant.any() if isinstance(value, Value) else value == 0
    return plain(g, x, amounts, None if is_zero else value, axes, **keywords)
