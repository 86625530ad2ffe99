"""Arithmetic, with PyTorch's type promotion and its signs of quotients and remainders."""

from __future__ import annotations

import math

import torch

from shape_inference import Expr, Number
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.kernels import widened, working_dtype
from symbolic.registry import symbolic
from symbolic.values import Operand, Value


def known_number(x: Operand) -> int | float | None:
    """The number that an operand is, if it is a constant with no axes."""
    if isinstance(x, Value):
        return x.constant.item() if x.constant is not None and x.shape == () else None
    return None if isinstance(x, Expr) else x


def _factors(g: Builder, *operands: Operand) -> list[Value]:
    """A scalar that scales 16-bit floats is not rounded to 16 bits first."""

    def fits(x: Operand) -> bool:
        number = known_number(x)
        if number is None:
            return isinstance(x, Value) and (x.dtype == g.dtype or x.shape != ())
        return bool(torch.tensor(number, dtype=torch.float64).to(g.dtype).item() == number)

    dtype = g.dtype if working_dtype(g.dtype) == g.dtype or all(map(fits, operands)) else torch.float32
    return [g.cast(x, dtype) for x in operands]


@replaceable
def binary(g: Builder, op: str, a: Value, b: Value) -> Value:
    """One of the model's own sums, differences, products or quotients."""
    return g.op(op, a, b)


def _combine(g: Builder, op: str, a: Operand, b: Operand, alpha: Number) -> Value:
    a, b = g.cast(a, g.dtype), g.cast(b, g.dtype)
    return binary(g, op, a, b) if alpha == 1 else g.op(op, widened(g, a), g.Mul(widened(g, b), alpha))


@symbolic("add.Tensor add.Scalar")
def add(g: Builder, a: Operand, b: Operand, alpha: Number) -> Value:
    return _combine(g, "Or" if g.dtype == torch.bool and alpha == 1 else "Add", a, b, alpha)


@symbolic("sub.Tensor sub.Scalar")
def sub(g: Builder, a: Operand, b: Operand, alpha: Number) -> Value:
    return _combine(g, "Sub", a, b, alpha)


@symbolic("rsub")
def rsub(g: Builder, a: Operand, b: Operand, alpha: Number) -> Value:
    return _combine(g, "Sub", b, a, alpha)


@symbolic("mul.Tensor mul.Scalar")
def mul(g: Builder, a: Operand, b: Operand) -> Value:
    a, b = _factors(g, a, b)
    return g.And(a, b) if g.dtype == torch.bool else binary(g, "Mul", a, b)


@symbolic("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def div(g: Builder, a: Operand, b: Operand, rounding: str | None = None) -> Value:
    if rounding == "floor":
        return floor_divide(g, a, b)
    if rounding == "trunc" and not g.dtype.is_floating_point:
        return truncated_quotient(g, *integer_ratio(g, a, b))
    quotient = binary(g, "Div", *_factors(g, a, b))
    return trunc(g, quotient) if rounding else quotient


@replaceable
def integer_ratio(g: Builder, a: Operand, b: Operand) -> tuple[Value, Value]:
    """The dividend and the divisor for a division of integers."""
    return g.cast(a, g.dtype), g.cast(b, g.dtype)


@replaceable
def truncated_quotient(g: Builder, a: Value, b: Value) -> Value:
    """A quotient of integers, rounded towards zero."""
    return g.Div(a, b)


@replaceable
def truncated_remainder(g: Builder, a: Value, b: Value) -> Value:
    """What `truncated_quotient` leaves over."""
    return g.Mod(a, b, fmod=1)


@symbolic("floor_divide")
def floor_divide(g: Builder, a: Operand, b: Operand) -> Value:
    if g.dtype.is_floating_point:
        a, b = widened(g, a), widened(g, b)
        rest = g.Mod(a, b, fmod=1)
        quotient = g.Sub(g.Round(g.Div(g.Sub(a, rest), b)), g.cast(_opposes(g, rest, b), rest.dtype))
        return quotient if known_number(b) else g.Where(g.Equal(b, 0), g.Div(a, b), quotient)
    a, b = integer_ratio(g, a, b)
    rest, divisor = g.Mod(a, b), known_number(b)
    if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:  # only then `a - rest` cannot overflow
        return g.Div(g.Sub(a, rest), b)
    inexact_and_negative = g.And(g.cast(rest, torch.bool), _signs_differ(g, a, b))
    return g.Sub(g.Div(a, b), g.cast(inexact_and_negative, g.dtype))


def _signs_differ(g: Builder, a: Value, b: Value) -> Value:
    return g.Less(a, 0) if (known_number(b) or 0) > 0 else g.Xor(g.Less(a, 0), g.Less(b, 0))


def _opposes(g: Builder, rest: Value, divisor: Value) -> Value:
    return g.And(g.cast(rest, torch.bool), _signs_differ(g, rest, divisor))


@symbolic("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(g: Builder, a: Operand, b: Operand) -> Value:
    if not g.dtype.is_floating_point:
        return g.Mod(*integer_ratio(g, a, b))
    a, b = g.cast(a, g.dtype), g.cast(b, g.dtype)
    rest = g.Mod(a, b, fmod=1)
    return g.Where(_opposes(g, rest, b), g.Add(rest, b), rest)


@symbolic("fmod.Tensor fmod.Scalar")
def fmod(g: Builder, a: Operand, b: Operand) -> Value:
    if g.dtype.is_floating_point:
        return g.Mod(g.cast(a, g.dtype), g.cast(b, g.dtype), fmod=1)
    return truncated_remainder(g, *integer_ratio(g, a, b))


@symbolic("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def pow_(g: Builder, base: Operand, exponent: Operand) -> Value:
    base, number = g.cast(base, g.dtype), known_number(exponent)
    if number == 1:
        return base
    if not g.dtype.is_floating_point:
        return _integer_power(g, g.cast(base, torch.int64), exponent)
    if number in (0.5, -0.5) and not isinstance(exponent, Value):
        return g.Sqrt(base) if number > 0 else rsqrt(g, base)
    return g.Pow(*_factors(g, base, exponent))


def _integer_power(g: Builder, base: Value, exponent: Operand) -> Value:
    """A negative exponent gives 0, unless the base is 1 or -1."""
    number = known_number(exponent)
    if number is not None and number > 0:
        return natural_power(g, base, int(number))
    exponent = g.cast(exponent, torch.int64)
    result = natural_power(g, base, g.Abs(exponent))
    return g.Where(g.And(g.Less(exponent, 0), g.Not(g.Equal(g.Abs(base), 1))), 0, result)


@replaceable
def natural_power(g: Builder, base: Value, exponent: Value | int) -> Value:
    """An int64 to a power that is not negative."""
    return g.Pow(base, exponent)


@symbolic("square.default")
def square(g: Builder, x: Value) -> Value:
    return pow_(g, x, 2)


@symbolic("rsqrt")
def rsqrt(g: Builder, x: Value) -> Value:
    return g.Reciprocal(g.Sqrt(widened(g, x)))


@symbolic("neg.default")
def neg(g: Builder, x: Value) -> Value:
    return g.Neg(x)


@symbolic("abs.default")
def abs_(g: Builder, x: Value) -> Value:
    return g.Abs(x)


@symbolic("sign sgn")
def sign(g: Builder, x: Value) -> Value:
    return g.Where(g.IsNaN(x), 0, g.Sign(x)) if x.dtype.is_floating_point else g.Sign(x)


@symbolic("floor.default")
def floor(g: Builder, x: Value) -> Value:
    return g.Floor(x) if x.dtype.is_floating_point else x


@symbolic("ceil.default")
def ceil(g: Builder, x: Value) -> Value:
    return g.Ceil(x) if x.dtype.is_floating_point else x


@symbolic("trunc.default")
def trunc(g: Builder, x: Value) -> Value:
    return g.Where(g.Less(x, 0), g.Ceil(x), g.Floor(x)) if x.dtype.is_floating_point else x


@symbolic("round.default round.decimals")
def round_(g: Builder, x: Value, decimals: int = 0) -> Value:
    if not decimals:
        return g.Round(x) if x.dtype.is_floating_point else x
    scale = math.pow(10, abs(decimals))
    there, back = (g.Mul, g.Div) if decimals > 0 else (g.Div, g.Mul)
    return back(g.Round(there(widened(g, x), scale)), scale)
