"""Sums, extremes, norms and other reductions."""

from __future__ import annotations

import math

import torch

from shape_inference import Number, Size, algebra
from shape_inference.rules.reductions import Dims, listed, reduced
from symbolic.builder import INT64_MAX, Builder
from symbolic.kernels import widened
from symbolic.registry import symbolic
from symbolic.values import Value


def reduce(g: Builder, op: str, x: Value, dims: Dims, keepdim: bool) -> Value:
    axes = listed(dims)
    if x.shape is None:
        return g.reduce(op, x, axes, keepdim)
    # ONNX Runtime ignores negative axes if the tensor is empty.
    axes = sorted(axis % x.rank for axis in axes) if axes and x.rank else None
    return g.reduce(op, x, axes, keepdim, shape=reduced(x.shape, axes, keepdim))


def count(g: Builder, x: Value, dims: Dims) -> Size:
    """How many elements go into each result."""
    axes = listed(dims)
    return g.numel(x) if axes is None or x.shape == () else algebra.prod(g.size(x, axis) for axis in axes)


@symbolic("sum.dim_IntList")
def sum_(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    if g.dtype.is_floating_point:
        return reduce(g, "ReduceSum", g.cast(x, g.dtype), dims, keepdim)
    terms = g.cast(g.cast(x, g.dtype), torch.int64)
    if x.dtype.itemsize == 8 and x.shape != ():  # ReduceSum rounds above 2^53, and CumSum does not
        axes = listed(dims)
        if axes is None and not keepdim:
            terms, axes = g.Reshape(terms, [-1]), [0]
        for axis in axes or range(x.rank):
            terms = g.Slice(g.CumSum(terms, axis), [-1], [INT64_MAX], [axis], shape=terms.shape and (None,) * x.rank)
    return reduce(g, "ReduceSum", terms.shaped(terms.shape and x.shape), dims, keepdim)


@symbolic("sum.default")
def sum_all(g: Builder, x: Value) -> Value:
    return sum_(g, x, None, False)


@symbolic("mean.dim")
def mean(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    n = count(g, x, dims)
    if algebra.least(n) > 0:
        return reduce(g, "ReduceMean", g.cast(x, g.dtype), dims, keepdim)
    return g.Div(reduce(g, "ReduceSum", widened(g, x), dims, keepdim), n)  # ReduceMean of nothing is 0, not NaN


@symbolic("mean.default")
def mean_all(g: Builder, x: Value) -> Value:
    return mean(g, x, None, False)


@symbolic("prod.dim_int")
def prod(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    return reduce(g, "ReduceProd", g.cast(x, g.dtype), dims, keepdim)


@symbolic("prod.default")
def prod_all(g: Builder, x: Value) -> Value:
    return prod(g, x, None, False)


def _magnitude(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    """At least as large as every element, and NaN exactly where one is: the extremes of ONNX Runtime lose NaN."""
    return reduce(g, "ReduceSum", g.Abs(x), dims, keepdim)


@symbolic("amax max.default")
def amax(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    largest = reduce(g, "ReduceMax", x, dims, keepdim)
    return g.Min(largest, _magnitude(g, x, dims, keepdim)) if x.dtype.is_floating_point else largest


@symbolic("amin min.default")
def amin(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    smallest = reduce(g, "ReduceMin", x, dims, keepdim)
    return g.Max(smallest, g.Neg(_magnitude(g, x, dims, keepdim))) if x.dtype.is_floating_point else smallest


def _position(g: Builder, op: str, x: Value, dim: int | None, keepdim: bool) -> Value:
    if dim is None or x.shape == ():
        found = _position(g, op, g.Reshape(x, [-1], shape=(g.numel(x),)), 0, False)
        return g.reshape(found, [1] * x.rank) if keepdim else found
    axis = dim if x.shape is None else dim % x.rank
    found = g.op(op, x, axis=axis, keepdims=int(keepdim))
    if not x.dtype.is_floating_point:
        return found
    first_nan = g.ArgMax(g.cast(g.IsNaN(x), torch.uint8), axis=axis, keepdims=int(keepdim))
    return g.Where(g.IsNaN(_magnitude(g, x, dim, keepdim)), first_nan, found)


@symbolic("argmax")
def argmax(g: Builder, x: Value, dim: int | None, keepdim: bool) -> Value:
    return _position(g, "ArgMax", x, dim, keepdim)


@symbolic("argmin")
def argmin(g: Builder, x: Value, dim: int | None, keepdim: bool) -> Value:
    return _position(g, "ArgMin", x, dim, keepdim)


@symbolic("max.dim")
def max_with_indices(g: Builder, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    return amax(g, x, dim, keepdim), argmax(g, x, dim, keepdim)


@symbolic("min.dim")
def min_with_indices(g: Builder, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    return amin(g, x, dim, keepdim), argmin(g, x, dim, keepdim)


@symbolic("any.default any.dim any.dims")
def any_(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    x = g.cast(x, torch.bool)
    return x if dims == () else g.Greater(reduce(g, "ReduceMax", g.cast(x, torch.int32), dims, keepdim), 0)


@symbolic("all.default all.dim all.dims")
def all_(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    x = g.cast(x, torch.bool)
    return x if dims == () else g.Greater(reduce(g, "ReduceMin", g.cast(x, torch.int32), dims, keepdim), 0)


@symbolic("var.correction")
def var(g: Builder, x: Value, dims: Dims, correction: Number | None, keepdim: bool) -> Value:
    x = widened(g, x)
    deviation = g.Sub(x, reduce(g, "ReduceMean", x, dims, True))
    freedom = algebra.maximum(count(g, x, dims) - (1 if correction is None else correction), 0)
    return g.Div(reduce(g, "ReduceSum", g.Mul(deviation, deviation), dims, keepdim), freedom)


@symbolic("linalg_vector_norm")
def vector_norm(g: Builder, x: Value, order: float, dims: Dims, keepdim: bool) -> Value:
    x = widened(g, x)
    if order in (1, 2):
        return reduce(g, f"ReduceL{int(order)}", x, dims, keepdim)
    if math.isinf(order):
        return (amax if order > 0 else amin)(g, g.Abs(x), dims, keepdim)
    if order == 0:
        return reduce(g, "ReduceSum", g.cast(g.cast(x, torch.bool), x.dtype), dims, keepdim)
    return g.Pow(reduce(g, "ReduceSum", g.Pow(g.Abs(x), widened(g, order)), dims, keepdim), widened(g, 1 / order))


@symbolic("logsumexp.default")
def logsumexp(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    x = widened(g, x)

    def peak(keep: bool) -> Value:
        largest = reduce(g, "ReduceMax", x, dims, keep)
        return g.Where(g.IsInf(largest), 0, largest)

    return g.Add(g.Log(reduce(g, "ReduceSum", g.Exp(g.Sub(x, peak(True))), dims, keepdim)), peak(keepdim))


@symbolic("cumsum.default")
def cumsum(g: Builder, x: Value, dim: int) -> Value:
    x = g.cast(x, g.dtype)
    return x if x.shape == () else g.CumSum(widened(g, x), dim)
