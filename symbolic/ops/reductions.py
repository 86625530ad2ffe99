"""Sums, extremes, norms and other reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from shape_inference import Number, Size, algebra
from shape_inference.axes import Dims, listed, reduced_shape, wrap_axis
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.kernels import widened
from symbolic.registry import symbolic
from symbolic.scalar_axes import along_axes
from symbolic.values import Value


def reduce(g: Builder, op: str, x: Value, dims: Dims, keepdim: bool) -> Value:
    """A `Reduce...` over PyTorch's `dims`. They are counted from the front, which every consumer gets right."""
    axes = listed(dims)
    if x.shape is None:
        return reduce_unranked(g, op, x, axes, keepdim)
    axes = sorted(wrap_axis(axis, x.rank) for axis in axes) if axes and x.rank else None
    return g.reduce(op, x, axes, keepdim, shape=reduced_shape(x.shape, axes, keepdim))


@replaceable
def reduce_unranked(g: Builder, op: str, x: Value, axes: Sequence[int] | None, keepdim: bool) -> Value:
    """The same where the rank is not known, so that an axis may stay negative."""
    return g.reduce(op, x, axes, keepdim)


def count(g: Builder, x: Value, dims: Dims) -> Size:
    """How many elements go into each result."""
    axes = listed(dims)
    return g.numel(x) if axes is None else algebra.prod(g.size(x, axis) for axis in axes)


@replaceable
def integer_total(g: Builder, op: str, x: Value, dims: Dims, keepdim: bool) -> Value:
    """A ReduceSum or ReduceProd of integers whose result may need all 64 bits."""
    return reduce(g, op, x, dims, keepdim)


@along_axes("sum.dim_IntList")
def sum_(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    if g.dtype.is_floating_point:
        return reduce(g, "ReduceSum", g.cast(x, g.dtype), dims, keepdim)
    terms = g.cast(g.cast(x, g.dtype), torch.int64)
    if x.dtype.itemsize <= 4:
        return reduce(g, "ReduceSum", terms, dims, keepdim)
    return integer_total(g, "ReduceSum", terms, dims, keepdim)


@symbolic("sum.default")
def sum_all(g: Builder, x: Value) -> Value:
    return sum_(g, x, None, False)


@along_axes("mean.dim")
def mean(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    n = count(g, x, dims)
    if algebra.least(n) > 0:
        return reduce(g, "ReduceMean", g.cast(x, g.dtype), dims, keepdim)
    return g.Div(reduce(g, "ReduceSum", widened(g, x), dims, keepdim), n)  # ReduceMean of nothing is undefined


@symbolic("mean.default")
def mean_all(g: Builder, x: Value) -> Value:
    return mean(g, x, None, False)


@along_axes("prod.dim_int")
def prod(g: Builder, x: Value, dims: Dims, keepdim: bool) -> Value:
    x = g.cast(x, g.dtype)
    if g.dtype.is_floating_point:
        return reduce(g, "ReduceProd", x, dims, keepdim)
    return integer_total(g, "ReduceProd", x, dims, keepdim)


@symbolic("prod.default")
def prod_all(g: Builder, x: Value) -> Value:
    return prod(g, x, None, False)


@replaceable
def extreme(g: Builder, largest: bool, x: Value, dims: Dims, keepdim: bool) -> Value:
    """The largest or smallest element along some axes, or NaN if there is one."""
    return reduce(g, "ReduceMax" if largest else "ReduceMin", x, dims, keepdim)


@along_axes("amax max.default")
def amax(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return extreme(g, True, x, dims, keepdim)


@along_axes("amin min.default")
def amin(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return extreme(g, False, x, dims, keepdim)


@replaceable
def extreme_index(g: Builder, largest: bool, x: Value, axis: int, keepdim: bool) -> Value:
    """Where the largest or smallest element along an axis first stands, or the first NaN if there is one."""
    return g.op("ArgMax" if largest else "ArgMin", x, axis=axis, keepdims=int(keepdim))


def _located_extreme(g: Builder, largest: bool, x: Value, dim: int | None, keepdim: bool) -> tuple[Value, Value]:
    if dim is None:
        value, index = _located_extreme(g, largest, g.Reshape(x, [-1], shape=(g.numel(x),)), 0, False)
        return value, g.reshape(index, [1] * x.rank) if keepdim else index
    axis = dim if x.shape is None else wrap_axis(dim, x.rank)
    if not x.dtype.is_floating_point:
        index = extreme_index(g, largest, x, axis, keepdim)
        return extreme(g, largest, x, dim, keepdim), index
    index = extreme_index(g, largest, x, axis, True)
    value = g.GatherElements(x, index, axis=axis)
    return (value, index) if keepdim else (g.Squeeze(value, [axis]), g.Squeeze(index, [axis]))


def _extremes(name: str, largest: bool) -> None:
    @along_axes(f"{name}.dim")
    def with_indices(g: Builder, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        return _located_extreme(g, largest, x, dim, keepdim)

    @along_axes(f"arg{name}")
    def indices(g: Builder, x: Value, dim: int | None, keepdim: bool) -> Value:
        return _located_extreme(g, largest, x, dim, keepdim)[1]


_extremes("max", largest=True)
_extremes("min", largest=False)


@along_axes("any.default any.dim any.dims")
def any_(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    x = g.cast(x, torch.bool)
    return x if dims == () else g.Greater(reduce(g, "ReduceMax", g.cast(x, torch.int32), dims, keepdim), 0)


@along_axes("all.default all.dim all.dims")
def all_(g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """By floats, since consumers agree on their minimum over nothing, and not on that of integers."""
    x = g.cast(x, torch.bool)
    return x if dims == () else g.Greater(reduce(g, "ReduceMin", g.cast(x, torch.float32), dims, keepdim), 0)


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
