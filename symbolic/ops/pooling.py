"""Max and average pooling. Windows that ONNX's operators cannot describe are gathered, one axis at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from shape_inference import Expr, Size, algebra
from shape_inference.windows import Window, per_axis, windows
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.kernels import working_dtype
from symbolic.ops.convolution import batched, window_attributes
from symbolic.ops.padding import pad
from symbolic.ops.reductions import amax, reduce
from symbolic.registry import symbolic
from symbolic.values import Value


class _Taps(NamedTuple):
    """Along one axis, a row for each window: the positions that it reads, and which of them count."""

    positions: Value
    counted: Value


def _column(g: Builder, count: Size) -> Value:
    return g.Unsqueeze(g.Range(0, count, 1), [1])


def _sliding_taps(g: Builder, size: Size, window: Window, margin: Size = 0) -> _Taps:
    starts = g.Sub(g.Mul(_column(g, window.places(size)), window.stride), window.before)
    positions = g.Add(starts, g.Range(0, window.span, window.dilation))
    counted = g.And(g.GreaterOrEqual(positions, -margin), g.Less(positions, size + margin))
    # A tap in the padding repeats the nearest real one, which changes no maximum.
    first, last = g.Mod(starts, window.dilation), g.Sub(size - 1, g.Mod(g.Sub(size - 1, starts), window.dilation))
    return _Taps(g.Min(g.Max(positions, first), last, size - 1), counted)


def _adaptive_taps(g: Builder, size: Size, count: Size) -> _Taps:
    scaled, divisor = g.Mul(_column(g, count), size), algebra.maximum(count, 1)
    last = g.Div(g.Add(scaled, size - 1), divisor)
    longest = algebra.ceildiv(size, divisor) + algebra.minimum(size % divisor, 1)
    positions = g.Add(g.Div(scaled, divisor), g.Range(0, longest, 1))
    return _Taps(g.Min(positions, last), g.LessOrEqual(positions, last))


def trailing(g: Builder, x: Value, axis: int) -> Value:
    """`x`, with its last axis moved to the negative `axis` for broadcasting."""
    return x if axis == -1 else g.Unsqueeze(x, list(range(axis + 1, 0)))


def _gathered_average(g: Builder, x: Value, taps: Sequence[_Taps], counts: Sequence[_Taps] | int) -> Value:
    x = g.cast(x, working_dtype(x.dtype))
    rank = None if x.shape is None else x.rank
    for axis, (positions, counted) in enumerate(taps, -len(taps)):
        terms = g.Where(trailing(g, counted, axis), g.Gather(x, positions, axis=axis), 0)
        x = reduce(g, "ReduceSum", terms, axis if rank is None else rank + 1 + axis, keepdim=False)
    if isinstance(counts, int):
        return g.Div(x, counts)
    lengths = [g.reduce("ReduceSum", g.cast(counted, x.dtype), [1]) for _, counted in counts]
    return g.Div(x, functools.reduce(lambda outer, inner: g.Mul(g.Unsqueeze(outer, [-1]), inner), lengths))


def _gathered_max(g: Builder, x: Value, taps: Sequence[_Taps]) -> tuple[Value, Value]:
    """The last axis goes first, so that a tie goes to the first element in row-major order."""
    sizes = [g.size(x, axis) for axis in range(-len(taps), 0)]
    rank = None if x.shape is None else x.rank
    indices = g.Expand(g.reshape(g.Range(0, algebra.prod(sizes), 1), sizes), g.shape(x))
    for axis, (positions, _) in zip(range(-1, -len(taps) - 1, -1), reversed(taps)):
        x, indices = (g.Gather(part, positions, axis=axis) for part in (x, indices))
        along = axis if rank is None else rank + 1 + axis  # ONNX Runtime 1.23 needs this of an empty tensor
        best = g.ArgMax(x, axis=along)
        if _may_be_odd(g, x):  # the last NaN wins
            last_nan = g.ArgMax(g.cast(g.IsNaN(x), torch.int32), axis=along, select_last_index=1)
            best = g.Where(g.IsNaN(g.GatherElements(x, last_nan, axis=axis)), last_nan, best)
        x, indices = (g.Squeeze(g.GatherElements(part, best, axis=axis), [axis]) for part in (x, indices))
    return x, indices


def _may_be_odd(g: Builder, x: Value) -> bool:
    """ONNX does not say which index a window with NaN, or with nothing but -inf, gives."""
    return x.dtype.is_floating_point and g.exposure.meets_non_finite()


def _is_native(x: Value, along: Sequence[Window]) -> bool:
    constant = not any(isinstance(number, Expr) for window in along for number in window)
    return constant and x.dtype.is_floating_point and all(window.after < window.kernel for window in along)


def _covers(g: Builder, x: Value, along: Sequence[Window]) -> bool:
    """Whether there is one window, and it is all of `x`."""
    return all(
        (window.kernel, window.dilation, window.before, window.places(size)) == (size, 1, 0, 1)
        for window, size in zip(along, _spatial_sizes(g, x, len(along)))
    )


def _spatial_sizes(g: Builder, x: Value, count: int) -> list[Size]:
    return [g.size(x, axis) for axis in range(-count, 0)]


def _max_with_indices(g: Builder, x: Value, along: Sequence[Window]) -> tuple[Value, Value]:
    sizes = _spatial_sizes(g, x, len(along))
    if _is_native(x, along) and x.rank == len(along) + 2 and not _may_be_odd(g, x):
        values, indices = g.MaxPool(x, outputs=2, **window_attributes(along))
        return values, g.Mod(indices, algebra.prod(sizes))  # ONNX counts on across channels and samples
    return _gathered_max(g, x, [_sliding_taps(g, size, window) for size, window in zip(sizes, along)])


@replaceable
def window_maxima(g: Builder, x: Value, along: Sequence[Window]) -> Value:
    """The largest element of each window of a batch, or NaN if there is one."""
    return g.MaxPool(x, **window_attributes(along))


def _max(g: Builder, x: Value, along: Sequence[Window]) -> Value:
    if _is_native(x, along):
        return batched(g, x, len(along), lambda x: window_maxima(g, x, along))
    if _covers(g, x, along):
        return amax(g, x, range(-len(along), 0), keepdim=True)
    return _max_with_indices(g, x, along)[0]


def _average(g: Builder, x: Value, along: Sequence[Window], with_padding: bool, divisor: int | None = None) -> Value:
    count = len(along)
    if divisor is None and x.dtype != torch.float64:
        if x.dtype.is_floating_point and _covers(g, x, along):
            return batched(g, x, count, g.GlobalAveragePool)
        with_padding = with_padding and any(window.before != 0 for window in along)
        if with_padding and any(window.before != window.after for window in along):
            # What ceil mode adds is never counted, and AveragePool counts all padding or none.
            padded = pad(g, x, [window.before for window in reversed(along) for _ in range(2)])
            return _average(g, padded, [w._replace(before=0, after=w.after - w.before) for w in along], False)
        if _is_native(x, along):
            attributes = window_attributes(along)
            return batched(g, x, count, lambda x: g.AveragePool(x, count_include_pad=int(with_padding), **attributes))
    axes = list(zip(_spatial_sizes(g, x, count), along))
    counts = divisor or [_sliding_taps(g, size, window, window.before if with_padding else 0) for size, window in axes]
    return _gathered_average(g, x, [_sliding_taps(g, *axis) for axis in axes], counts)


def _even_windows(sizes: Sequence[Size], counts: Sequence[Size]) -> list[Window] | None:
    """Adaptive pooling is plain pooling where each size is a multiple of the result's."""
    if any(count == 0 or size % count != 0 for size, count in zip(sizes, counts)):
        return None
    return windows(len(sizes), [size // count for size, count in zip(sizes, counts)], (), 0)


def _register(count: int) -> None:
    @symbolic(f"max_pool{count}d")
    def max_pool(
        g: Builder,
        x: Value,
        kernel: Sequence[Size],
        stride: Sequence[Size],
        padding: Sequence[Size],
        dilation: Sequence[Size],
        ceil: bool,
    ) -> Value:
        return _max(g, x, windows(count, kernel, stride, padding, dilation, ceil))

    @symbolic(f"max_pool{count}d_with_indices")
    def max_pool_with_indices(
        g: Builder,
        x: Value,
        kernel: Sequence[Size],
        stride: Sequence[Size],
        padding: Sequence[Size],
        dilation: Sequence[Size],
        ceil: bool,
    ) -> tuple[Value, Value]:
        return _max_with_indices(g, x, windows(count, kernel, stride, padding, dilation, ceil))

    @symbolic(f"avg_pool{count}d")
    def average_pool(
        g: Builder,
        x: Value,
        kernel: Sequence[Size],
        stride: Sequence[Size],
        padding: Sequence[Size],
        ceil: bool,
        *divided: Any,
    ) -> Value:
        return _average(g, x, windows(count, kernel, stride, padding, 1, ceil), *divided)

    @symbolic(f"adaptive_avg_pool{count}d _adaptive_avg_pool{count}d")
    def adaptive_average_pool(g: Builder, x: Value, counts: Sequence[Size]) -> Value:
        sizes, counts = _spatial_sizes(g, x, count), per_axis(counts, count)
        if sizes == counts:
            return x
        if along := _even_windows(sizes, counts):
            return _average(g, x, along, with_padding=False)
        taps = [_adaptive_taps(g, *axis) for axis in zip(sizes, counts)]
        return _gathered_average(g, x, taps, taps)

    @symbolic(f"adaptive_max_pool{count}d")
    def adaptive_max_pool(g: Builder, x: Value, counts: Sequence[Size]) -> tuple[Value, Value]:
        sizes, counts = _spatial_sizes(g, x, count), per_axis(counts, count)
        values, indices = _gathered_max(g, x, [_adaptive_taps(g, *axis) for axis in zip(sizes, counts)])
        along = _even_windows(sizes, counts)
        return _max(g, x, along) if along else values, indices


for _count in (1, 2, 3):
    _register(_count)
