"""Elementary functions, activations and softmax."""

from __future__ import annotations

import math

from shape_inference import Number
from symbolic.builder import Builder
from symbolic.kernels import widened
from symbolic.ops.logic import clamp
from symbolic.registry import symbolic
from symbolic.values import Value


def _direct(name: str, op: str) -> None:
    @symbolic(f"{name}.default")
    def apply(g: Builder, x: Value) -> Value:
        return g.op(op, g.cast(x, g.dtype))


for _op in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Reciprocal Sigmoid Sin Sinh Sqrt Tan Tanh".split():  # noqa: SIM905
    _direct(_op.lower(), _op)
_direct("hardswish", "HardSwish")


@symbolic("relu")
def relu(g: Builder, x: Value) -> Value:
    return g.Relu(x) if x.dtype.is_floating_point else g.Max(x, 0)


@symbolic("relu6")
def relu6(g: Builder, x: Value) -> Value:
    return clamp(g, x, 0, 6)


@symbolic("leaky_relu")
def leaky_relu(g: Builder, x: Value, slope: float) -> Value:
    return g.LeakyRelu(x, alpha=float(slope))


@symbolic("hardsigmoid")
def hardsigmoid(g: Builder, x: Value) -> Value:
    return g.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@symbolic("silu")
def silu(g: Builder, x: Value) -> Value:
    return g.Mul(x, g.Sigmoid(x))


@symbolic("gelu")
def gelu(g: Builder, x: Value, approximate: str) -> Value:
    if g.opset >= 20:
        return g.Gelu(x, approximate=None if approximate == "none" else approximate)
    x = widened(g, x)
    if approximate == "none":
        curve = g.Erf(g.Div(x, math.sqrt(2)))
    else:
        curve = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi)))
    return g.Mul(g.Mul(x, g.Add(curve, 1)), 0.5)


@symbolic("softplus")
def softplus(g: Builder, x: Value, beta: Number, threshold: Number) -> Value:
    if beta == 1 and threshold == 20:
        return g.Softplus(x)
    x = widened(g, x)
    scaled = g.Mul(x, beta)
    return g.Where(g.Greater(scaled, threshold), x, g.Div(g.Softplus(scaled), beta))


def _normalised(g: Builder, op: str, x: Value, dim: int) -> Value:
    x = g.cast(x, g.dtype)
    return g.reshape(g.op(op, g.reshape(x, [1])), ()) if x.shape == () else g.op(op, x, axis=dim)


@symbolic("softmax.int _softmax")
def softmax(g: Builder, x: Value, dim: int) -> Value:
    return _normalised(g, "Softmax", x, dim)


@symbolic("log_softmax.int _log_softmax")
def log_softmax(g: Builder, x: Value, dim: int) -> Value:
    return _normalised(g, "LogSoftmax", x, dim)
