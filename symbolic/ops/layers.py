"""Normalisation, embedding and dropout."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from shape_inference import Size, algebra
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.kernels import working_dtype
from symbolic.ops.reductions import vector_norm
from symbolic.registry import symbolic
from symbolic.values import Value


def or_filled(g: Builder, x: Value | None, number: float, sizes: Sequence[Size], dtype: torch.dtype) -> Value:
    if x is not None:
        return g.cast(x, dtype)
    if len(fixed := [size for size in sizes if isinstance(size, int)]) == len(sizes):
        return g.const(torch.full(fixed, number, dtype=dtype))
    return g.Expand(g.const(number, dtype), sizes)


def _widest(x: Value, *others: Value | None) -> torch.dtype:
    """Half-precision activations may come with float32 parameters."""
    return max((other.dtype for other in (x, *others) if other is not None), key=lambda dtype: dtype.itemsize)


def _per_channel(g: Builder, parameter: Value, x: Value) -> Value:
    return g.reshape(parameter, [x.sizes[1]] + [1] * (x.rank - 2))


def standardised(g: Builder, x: Value, count: int, eps: float, centred: bool = True) -> Value:
    """A norm over the last `count` axes, in a spelling that is not fused into one operator.

    Those take `eps` as a float32, so float64 is always spelled out.
    """
    axes = list(range(-count, 0) if x.shape is None else range(x.rank - count, x.rank))
    if centred:
        x = g.Sub(x, g.reduce("ReduceMean", x, axes, keepdims=True))
    return g.Div(x, g.Sqrt(g.Add(g.reduce("ReduceMean", g.Mul(x, x), axes, keepdims=True), eps)))


def spelled_norm(
    g: Builder, centred: bool, x: Value, sizes: Sequence[Size], weight: Value, bias: Value | None, eps: float
) -> Value:
    """`normalise` without its operator."""
    x = g.cast(x, working_dtype(x.dtype))
    scaled = g.Mul(standardised(g, x, len(sizes), eps, centred), g.cast(weight, x.dtype))
    return scaled if bias is None else g.Add(scaled, g.cast(bias, x.dtype))


@symbolic("batch_norm")
def batch_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    momentum: float,
    eps: float,
) -> Value:
    dtype, channels = _widest(x, mean), [g.size(mean, 0)]
    weight, bias = or_filled(g, weight, 1, channels, dtype), or_filled(g, bias, 0, channels, dtype)
    if dtype == torch.float64:
        scale = g.Div(weight, g.Sqrt(g.Add(variance, eps)))
        mean, scale, bias = (_per_channel(g, each, x) for each in (mean, scale, bias))
        return g.Add(g.Mul(g.Sub(x, mean), scale), bias)
    return g.BatchNormalization(g.cast(x, dtype), weight, bias, mean, variance, epsilon=eps)


@symbolic("layer_norm")
def layer_norm(
    g: Builder, x: Value, sizes: Sequence[Size], weight: Value | None, bias: Value | None, eps: float
) -> Value:
    dtype = _widest(x, weight, bias)
    weight = or_filled(g, weight, 1, sizes, dtype)
    spell = spelled_norm if dtype == torch.float64 else normalise
    return spell(g, True, g.cast(x, dtype), sizes, weight, bias, eps)


@replaceable
def normalise(
    g: Builder, centred: bool, x: Value, sizes: Sequence[Size], weight: Value, bias: Value | None, eps: float
) -> Value:
    """A layer norm, or else an RMS norm, as one operator."""
    op = "LayerNormalization" if centred else "RMSNormalization"
    return g.op(op, x, weight, bias, axis=-len(sizes), epsilon=eps)


@symbolic("rms_norm")
def rms_norm(g: Builder, x: Value, sizes: Sequence[Size], weight: Value | None, eps: float | None) -> Value:
    dtype = torch.promote_types(x.dtype, torch.float32)
    eps = torch.finfo(dtype).eps if eps is None else eps
    if g.opset >= 23 and _widest(x, weight) == x.dtype != torch.float64:
        return normalise(g, False, x, sizes, or_filled(g, weight, 1, sizes, x.dtype), None, eps)
    is_fusable = x.dtype != torch.bfloat16  # on CUDA, ONNX Runtime would fuse it into a node that has no kernel
    x = g.cast(x, dtype)
    mean_square = g.reduce(
        "ReduceMean", g.Pow(x, 2.0) if is_fusable else g.Mul(x, x), list(range(-len(sizes), 0)), keepdims=True
    )
    normalised = g.Div(x, g.Sqrt(g.Add(mean_square, eps)))
    return normalised if weight is None else g.Mul(normalised, g.cast(weight, dtype))


@symbolic("group_norm")
def group_norm(g: Builder, x: Value, groups: Size, weight: Value | None, bias: Value | None, eps: float) -> Value:
    batch, channels, *spatial = x.sizes
    if groups == channels and spatial and x.dtype != torch.float64:
        weight, bias = or_filled(g, weight, 1, [groups], x.dtype), or_filled(g, bias, 0, [groups], x.dtype)
        return g.InstanceNormalization(x, weight, bias, epsilon=eps)
    grouped = g.reshape(x, [batch, groups, channels // groups * algebra.prod(spatial)])
    if x.dtype == torch.float64:
        normed = standardised(g, grouped, 1, eps)
    else:
        ones, zeros = (or_filled(g, None, number, [groups], x.dtype) for number in (1, 0))
        normed = g.InstanceNormalization(grouped, ones, zeros, epsilon=eps)
    result = g.reshape(normed, g.shape(x))
    for op, parameter in (("Mul", weight), ("Add", bias)):
        if parameter is not None:
            result = g.op(op, result, _per_channel(g, parameter, x))
    return result


@symbolic("embedding")
def embedding(g: Builder, weight: Value, indices: Value) -> Value:
    return g.Gather(weight, indices)


@symbolic("embedding_renorm")
def embedding_renorm(g: Builder, weight: Value, indices: Value, limit: float, order: float) -> Value:
    """The table, with the rows that are looked up no longer than `limit`."""
    used = g.Reshape(g.cast(indices, torch.int64), [-1, 1])
    rows = g.GatherND(weight, used, shape=(g.numel(indices), weight.sizes[1]))
    norms = vector_norm(g, rows, order, [1], keepdim=True)
    factors = g.Where(g.Greater(norms, limit), g.Div(limit, g.Add(norms, 1e-7)), 1.0)
    return g.ScatterND(weight, used, g.Mul(rows, g.cast(factors, rows.dtype)))


@replaceable
def dropped(g: Builder, x: Value, share: float) -> Value:
    """Dropout as in training."""
    return g.Dropout(x, share, True, shape=x.shape)
