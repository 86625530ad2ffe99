"""Sums, extremes, norms and other reductions."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from shape_inference import Number, Size, algebra
from shape_inference.rules.reductions import Dims, listed, reduced
from symbolic.builder import Builder
from symbolic.kernels import widened
from symbolic.ops.cumulative import running_product
from symbolic.registry import symbolic
from symbolic.scalar_axes import along_axes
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
    return g.numel(x) if axes is None else algebra.prod(g.size(x, axis) for axis in axes)


def _last_of_scan(
    g: Builder, running: Callable[[Value, int], Value], neutral: int, x: Value, dims: Dims, keepdim: bool
) -> Value:
    """A reduction of integers that is exact: ReduceSum and ReduceProd round above 2^53, and do not wrap around."""
    if x.shape == ():
        return x
    axes = listed(dims)
    if axes is None and not keepdim:
        x, axes = g.Reshape(x, [-1], shape=(g.numel(x),)), [0]
    axes, result = axes or list(range(x.rank)), x
    for axis in axes:
        if algebra.least(g.size(x, axis)) < 1:
            result = _with_first(g, result, axis, neutral, x)
        result = g.Gather(running(result, axis), [-1], axis=axis)
    return result if keepdim else g.Squeeze(result, axes)


def _with_first(g: Builder, x: Value, axis: int, value: int, like: Value) -> Value:
    if g.opset >= 18:
        return g.Pad(x, [1, 0], value, [axis])
    return g.Pad(x, [int(i == axis % like.rank) for i in range(2 * like.rank)], value)


@along_axes("sum.dim_IntList")
def sum_(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    if g.dtype.is_floating_point:
        return reduce(g, "ReduceSum", g.cast(x, g.dtype), dims, keepdim)
    terms = g.cast(g.cast(x, g.dtype), torch.int64)
    if x.dtype.itemsize <= 4:
        return reduce(g, "ReduceSum", terms, dims, keepdim)
    return _last_of_scan(g, g.CumSum, 0, terms, dims, keepdim)


@symbolic("sum.default")
def sum_all(g: Builder, x: Value) -> Value:
    return sum_(g, x, None, False)


@along_axes("mean.dim")
def mean(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    n = count(g, x, dims)
    if algebra.least(n) > 0:
        return reduce(g, "ReduceMean", g.cast(x, g.dtype), dims, keepdim)
    return g.Div(reduce(g, "ReduceSum", widened(g, x), dims, keepdim), n)  # ReduceMean of nothing is 0, not NaN


@symbolic("mean.default")
def mean_all(g: Builder, x: Value) -> Value:
    return mean(g, x, None, False)


@along_axes("prod.dim_int")
def prod(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    x = g.cast(x, g.dtype)
    if g.dtype.is_floating_point:
        return reduce(g, "ReduceProd", x, dims, keepdim)
    return _last_of_scan(g, lambda factors, axis: running_product(g, factors.shaped(None), axis), 1, x, dims, keepdim)


@symbolic("prod.default")
def prod_all(g: Builder, x: Value) -> Value:
    return prod(g, x, None, False)


def _magnitude(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    """At least as large as every element, and NaN exactly where one is: the extremes of ONNX Runtime lose NaN."""
    return reduce(g, "ReduceSum", g.Abs(x), dims, keepdim)


@along_axes("amax max.default")
def amax(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    largest = reduce(g, "ReduceMax", x, dims, keepdim)
    return g.Min(largest, _magnitude(g, x, dims, keepdim)) if x.dtype.is_floating_point else largest


@along_axes("amin min.default")
def amin(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    smallest = reduce(g, "ReduceMin", x, dims, keepdim)
    return g.Max(smallest, g.Neg(_magnitude(g, x, dims, keepdim))) if x.dtype.is_floating_point else smallest


def _extreme(g: Builder, largest: bool, x: Value, dim: int | None, keepdim: bool) -> tuple[Value, Value]:
    """The largest or smallest element along an axis, and where it first stands."""
    if dim is None:
        value, index = _extreme(g, largest, g.Reshape(x, [-1], shape=(g.numel(x),)), 0, False)
        return value, g.reshape(index, [1] * x.rank) if keepdim else index
    axis = dim if x.shape is None else dim % x.rank
    if not x.dtype.is_floating_point:
        index = _arg_extreme(g, largest, x, axis, keepdim)
        return (amax if largest else amin)(g, x, dim, keepdim), index
    # ArgMax loses NaN, so the first NaN is looked for separately.
    first_nan = _arg_extreme(g, True, g.cast(g.IsNaN(x), torch.int32), axis, True)
    has_nan = g.IsNaN(g.GatherElements(x, first_nan, axis=axis))
    index = g.Where(has_nan, first_nan, _arg_extreme(g, largest, x, axis, True))
    value = g.GatherElements(x, index, axis=axis)
    return (value, index) if keepdim else (g.Squeeze(value, [axis]), g.Squeeze(index, [axis]))


def _arg_extreme(g: Builder, largest: bool, x: Value, axis: int, keepdim: bool) -> Value:
    op = "ArgMax" if largest else "ArgMin"
    if x.shape is not None or axis >= 0:
        return g.op(op, x, axis=axis, keepdims=int(keepdim))
    # ONNX Runtime ignores a negative axis if the tensor is empty.
    sizes = g.ScatterElements(g.shape(x), [axis], [1])
    index = g.reshape(g.op(op, x, axis=axis, keepdims=1), sizes)
    return index if keepdim else g.Squeeze(index, [axis])


def _extremes(name: str) -> None:
    @along_axes(f"{name}.dim")
    def with_indices(g: Builder, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        return _extreme(g, name == "max", x, dim, keepdim)

    @along_axes(f"arg{name}")
    def indices(g: Builder, x: Value, dim: int | None, keepdim: bool) -> Value:
        return _extreme(g, name == "max", x, dim, keepdim)[1]


_extremes("max")
_extremes("min")


@along_axes("any.default any.dim any.dims")
def any_(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    x = g.cast(x, torch.bool)
    return x if dims == () else g.Greater(reduce(g, "ReduceMax", g.cast(x, torch.int32), dims, keepdim), 0)


@along_axes("all.default all.dim all.dims")
def all_(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    x = g.cast(x, torch.bool)
    return x if dims == () else g.Greater(reduce(g, "ReduceMin", g.cast(x, torch.int32), dims, keepdim), 0)


@along_axes("var.correction")
def var(g: Builder, x: Value, dims: Dims, correction: Number | None, keepdim: bool) -> Value:
    x = widened(g, x)
    deviation = g.Sub(x, reduce(g, "ReduceMean", x, dims, True))
    freedom = algebra.maximum(count(g, x, dims) - (1 if correction is None else correction), 0)
    return g.Div(reduce(g, "ReduceSum", g.Mul(deviation, deviation), dims, keepdim), freedom)


@along_axes("linalg_vector_norm")
def vector_norm(g: Builder, x: Value, order: float, dims: Dims, keepdim: bool) -> Value:
    x = widened(g, x)
    if order in (1, 2):
        return reduce(g, f"ReduceL{int(order)}", x, dims, keepdim)
    if math.isinf(order):
        return (amax if order > 0 else amin)(g, g.Abs(x), dims, keepdim)
    if order == 0:
        return reduce(g, "ReduceSum", g.cast(g.cast(x, torch.bool), x.dtype), dims, keepdim)
    return g.Pow(reduce(g, "ReduceSum", g.Pow(g.Abs(x), widened(g, order)), dims, keepdim), widened(g, 1 / order))


@along_axes("logsumexp.default")
def logsumexp(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    x = widened(g, x)

    def peak(keep: bool) -> Value:
        largest = reduce(g, "ReduceMax", x, dims, keep)
        return g.Where(g.IsInf(largest), 0, largest)

    return g.Add(g.Log(reduce(g, "ReduceSum", g.Exp(g.Sub(x, peak(True))), dims, keepdim)), peak(keepdim))
