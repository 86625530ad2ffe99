"""Interpolation: by Resize where that computes what PyTorch does, and otherwise by gathering along each axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import torch

from shape_inference import Number, Size, Truth, algebra
from shape_inference.rules import resize as shapes
from shape_inference.windows import per_axis
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.kernels import is_narrowed, working_dtype
from symbolic.ops.movement import permute
from symbolic.ops.pooling import trailing
from symbolic.registry import symbolic
from symbolic.values import Value

_RADII = {"linear": 1, "cubic": 2, "lanczos": 3}
_ANTIALIAS = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
_SMALL_IMAGE = 128
"""Up to this height plus width, PyTorch's nearest modes have a kernel that goes pixel by pixel."""


class _Axis(NamedTuple):
    position: int
    """Counted from the end."""
    size: Size
    new_size: Size
    factor: Number | None
    """The scale factor that the caller gave. It places the samples, although the new size is rounded."""

    @property
    def exact_factor(self) -> float | None:
        """The factor, if Resize's float32 arithmetic gives the same size and samples with it."""
        factor = self.factor if self.factor is not None else _ratio(self.new_size, self.size)
        if not isinstance(factor, float) or not (factor * 64).is_integer() or 1 < factor < 1.5:
            return None
        return factor if algebra.rounded("floor", algebra.mul(self.size, factor)) == self.new_size else None


def _ratio(a: Size, b: Size) -> float | None:
    if isinstance(a, int) and isinstance(b, int):
        return a / b
    quotient = a // b
    return float(quotient) if isinstance(quotient, int) and a % b == 0 else None


def _axes(x: Value, sizes: Sequence[Size] | None, scales: Sequence[Any]) -> list[_Axis]:
    """The `vec` overloads take one list of factors, and the others a factor for each axis."""
    count = x.rank - 2
    factors = per_axis(scales if len(scales) > 1 else scales[0], count)
    return list(map(_Axis, range(-count, 0), x.sizes[2:], shapes.resize(x.sizes, sizes, factors)[2:], factors))


def _step(g: Builder, axis: _Axis, dtype: torch.dtype, align: bool = False) -> Value:
    """The distance between samples, rounded as PyTorch rounds it."""
    if align:
        span = algebra.where(algebra.lt(1, axis.new_size), axis.size - 1, 0)
        return g.Div(g.cast(span, dtype), algebra.maximum(axis.new_size - 1, 1))
    if axis.factor is None:
        return g.Div(g.cast(axis.size, dtype), axis.new_size)
    return g.cast(algebra.truediv(1, axis.factor), dtype)


def _has_safe_inverse(factor: float) -> bool:
    """In float32, 41 times 1/41 is less than 1."""
    return float(numpy.float32(1 / factor)) * factor >= 1 - 2**-25


def _nearest(exact: bool, g: Builder, x: Value, sizes: Sequence[Size] | None, *scales: Any) -> Value:
    axes = _axes(x, sizes, scales)
    return _picked(g, x, axes, exact, by_pixel=_is_small(axes))


@symbolic("onnx_exporter::nearest_channels_last")
def nearest_channels_last(
    g: Builder, x: Value, sizes: Sequence[Size] | None, exact: bool, factors: Sequence[Number] | None
) -> Value:
    axes = _axes(x, sizes, [factors])
    return _picked(g, x, axes, exact, by_pixel=algebra.any_of(_is_small(axes), algebra.lt(3, x.sizes[1])))


def _is_small(axes: Sequence[_Axis]) -> Truth:
    return len(axes) == 2 and algebra.le(axes[0].new_size + axes[1].new_size, _SMALL_IMAGE)


def _picked(g: Builder, x: Value, axes: Sequence[_Axis], exact: bool, by_pixel: Truth) -> Value:
    """Resize divides where PyTorch multiplies, so with other than whole factors it may round to another pixel."""
    factors = [axis.exact_factor for axis in axes]
    is_whole = all(factor and factor.is_integer() and _has_safe_inverse(factor) for factor in factors)
    if is_whole and not is_narrowed(g, "Resize", x.dtype):
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return g.Resize(x, None, [1.0, 1.0, *factors], mode="nearest", **modes)

    def sources(axis: _Axis) -> Value:
        places = _places_by_pixel(g, axis, exact)
        if by_pixel is not True and (other := _places_by_axis(g, axis, exact, x.dtype)).wire is not places.wire:
            places = other if by_pixel is False else g.Where(by_pixel, places, other)
        return g.Min(g.cast(places, torch.int64), axis.size - 1)

    # Gathering along the last axis takes five times as long as moving it to the front and back.
    columns = g.Gather(permute(g, x, range(-1, x.rank - 1)), sources(axes[-1]))
    picked = permute(g, columns, [*range(1, x.rank), 0])
    for axis in axes[:-1]:
        picked = g.Gather(picked, sources(axis), axis=axis.position)
    return picked


def _samples(g: Builder, axis: _Axis, exact: bool, dtype: torch.dtype) -> Value:
    counts = g.cast(g.Range(0, axis.new_size, 1), dtype)
    return g.Add(counts, 0.5) if exact else counts


def _places_by_pixel(g: Builder, axis: _Axis, exact: bool) -> Value:
    """As the kernel for small images and for channels last. It ignores a factor that keeps or doubles a size."""
    step = _step(g, axis, torch.float32)
    if axis.factor is not None and not exact:
        for times in (1, 2):
            step = g.Where(algebra.eq(axis.new_size, times * axis.size), 1 / times, step)
    return g.Mul(_samples(g, axis, exact, torch.float32), step)


def _places_by_axis(g: Builder, axis: _Axis, exact: bool, dtype: torch.dtype) -> Value:
    """As PyTorch's general kernel, which takes half a pixel off in a fused multiply-add and then puts it back."""
    if dtype == torch.float64:
        return g.cast(g.Mul(_samples(g, axis, exact, dtype), _step(g, axis, dtype)), torch.float32)
    step = _step(g, axis, torch.float32)
    if not exact:
        return g.Mul(_samples(g, axis, exact, torch.float32), step)
    unrounded = g.Mul(_samples(g, axis, exact, torch.float64), g.cast(step, torch.float64))
    return g.Add(g.cast(g.Sub(unrounded, 0.5), torch.float32), 0.5)


@replaceable
def has_operator(g: Builder, kernel: str, smooth: bool, align: bool) -> bool:
    """Whether Resize interpolates in this way."""
    return not smooth or (g.opset >= 18 and kernel != "lanczos" and not align)


def _interpolate(
    kernel: str, smooth: bool, g: Builder, x: Value, sizes: Sequence[Size] | None, align: bool, *scales: Any
) -> Value:
    axes = _axes(x, sizes, scales)
    if has_operator(g, kernel, smooth, align) and x.dtype.is_floating_point and x.dtype != torch.float64:
        modes = {"mode": kernel, "coordinate_transformation_mode": "align_corners" if align else "half_pixel"}
        resize = functools.partial(g.Resize, x, None, **modes, **(_ANTIALIAS if smooth else {}))
        if all(factors := [axis.exact_factor for axis in axes]) and not smooth:
            return resize([1.0, 1.0, *factors])
        if align or all(axis.factor is None for axis in axes):
            return resize(None, [*x.sizes[:2], *(axis.new_size for axis in axes)])
        if kernel == "linear" and not smooth and all(axis.factor is not None for axis in axes):
            larger = resize(g.Concat([1.0, 1.0], *(_sufficient_factor(g, axis) for axis in axes), axis=0))
            return g.Slice(larger, [0] * len(axes), [axis.new_size for axis in axes], [axis.position for axis in axes])
    rank, order = x.rank, axes if x.dtype.is_floating_point else axes[::-1]  # bytes are rounded, so the order counts
    for axis in order:
        x = _resampled(g, x, rank, axis, kernel, smooth, align)
    return x


def _sufficient_factor(g: Builder, axis: _Axis) -> Value:
    """The factor in float32, raised if Resize's size would fall short. PyTorch copies an axis whose size stays."""
    assert axis.factor is not None
    rounded = g.numbers([algebra.where(algebra.eq(axis.size, axis.new_size), 1.0, axis.factor)], torch.float32)
    return g.Where(g.Less(g.Mul(rounded, axis.size), axis.new_size), g.Mul(rounded, 1 + 2**-23), rounded)


def _resampled(g: Builder, x: Value, rank: int, axis: _Axis, kernel: str, smooth: bool, align: bool) -> Value:
    dtype = working_dtype(x.dtype) if x.dtype.is_floating_point else torch.float64
    step, samples = _step(g, axis, dtype, align), g.cast(g.Unsqueeze(g.Range(0, axis.new_size, 1), [1]), dtype)
    if smooth or kernel == "linear" or x.dtype == torch.uint8:
        step = g.Where(algebra.eq(axis.size, axis.new_size), 1.0, step)
    centres = g.Mul(samples, step) if align and not smooth else g.Sub(g.Mul(g.Add(samples, 0.5), step), 0.5)
    stretch = g.Max(step, 1.0) if smooth else g.const(1.0, dtype)
    radius = g.Mul(stretch, _RADII[kernel])
    taps = g.Add(g.Floor(g.Sub(centres, radius)), g.Range(1.0, g.Add(g.Mul(radius, 2.0), 1.0), 1.0))
    distances = g.Min(g.Div(g.Abs(g.Sub(taps, centres)), stretch), _RADII[kernel])
    weights, inside = _weights(g, distances, kernel, smooth), g.Clip(taps, 0, axis.size - 1)
    if smooth:
        weights = g.Where(g.Equal(inside, taps), weights, 0.0)
        weights = g.Div(weights, g.reduce("ReduceSum", weights, [1], keepdims=True))
    if x.dtype == torch.uint8:
        weights = _in_fixed_point(g, weights, taps, inside)
    gathered = g.Gather(g.cast(x, dtype), g.cast(inside, torch.int64), axis=axis.position)
    result = g.reduce("ReduceSum", g.Mul(gathered, trailing(g, weights, axis.position)), [rank + 1 + axis.position])
    return result if x.dtype.is_floating_point else g.cast(g.Clip(g.Add(result, 0.5), 0, 255), x.dtype)


def _in_fixed_point(g: Builder, weights: Value, taps: Value, inside: Value) -> Value:
    """For bytes, PyTorch joins the taps past an edge with the last one inside, and rounds the weights to int16."""
    same = g.cast(g.Equal(g.Unsqueeze(inside, [1]), g.Unsqueeze(taps, [2])), weights.dtype)
    weights = g.reduce("ReduceSum", g.Mul(same, g.Unsqueeze(weights, [1])), [2])
    units = g.const([2**bits for bits in range(23)], weights.dtype)
    fitting = g.Less(g.Mul(units, g.reduce("ReduceMax", weights, None)), 2**15 - 0.5)
    unit = g.reduce("ReduceMax", g.Where(fitting, units, 1), None)
    return g.Div(g.Mul(g.Sign(weights), g.Floor(g.Add(g.Abs(g.Mul(weights, unit)), 0.5))), unit)


def _weights(g: Builder, distance: Value, kernel: str, smooth: bool) -> Value:
    if kernel == "linear":
        return g.Sub(1.0, distance)
    if kernel == "lanczos":
        angle = g.Mul(g.Max(distance, 1e-10), math.pi)
        return g.Div(g.Mul(g.Sin(angle), g.Sin(g.Div(angle, 3.0))), g.Mul(angle, g.Div(angle, 3.0)))

    def polynomial(leading: float, *coefficients: float) -> Value:
        total = g.cast(leading, distance.dtype)
        for coefficient in coefficients:
            total = g.Add(g.Mul(total, distance), coefficient)
        return total

    a = -0.5 if smooth else -0.75
    return g.Where(g.Less(distance, 1.0), polynomial(a + 2, -a - 3, 0, 1), polynomial(a, -5 * a, 8 * a, -4 * a))


_MODES: dict[str, Callable[..., Value]] = {
    "nearest": functools.partial(_nearest, False),
    "nearest-exact": functools.partial(_nearest, True),
    "linear": functools.partial(_interpolate, "linear", False),
    "cubic": functools.partial(_interpolate, "cubic", False),
    "smooth linear": functools.partial(_interpolate, "linear", True),
    "smooth cubic": functools.partial(_interpolate, "cubic", True),
    "smooth lanczos": functools.partial(_interpolate, "lanczos", True),
}


def _register(names: str, resample: Callable[..., Value]) -> None:
    @symbolic(names)
    def resize(g: Builder, x: Value, *arguments: Sequence[Number] | Number | None) -> Value:
        return resample(g, x, *arguments)


for _mode, _names in shapes.RESIZES.items():
    _register(_names, _MODES[_mode])
