"""Activations and softmax. Attributes are float32, so an operator that takes one is spelled out for float64."""

from __future__ import annotations

import math

import torch

from shape_inference import Number
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.kernels import is_narrowed, widened
from symbolic.ops.elementary import elementary, expm1, logaddexp, logistic
from symbolic.ops.logic import clamp, maximum
from symbolic.registry import symbolic
from symbolic.scalar_axes import along_axes
from symbolic.values import Value


@symbolic("relu")
def relu(g: Builder, x: Value) -> Value:
    return g.Relu(x) if x.dtype.is_floating_point else maximum(g, x, 0)


@symbolic("relu6")
def relu6(g: Builder, x: Value) -> Value:
    return clamp(g, x, 0, 6)


def _leaky(g: Builder, x: Value, slope: Value | float) -> Value:
    if x.dtype == torch.float64:
        return g.Where(g.Greater(x, 0), x, g.Mul(x, slope))
    return g.PRelu(x, slope) if isinstance(slope, Value) else g.LeakyRelu(x, alpha=float(slope))


@symbolic("leaky_relu")
def leaky_relu(g: Builder, x: Value, slope: float) -> Value:
    return _leaky(g, x, slope)


@symbolic("hardswish")
def hardswish(g: Builder, x: Value) -> Value:
    return g.Mul(x, hardsigmoid(g, x)) if is_narrowed(g, "HardSwish", x.dtype) else g.HardSwish(x)


@symbolic("hardsigmoid")
def hardsigmoid(g: Builder, x: Value) -> Value:
    if x.dtype == torch.float64:
        return g.Div(relu6(g, g.Add(x, 3)), 6)
    return g.HardSigmoid(x, alpha=1 / 6)  # with the default `beta` written out, OpenCV misreads it


@symbolic("silu")
def silu(g: Builder, x: Value) -> Value:
    x = widened(g, x) if x.dtype == torch.bfloat16 else x
    return g.Mul(x, logistic(g, x))


@symbolic("gelu")
def gelu(g: Builder, x: Value, approximate: str) -> Value:
    if g.opset >= 20 and not is_narrowed(g, "Gelu", x.dtype):
        return g.Gelu(x, approximate=None if approximate == "none" else approximate)
    x = widened(g, x)
    if approximate == "none":
        curve = elementary(g, "Erf", g.Div(x, math.sqrt(2)))
    else:
        curve = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi)))
    return g.Mul(g.Mul(x, g.Add(curve, 1)), 0.5)


def _softplus(g: Builder, x: Value) -> Value:
    return logaddexp(g, x, 0) if is_narrowed(g, "Softplus", x.dtype) else g.Softplus(x)


@symbolic("softplus")
def softplus(g: Builder, x: Value, beta: Number, threshold: Number) -> Value:
    if beta == 1 and threshold == 20 and x.dtype != torch.float64:  # from there on it rounds to `x`
        return g.Softplus(x)
    x = widened(g, x)
    scaled = g.Mul(x, beta)
    return g.Where(g.Greater(scaled, threshold), x, g.Div(_softplus(g, scaled), beta))


@symbolic("mish")
def mish(g: Builder, x: Value) -> Value:
    return g.Mul(x, g.Tanh(_softplus(g, x)))


@symbolic("log_sigmoid.default")
def log_sigmoid(g: Builder, x: Value) -> Value:
    return g.Neg(_softplus(g, g.Neg(x)))


@symbolic("elu")
def elu(g: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale == 1 and x.dtype != torch.float64:
        return g.Elu(x, alpha=float(alpha)) if scale == 1 else g.Selu(x, alpha=float(alpha), gamma=float(scale))
    x = widened(g, x)
    return g.Where(g.Greater(x, 0), g.Mul(x, scale), g.Mul(expm1(g, g.Mul(x, input_scale)), alpha * scale))


@symbolic("celu")
def celu(g: Builder, x: Value, alpha: float) -> Value:
    return elu(g, x, alpha, 1, 1 / alpha)


@symbolic("prelu")
def prelu(g: Builder, x: Value, slope: Value) -> Value:
    per_channel = slope.sizes not in ((), (1,)) and x.rank > 1
    return _leaky(g, x, g.reshape(slope, [*slope.sizes, *[1] * (x.rank - 2)] if per_channel else ()))


def _as_scores(g: Builder, x: Value) -> Value:
    """PyTorch takes integers only if there are none."""
    return g.cast(x, g.dtype if g.dtype.is_floating_point else torch.float32)


@along_axes("softmax.int _softmax")
def softmax(g: Builder, x: Value, dim: int) -> Value:
    return g.Softmax(_as_scores(g, x), axis=dim)


@along_axes("log_softmax.int _log_softmax")
def log_softmax(g: Builder, x: Value, dim: int) -> Value:
    return log_probabilities(g, _as_scores(g, x), dim)


@replaceable
def log_probabilities(g: Builder, x: Value, axis: int) -> Value:
    return g.LogSoftmax(x, axis=axis)
