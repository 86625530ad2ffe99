"""Exponentials, logarithms and trigonometry."""

from __future__ import annotations

import math
from collections.abc import Callable

from symbolic import scalars
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.kernels import is_narrowed, widened
from symbolic.registry import symbolic
from symbolic.values import Operand, Value


@symbolic("log1p.default")
def log1p(g: Builder, x: Value) -> Value:
    """The second term gives back what `1 + x` rounds away."""
    x = widened(g, x)
    rounded = g.Add(x, 1)
    lost = g.Div(g.Sub(x, g.Sub(rounded, 1)), rounded)
    return g.Add(g.Log(rounded), g.Where(g.IsNaN(lost), 0, lost))


@symbolic("expm1.default")
def expm1(g: Builder, x: Value) -> Value:
    """`tanh(x / 2) * (exp(x) + 1)`, in which nothing cancels."""
    x = widened(g, x)
    return g.Mul(g.Tanh(g.Mul(x, 0.5)), g.Add(g.Exp(x), 1))


@symbolic("exp2.default")
def exp2(g: Builder, x: Value) -> Value:
    return g.Pow(widened(g, 2), widened(g, x))


def _logarithm(base: int) -> None:
    @symbolic(f"log{base}.default")
    def logarithm(g: Builder, x: Value) -> Value:
        return scalars.logarithm(g, widened(g, x), base)


_logarithm(2)
_logarithm(10)


@symbolic("logaddexp.default")
def logaddexp(g: Builder, a: Operand, b: Operand) -> Value:
    a, b = widened(g, a), widened(g, b)
    gap = g.Where(g.Equal(a, b), 0, g.Sub(a, b))  # equal infinities have no difference
    return g.Add(g.Max(a, b), log1p(g, g.Exp(g.Neg(g.Abs(gap)))))


def _half_exp(g: Builder, x: Value) -> Value:
    return g.Exp(g.Sub(x, math.log(2)))


def _cosh(g: Builder, x: Value) -> Value:
    return g.Add(_half_exp(g, x), _half_exp(g, g.Neg(x)))


# For a consumer that has these in float32 only, where float64 arguments would overflow or lose their phase.
_IN_FLOAT64: dict[str, Callable[[Builder, Value], Value]] = {
    "Tan": lambda g, x: g.Div(g.Sin(x), g.Cos(x)),
    "Cosh": _cosh,
    "Sinh": lambda g, x: g.Mul(g.Tanh(x), _cosh(g, x)),
}


def _direct(op: str) -> None:
    @symbolic(f"{op.lower()}.default")
    def apply(g: Builder, x: Value) -> Value:
        x = g.cast(x, g.dtype)
        return _IN_FLOAT64[op](g, x) if op in _IN_FLOAT64 and is_narrowed(g, op, x.dtype) else g.op(op, x)


for _op in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Reciprocal Sin Sinh Sqrt Tan Tanh".split():  # noqa: SIM905
    _direct(_op)


@symbolic("sigmoid.default")
def sigmoid(g: Builder, x: Value) -> Value:
    return logistic(g, x)


@replaceable
def logistic(g: Builder, x: Value) -> Value:
    """A sigmoid whose result the model may use in any way."""
    return g.Sigmoid(g.cast(x, g.dtype))
