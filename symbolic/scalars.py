"""Expressions as ONNX. Each becomes a vector of one element, so that shapes are made by Concat alone."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import torch

from shape_inference import Expr, Number, algebra, bounds, kind_of
from shape_inference.magnitudes import INT64_MAX, INT64_MIN, fits_int64, is_ordinary
from symbolic.values import Value

if TYPE_CHECKING:
    from symbolic.builder import Builder

KIND_DTYPES = {int: torch.int64, float: torch.float64, bool: torch.bool}
_SAME_IN_ONNX = {
    "min": "Min",
    "max": "Max",
    "where": "Where",
    "truediv": "Div",
    "pow": "Pow",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "not": "Not",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "cos": "Cos",
    "tanh": "Tanh",
}
_BASES = {"log2": 2, "log10": 10}
_ROUNDINGS = {"floor": "Floor", "ceil": "Ceil", "round": "Round"}
_CHAINED = {"add": "Add", "mul": "Mul", "and": "And", "or": "Or"}
_HIGHEST_EXPONENT = 66
"""A higher power is far beyond 64 bits, unless its base is 0, 1 or -1."""


def compute(g: Builder, x: Expr) -> Value:
    args = x.args[1:] if x.op == "mul" and x.args[0] == 1 else x.args
    if x.op in ("floordiv", "mod") and x.kind is int:
        return _divide(g, x.op, *args)
    if x.op == "pow" and x.kind is int:
        return _power(g, *args)
    if x.op == "bit_length":
        return _bit_length(g, g.vector(args[0]))
    if x.op == "float" and not fits_int64(args[0]):
        return g.Where(_has_wrapped(g, args[0]), _estimate(g, args[0]), g.cast(g.vector(args[0]), torch.float64))
    operand = _saturated if x.op in ("eq", "le", "min", "max") else _wrapped if x.op in _CHAINED else type(g).vector
    values = [operand(g, arg) for arg in args]
    if x.op in _SAME_IN_ONNX:
        return g.op(_SAME_IN_ONNX[x.op], *values)
    if x.op in _CHAINED:
        return functools.reduce(functools.partial(g.op, _CHAINED[x.op]), values)
    if x.op == "broadcast":
        return functools.reduce(lambda a, b: g.Where(g.Equal(a, 1), b, a), values)
    if x.op == "mod":
        rest = g.Mod(*values, fmod=1)
        return g.Where(g.Less(g.Mul(g.Sign(rest), values[1]), 0.0), g.Add(rest, values[1]), rest)
    if x.op in _BASES:
        return logarithm(g, values[0], _BASES[x.op])
    rounded = values[0] if x.op in ("float", "trunc") else g.op(_ROUNDINGS[x.op], values[0])
    return g.cast(rounded, KIND_DTYPES[x.kind])


def _wrapped(g: Builder, x: Number) -> Value:
    """The low 64 bits, which are all that a sum or product needs if its own result fits."""
    return g.vector(_low_bits(x) if type(x) is int else x)


def _low_bits(x: int) -> int:
    return (x - INT64_MIN) % 2**64 + INT64_MIN


def _saturated(g: Builder, x: Number) -> Value:
    """An integer that does not fit as the nearest that does, which compares as it would."""
    if kind_of(x) is not int or fits_int64(x):
        return g.vector(x)
    if not isinstance(x, Expr):
        return g.vector(INT64_MAX if x > 0 else INT64_MIN)
    nearest = g.Where(g.Less(_estimate(g, x), 0.0), g.vector(INT64_MIN), g.vector(INT64_MAX))
    return g.Where(_has_wrapped(g, x), nearest, g.vector(x))


def _has_wrapped(g: Builder, x: Expr) -> Value:
    return g.Less(g.vector(2.0**62), g.Abs(g.Sub(_estimate(g, x), g.cast(g.vector(x), torch.float64))))


def _estimate(g: Builder, x: Number) -> Value:
    """An integer of any size, computed in floats."""
    if not isinstance(x, Expr):
        return g.vector(float(x))
    if x.op not in ("add", "mul", "pow") or fits_int64(x):
        return g.cast(g.vector(x), torch.float64)
    return functools.reduce(functools.partial(g.op, x.op.title()), [_estimate(g, arg) for arg in x.args])


def _power(g: Builder, base: Number, exponent: Number) -> Value:
    """Runtimes compute `Pow` in floats, which is exact for powers of two only."""
    if isinstance(base, int) and base > 1:
        table = g.const([_low_bits(base**each) for each in range(_HIGHEST_EXPONENT + 1)])
        return g.Gather(table, g.Min(g.Max(g.vector(exponent), 0), _HIGHEST_EXPONENT), axis=0, shape=(1,))
    rest = algebra.minimum(exponent, algebra.add(_HIGHEST_EXPONENT, algebra.mod(exponent, 2)))
    result, square = g.vector(1), g.vector(base)
    for bit in range(_HIGHEST_EXPONENT.bit_length()):
        is_set = algebra.eq(algebra.mod(algebra.floordiv(rest, 2**bit), 2), 1)
        result, square = g.Where(g.vector(is_set), g.Mul(result, square), result), g.Mul(square, square)
    return result


def _bit_length(g: Builder, x: Value) -> Value:
    reached = g.Not(g.Equal(g.Div(x, g.const([2**bit for bit in range(63)])), 0))
    count = g.MatMul(g.cast(reached, torch.float32), g.const([[1.0]] * 63, torch.float32), shape=(1,))
    return g.Where(g.Equal(x, g.vector(INT64_MIN)), g.vector(64), g.cast(count, torch.int64))


def _divide(g: Builder, op: str, a: Number, b: Number) -> Value:
    dividend, divisor = g.vector(a), g.vector(b) if isinstance(b, Expr) else _saturated(g, b)
    if bounds(b)[0] <= 0 <= bounds(b)[1]:
        # Python has raised or taken another branch by then, but both sides of a `where` are computed.
        divisor = g.Max(divisor, 1) if bounds(b)[0] == 0 else g.Where(g.Equal(divisor, 0), 1, divisor)
    if op == "mod":
        return g.Mod(dividend, divisor)
    if bounds(a)[0] >= 0 and bounds(b)[0] >= 0:
        return g.Div(dividend, divisor)
    if is_ordinary(a):
        return g.Div(g.Sub(dividend, g.Mod(dividend, divisor)), divisor)
    truncated = g.Div(dividend, divisor)  # to take the remainder off first could wrap
    is_floor = g.Equal(g.Sub(dividend, g.Mul(truncated, divisor)), g.Mod(dividend, divisor))
    return g.Where(is_floor, truncated, g.Sub(truncated, 1))


def logarithm(g: Builder, x: Value, base: int) -> Value:
    """Exact at powers of the base, where a quotient of logarithms may fall just short."""
    near = g.Div(g.Log(x), math.log(base))
    whole = g.Round(near)
    return g.Where(g.Equal(g.Pow(g.const(base, x.dtype), whole), x), whole, near)
