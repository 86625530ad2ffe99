"""Exponentials, logarithms and trigonometry."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import torch

from symbolic import scalars
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.kernels import is_narrowed, widened
from symbolic.registry import symbolic
from symbolic.values import Operand, Value

_HUGE = 1e30
"""Beside this, 1 is lost in float64."""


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


def _atan(g: Builder, x: Value) -> Value:
    """The float32 angle, and the tangent of what it is off by."""
    x = g.Min(g.Max(x, -_HUGE), _HUGE)
    near = g.cast(g.Atan(g.cast(x, torch.float32)), x.dtype)
    sine, cosine = g.Sin(near), g.Cos(near)
    return g.Add(near, g.Div(g.Sub(g.Mul(x, cosine), sine), g.Add(cosine, g.Mul(x, sine))))


def _asinh(g: Builder, x: Value) -> Value:
    size, square = g.Abs(x), g.Mul(x, x)
    small = log1p(g, g.Add(size, g.Div(square, g.Add(g.Sqrt(g.Add(square, 1)), 1))))
    return g.Mul(g.Sign(x), g.Where(g.Less(size, _HUGE), small, g.Add(g.Log(size), math.log(2))))


def _acosh(g: Builder, x: Value) -> Value:
    above = g.Sub(x, 1)
    small = log1p(g, g.Add(above, g.Mul(g.Sqrt(above), g.Sqrt(g.Add(x, 1)))))
    return g.Where(g.Less(x, _HUGE), small, g.Add(g.Log(x), math.log(2)))


def _atanh(g: Builder, x: Value) -> Value:
    size = g.Abs(x)
    return g.Mul(g.Mul(g.Sign(x), 0.5), log1p(g, g.Div(g.Add(size, size), g.Sub(1, size))))


def _erf(g: Builder, x: Value) -> Value:
    """The midpoint rule, in steps of 1/2, on the integral of `exp(-t^2) / (t^2 + x^2)`; its pole gives the tanh."""
    x = g.Min(g.Max(x, -7), 7)
    square, knots = g.Mul(x, x), [(k / 2 + 0.25) ** 2 for k in range(13)]
    total = functools.reduce(g.Add, (g.Div(math.exp(-knot) / math.pi, g.Add(square, knot)) for knot in knots))
    return g.Sub(g.Tanh(g.Mul(x, 2 * math.pi)), g.Mul(g.Mul(x, g.Exp(g.Neg(square))), total))


_IN_FLOAT64: dict[str, Callable[[Builder, Value], Value]] = {
    "Tan": lambda g, x: g.Div(g.Sin(x), g.Cos(x)),
    "Cosh": _cosh,
    "Sinh": lambda g, x: g.Mul(g.Tanh(x), _cosh(g, x)),
    "Atan": _atan,
    "Asin": lambda g, x: _atan(g, g.Div(x, g.Sqrt(g.Mul(g.Sub(1, x), g.Add(x, 1))))),
    "Acos": lambda g, x: g.Mul(_atan(g, g.Sqrt(g.Div(g.Sub(1, x), g.Add(x, 1)))), 2),
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": _atanh,
    "Erf": _erf,
}
"""For a consumer that has these in float32 only."""


def elementary(g: Builder, op: str, x: Value) -> Value:
    """One of ONNX's functions of one float, with all the digits of its dtype."""
    return _IN_FLOAT64[op](g, x) if op in _IN_FLOAT64 and is_narrowed(g, op, x.dtype) else g.op(op, x)


def _direct(op: str) -> None:
    @symbolic(f"{op.lower()}.default")
    def apply(g: Builder, x: Value) -> Value:
        return elementary(g, op, g.cast(x, g.dtype))


for _op in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Reciprocal Sin Sinh Sqrt Tan Tanh".split():  # noqa: SIM905
    _direct(_op)


@symbolic("sigmoid.default")
def sigmoid(g: Builder, x: Value) -> Value:
    return logistic(g, g.cast(x, g.dtype))


@replaceable
def logistic(g: Builder, x: Value) -> Value:
    """One of the model's own sigmoids."""
    return g.Sigmoid(x)
