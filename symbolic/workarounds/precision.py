"""For kernels that are inexact, or that fail at the ends of a dtype's range."""

from __future__ import annotations

from collections.abc import Callable

import torch

from shape_inference import Expr, Size, algebra
from shape_inference.axes import Dims, listed
from symbolic.builder import Builder, Input
from symbolic.dialect import workaround
from symbolic.kernels import widened
from symbolic.ops import (
    arithmetic,
    elementary,
    fused,
    logic,
    reductions,
)
from symbolic.ops.complex import transform_rows
from symbolic.ops.cumulative import running_product
from symbolic.values import Operand, Value

_COMPARED_AS_INT64 = (torch.int64, torch.uint32)


@workaround(elementary.logistic)
def small_sigmoids(plain: Callable[..., Value], g: Builder, x: Value) -> Value:
    """Sigmoid is right only to 1e-7, which spoils the logarithm or the order of small results."""
    if g.dtype == torch.float16 or not g.exposure.is_magnified():  # float16 holds nothing smaller
        return plain(g, x)
    return exact_sigmoid(g, widened(g, x))


def exact_sigmoid(g: Builder, x: Value) -> Value:
    """With a Sub, since quantisers would squeeze the operand of an Add into 8 bits."""
    return g.Reciprocal(g.Sub(g.Exp(g.Neg(x)), -1))


@workaround("Cos")
def float64_cosines(plain: Callable[..., Value], g: Builder, x: Input, **keywords: object) -> Value:
    """There is a float64 Sin but no such Cos, and float32 would lose the phase."""
    if not isinstance(x, Value) or x.dtype != torch.float64:
        return plain(g, x, **keywords)
    sine = g.Sin(g.Mul(x, 0.5))
    return g.Sub(1.0, g.Mul(g.Mul(sine, sine), 2.0))


@workaround(transform_rows)
def uneven_transforms(
    plain: Callable[..., Value], g: Builder, signal: Value, length: Size, onesided: bool, inverse: bool
) -> Value:
    """For other lengths than powers of two, a float32 DFT is off by 3e-5 at 400 and by 5e-3 at 48,000."""
    if not isinstance(length, int) or length.bit_count() > 1:
        signal = g.cast(signal, torch.float64)
    return plain(g, signal, length, onesided, inverse)


@workaround(fused.attention_bias)
def lowest_masks(plain: Callable[..., Value], g: Builder, mask: Value) -> Value:
    """Attention takes the lowest finite number for -inf."""
    bias = plain(g, mask)
    if mask.dtype == torch.bool:
        return bias
    lowest = torch.tensor(torch.finfo(g.dtype).min, dtype=g.dtype)
    return g.Where(g.Equal(bias, g.const(lowest)), g.const(lowest.nextafter(-lowest)), bias)


@workaround(arithmetic.integer_ratio)
def division_by_minus_one(
    plain: Callable[..., tuple[Value, Value]], g: Builder, a: Operand, b: Operand
) -> tuple[Value, Value]:
    """The smallest integer over -1 ends the process, so both signs are then changed."""
    dividend, divisor = plain(g, a, b)
    is_size = isinstance(b, Expr) and algebra.least(b) >= 0
    if is_size or g.dtype.itemsize < 4 or (divisor.constant is not None and not divisor.constant.eq(-1).any()):
        return dividend, divisor
    flip = g.Where(g.Equal(divisor, -1), divisor, 1)
    return g.Mul(dividend, flip), g.Mul(divisor, flip)


@workaround(arithmetic.truncated_remainder)
def large_remainders(plain: Callable[..., Value], g: Builder, a: Value, b: Value) -> Value:
    """Mod with fmod=1 rounds integers above 2^53."""
    return g.Sub(a, g.Mul(arithmetic.truncated_quotient(g, a, b), b))


@workaround(arithmetic.natural_power)
def large_powers(plain: Callable[..., Value], g: Builder, base: Value, exponent: Value | int) -> Value:
    """Pow rounds integers above 2^53 and does not wrap around, so powers are made by squaring."""
    if isinstance(exponent, int):
        return _fixed_power(g, base, exponent)

    def step(_: Value, result: Value, square: Value, left: Value) -> list[Value]:
        result = g.Where(g.cast(g.Mod(left, 2), torch.bool), g.Mul(result, square), result)
        left = g.Div(left, 2)
        return [g.Greater(g.reduce("ReduceSum", g.Sign(left), None), 0), result, g.Mul(square, square), left]

    carried = [x.shaped(None) for x in (g.const(1, torch.int64), base, exponent)]
    return g.loop(None, True, carried, step)[0]


def _fixed_power(g: Builder, base: Value, exponent: int) -> Value:
    if exponent == 1:
        return base
    even = _fixed_power(g, g.Mul(base, base), exponent // 2)
    return g.Mul(even, base) if exponent % 2 else even


@workaround(reductions.integer_total)
def large_totals(plain: Callable[..., Value], g: Builder, op: str, x: Value, dims: Dims, keepdim: bool) -> Value:
    """ReduceSum and ReduceProd round above 2^53 and do not wrap around, so the last running total is taken."""
    if x.shape == ():
        return x
    is_sum, axes = op == "ReduceSum", listed(dims)
    if axes is None and not keepdim:
        x, axes = g.Reshape(x, [-1], shape=(g.numel(x),)), [0]
    axes, result = axes or list(range(x.rank)), x
    for axis in axes:
        if algebra.least(g.size(x, axis)) < 1:
            result = _with_first(g, result, axis, 0 if is_sum else 1, x)
        running = g.CumSum(result, axis) if is_sum else running_product(g, result.shaped(None), axis)
        result = g.Gather(running, [-1], axis=axis)
    return result if keepdim else g.Squeeze(result, axes)


def _with_first(g: Builder, x: Value, axis: int, value: int, like: Value) -> Value:
    """`x` with one more element, `value`, at the start of an axis."""
    if g.opset >= 18:
        return g.Pad(x, [1, 0], value, [axis])
    amounts = [0] * (2 * like.rank)
    amounts[axis % like.rank] = 1
    return g.Pad(x, amounts, value)


@workaround(logic.extreme_of_two)
def int64_pairs(plain: Callable[..., Value], g: Builder, largest: bool, a: Value, b: Value) -> Value:
    """Max and Min take the low half of an int64 for signed, and so find 2^31 less than 1. Comparisons do not."""
    if a.dtype not in _COMPARED_AS_INT64:
        return plain(g, largest, a, b)
    return g.Where(g.Greater(a, b) if largest else g.Less(a, b), a, b)


@workaround(reductions.extreme)
def int64_extremes(
    plain: Callable[..., Value], g: Builder, largest: bool, x: Value, dims: Dims, keepdim: bool
) -> Value:
    """ReduceMax and ReduceMin have the fault of `int64_pairs`. ArgMax and ArgMin do not."""
    if x.dtype not in _COMPARED_AS_INT64 or x.shape == ():
        return plain(g, largest, x, dims, keepdim)
    axes = listed(dims)
    if not axes:
        flat = g.Reshape(x, [-1])
        result = g.Gather(flat, reductions.extreme_index(g, largest, flat, 0, False))
        return g.reshape(result, g.Expand(g.const(1), [g.rank(x)])) if keepdim else result
    if x.shape is not None:
        axes = [axis % x.rank for axis in axes]
    for axis in axes:
        x = g.GatherElements(x, reductions.extreme_index(g, largest, x, axis, True), axis=axis)
    return x if keepdim else g.Squeeze(x, axes)


@workaround("Sign")
def int64_signs(plain: Callable[..., Value], g: Builder, x: Input, **keywords: object) -> Value:
    """Sign has the fault of `int64_pairs`."""
    if not isinstance(x, Value) or x.dtype != torch.int64:
        return plain(g, x, **keywords)
    return g.Sub(g.cast(g.Greater(x, 0), x.dtype), g.cast(g.Less(x, 0), x.dtype))
