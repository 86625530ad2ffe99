"""Arithmetic, with PyTorch's type promotion and its signs of quotients and remainders."""

from __future__ import annotations

import math

import torch

from shape_inference import Expr, Number, algebra
from symbolic.builder import Builder
from symbolic.kernels import widened, working_dtype
from symbolic.ops.elementary import as_gate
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


def _apply(g: Builder, op: str, a: Value, b: Value) -> Value:
    """ONNX Runtime drops a node whose float64 constant would change nothing once rounded to float32."""
    neutral = int(op in ("Mul", "Div"))
    constants = (x.constant for x in (a, b) if x.dtype == torch.float64 and x.constant is not None)
    if not any(c.numel() == 1 and c != neutral and c.float() == neutral for c in constants):
        return g.op(op, a, b)
    return g.op(op, g.Neg(a), g.Neg(b)) if neutral else g.Sum(a, b if op == "Add" else g.Neg(b))


def _combine(g: Builder, op: str, a: Operand, b: Operand, alpha: Number) -> Value:
    a, b = g.cast(a, g.dtype), g.cast(b, g.dtype)
    return _apply(g, op, a, b) if alpha == 1 else g.op(op, widened(g, a), g.Mul(widened(g, b), alpha))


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
    return g.And(a, b) if g.dtype == torch.bool else _apply(g, "Mul", as_gate(g, a, b), as_gate(g, b, a))


@symbolic("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def div(g: Builder, a: Operand, b: Operand, rounding: str | None = None) -> Value:
    if rounding == "floor":
        return floor_divide(g, a, b)
    if rounding == "trunc" and not g.dtype.is_floating_point:
        return _truncated_quotient(g, *_integer_ratio(g, a, b))
    quotient = _apply(g, "Div", *_factors(g, a, b))
    return trunc(g, quotient) if rounding else quotient


def _integer_ratio(g: Builder, a: Operand, b: Operand) -> tuple[Value, Value]:
    """The same ratio with no divisor of -1: the smallest integer over -1 ends ONNX Runtime's process."""
    dividend, divisor = g.cast(a, g.dtype), g.cast(b, g.dtype)
    is_size = isinstance(b, Expr) and algebra.least(b) >= 0
    if is_size or g.dtype.itemsize < 4 or (divisor.constant is not None and not divisor.constant.eq(-1).any()):
        return dividend, divisor
    flip = g.Where(g.Equal(divisor, -1), divisor, 1)
    return g.Mul(dividend, flip), g.Mul(divisor, flip)


def _truncated_quotient(g: Builder, a: Value, b: Value) -> Value:
    if a.constant is not None and a.constant.numel() == 1 and a.constant.item() == 1:
        # ONNX Runtime turns (1 / x) * y into y / x, even for integers.
        return g.Neg(g.Div(g.const(-a.constant.long()), g.cast(b, torch.int64)))
    return g.Div(a, b)


@symbolic("floor_divide")
def floor_divide(g: Builder, a: Operand, b: Operand) -> Value:
    if g.dtype.is_floating_point:
        a, b = widened(g, a), widened(g, b)
        rest = g.Mod(a, b, fmod=1)
        quotient = g.Sub(g.Round(g.Div(g.Sub(a, rest), b)), g.cast(_opposes(g, rest, b), rest.dtype))
        return quotient if known_number(b) else g.Where(g.Equal(b, 0), g.Div(a, b), quotient)
    a, b = _integer_ratio(g, a, b)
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
        return g.Mod(*_integer_ratio(g, a, b))
    a, b = g.cast(a, g.dtype), g.cast(b, g.dtype)
    rest = g.Mod(a, b, fmod=1)
    return g.Where(_opposes(g, rest, b), g.Add(rest, b), rest)


@symbolic("fmod.Tensor fmod.Scalar")
def fmod(g: Builder, a: Operand, b: Operand) -> Value:
    if g.dtype.is_floating_point:
        return g.Mod(g.cast(a, g.dtype), g.cast(b, g.dtype), fmod=1)
    a, b = _integer_ratio(g, a, b)
    return g.Sub(a, g.Mul(_truncated_quotient(g, a, b), b))  # Mod with fmod=1 rounds integers above 2^53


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
    """By squaring, because Pow rounds above 2^53 and does not wrap around."""
    number = known_number(exponent)
    if number is not None and number > 0:
        if number == 1:
            return base
        half = _integer_power(g, g.Mul(base, base), int(number) // 2)
        return g.Mul(half, base) if number % 2 else half
    exponent = g.cast(exponent, torch.int64)

    def step(_: Value, result: Value, square: Value, left: Value) -> list[Value]:
        result = g.Where(g.cast(g.Mod(left, 2), torch.bool), g.Mul(result, square), result)
        left = g.Div(left, 2)
        return [g.Greater(g.reduce("ReduceSum", g.Sign(left), None), 0), result, g.Mul(square, square), left]

    carried = [x.shaped(None) for x in (g.const(1, torch.int64), base, g.Abs(exponent))]
    result = g.loop(None, True, carried, step)[0]
    return g.Where(g.And(g.Less(exponent, 0), g.Not(g.Equal(g.Abs(base), 1))), 0, result)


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
    scale, (there, back) = math.pow(10, abs(decimals)), (g.Mul, g.Div) if decimals > 0 else (g.Div, g.Mul)
    return back(g.Round(there(widened(g, x), scale)), scale)
