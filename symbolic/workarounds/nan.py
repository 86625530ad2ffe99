"""For kernels that lose a NaN, or make one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch

from shape_inference import Size
from shape_inference.axes import Dims
from shape_inference.windows import Window
from symbolic.builder import Builder
from symbolic.dialect import workaround
from symbolic.ops import (
    activations,
    fused,
    indexing,
    ordering,
    pooling,
    reductions,
)
from symbolic.ops.attention import hidden_rows
from symbolic.values import Value


def _is_exposed(g: Builder, x: Value) -> bool:
    return x.dtype.is_floating_point and g.exposure.meets_non_finite()


@workaround(reductions.extreme)
def in_extremes(plain: Callable[..., Value], g: Builder, largest: bool, x: Value, dims: Dims, keepdim: bool) -> Value:
    """ReduceMax and ReduceMin lose NaN, depending on where it stands."""
    result = plain(g, largest, x, dims, keepdim)
    if not _is_exposed(g, x):
        return result
    bound = reductions.reduce(g, "ReduceSum", g.Abs(x), dims, keepdim)  # NaN exactly where an element is
    return g.Min(result, bound) if largest else g.Max(result, g.Neg(bound))


@workaround(reductions.extreme_index)
def in_arg_extremes(
    plain: Callable[..., Value], g: Builder, largest: bool, x: Value, axis: int, keepdim: bool
) -> Value:
    """ArgMax and ArgMin pass over NaN, so the first NaN is looked for separately."""
    if not _is_exposed(g, x):
        return plain(g, largest, x, axis, keepdim)
    first_nan = plain(g, True, g.cast(g.IsNaN(x), torch.int32), axis, True)
    has_nan = g.IsNaN(g.GatherElements(x, first_nan, axis=axis))
    index = g.Where(has_nan, first_nan, plain(g, largest, x, axis, True))
    return index if keepdim else g.Squeeze(index, [axis])


@workaround(ordering.top_k)
def in_top_k(
    plain: Callable[..., Sequence[Value]], g: Builder, x: Value, k: Size, axis: int, largest: bool
) -> Sequence[Value]:
    """TopK leaves a row with NaN in it out of order.

    NaN is ranked as infinity, and a second TopK puts those two in order among themselves.
    """
    if not _is_exposed(g, x):
        return plain(g, x, k, axis, largest)
    is_nan = g.IsNaN(x)
    _, by_value = plain(g, g.Where(is_nan, math.inf, x), k, axis, largest)
    kinds = g.Where(is_nan, 2, g.cast(g.Equal(x, math.inf), torch.float32))
    kind, by_kind = plain(g, kinds, k, axis, largest)
    indices = g.Where(g.Greater(kind, 0), by_kind, by_value)
    return g.GatherElements(x, indices, axis=axis), indices


@workaround(pooling.window_maxima)
def in_max_pools(plain: Callable[..., Value], g: Builder, x: Value, along: Sequence[Window]) -> Value:
    """MaxPool passes over NaN, and gives the lowest finite number for a window of -inf. A second pool finds both."""
    result = plain(g, x, along)
    if not _is_exposed(g, x):
        return result
    kinds = g.Where(g.IsNaN(x), 2, g.cast(g.Greater(x, -math.inf), torch.float32))
    kind = plain(g, kinds, along)
    return g.Where(g.Greater(kind, 1), math.nan, g.Where(g.Less(kind, 1), -math.inf, result))


@workaround(indexing.reducing_scatter)
def in_scatters(
    plain: Callable[..., Value], g: Builder, x: Value, axis: int, index: Value, source: Value, reduction: str
) -> Value:
    """The maximum and the minimum of ScatterElements drop NaN, so it is added back."""
    result = plain(g, x, axis, index, source, reduction)
    if reduction in ("add", "mul") or not _is_exposed(g, x):
        return result
    own, given = (g.Where(g.IsNaN(each), each, 0) for each in (x, source))
    return g.Add(result, plain(g, own, axis, index, given, "add"))


@workaround(activations.log_probabilities)
def in_log_softmax(plain: Callable[..., Value], g: Builder, x: Value, axis: int) -> Value:
    """LogSoftmax loses NaN in float64."""
    if x.dtype != torch.float64:
        return plain(g, x, axis)
    shifted = g.Sub(x, reductions.reduce(g, "ReduceMax", x, axis, True))
    return g.Sub(shifted, g.Log(reductions.reduce(g, "ReduceSum", g.Exp(shifted), axis, True)))


@workaround(fused.attend)
def in_masked_rows(plain: Callable[..., Sequence[Value]], g: Builder, call: fused.Attention) -> Sequence[Value]:
    """Attention gives NaN rather than zeros for a fully masked row, so such a row is unmasked and then cleared."""
    if call.bias is None:
        return plain(g, call)
    hidden = hidden_rows(g, call.bias).shaped((*call.bias.sizes[:-1], 1))
    result, *present = plain(g, call._replace(bias=g.Where(hidden, 0.0, call.bias)))
    visible = g.cast(g.Not(hidden), g.dtype)
    if call.query.rank == 3:
        visible = _by_feature(g, visible, call.value.sizes[-1] // call.key_heads)
    return [g.Mul(result, visible), *present]


def _by_feature(g: Builder, x: Value, depth: Size) -> Value:
    """(batch, heads, rows, 1), ready to broadcast against (batch, rows, heads * depth)."""
    heads = x.sizes[1]
    if heads == 1:
        return g.Squeeze(x, [1])
    return g.Reshape(g.Expand(g.Transpose(x, perm=[0, 2, 1, 3]), [depth]), [0, 0, heads * depth])
