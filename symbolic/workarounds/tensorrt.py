"""For what TensorRT's parser does not document. None of this has been run in TensorRT."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from shape_inference import Size, bounds
from shape_inference.windows import Window
from symbolic.builder import Builder, Input
from symbolic.dialect import Workaround, workaround
from symbolic.ops import ordering, pooling, resize
from symbolic.values import Unsupported, Value
from symbolic.workarounds.cuda import maxima_of_slices

_LARGEST_K = 3839


@workaround(resize.has_operator)
def only_linear_resizes(plain: Callable[..., bool], g: Builder, kernel: str, smooth: bool, align: bool) -> bool:
    """Resize is neither cubic nor antialiased there."""
    return kernel == "linear" and not smooth


@workaround("Compress")
def no_compress(plain: Callable[..., Value], g: Builder, x: Value, kept: Value, axis: int | None = None) -> Value:
    """There is no Compress, but there is NonZero."""
    places = g.Squeeze(g.NonZero(kept), [0])
    return g.Gather(g.Reshape(x, [-1]) if axis is None else x, places, axis=axis)


@workaround("Clip")
def integer_clips(
    plain: Callable[..., Value], g: Builder, x: Value, low: Input = None, high: Input = None, **keywords: object
) -> Value:
    """Clip is for floats only."""
    if x.dtype.is_floating_point:
        return plain(g, x, low, high, **keywords)
    x = x if low is None else g.Max(x, low)
    return x if high is None else g.Min(x, high)


@workaround("NonZero")
def float_nonzeros(plain: Callable[..., Value], g: Builder, x: Value, **keywords: object) -> Value:
    """NonZero is for floats only. Rounding turns no integer into 0."""
    return plain(g, x if x.dtype.is_floating_point else g.cast(x, torch.float32), **keywords)


@workaround("CumSum")
def float_running_sums(plain: Callable[..., Value], g: Builder, x: Value, axis: Input, **keywords: object) -> Value:
    """CumSum is for floats only."""
    if x.dtype.is_floating_point:
        return plain(g, x, axis, **keywords)
    g.notes.append("A running sum of integers is exact only up to 2^24: TensorRT documents CumSum for floats only.")
    return g.cast(plain(g, g.cast(x, torch.float32), axis, **keywords), x.dtype)


@workaround(pooling.window_maxima)
def dilated_max_pools(plain: Callable[..., Value], g: Builder, x: Value, along: Sequence[Window]) -> Value:
    """MaxPool has no dilations."""
    return (maxima_of_slices if any(window.dilation != 1 for window in along) else plain)(g, x, along)


def _on_planes(plain: Callable[..., Value], g: Builder, x: Value, **keywords: Any) -> Value:
    """Pools have two or three axes."""
    if len(keywords["kernel_shape"]) > 1 or "outputs" in keywords:
        return plain(g, x, **keywords)
    planar = {name: [*keywords[name], 1] for name in ("kernel_shape", "strides", "dilations") if keywords.get(name)}
    before, after = keywords.get("pads") or (0, 0)
    return g.Squeeze(plain(g, g.Unsqueeze(x, [3]), **(keywords | planar | {"pads": [before, 0, after, 0]})), [3])


@workaround(ordering.top_k)
def limited_top_k(
    plain: Callable[..., Sequence[Value]], g: Builder, x: Value, k: Size, axis: int, largest: bool
) -> Sequence[Value]:
    """TopK, and so a sort, gives a limited number of elements."""
    least, most = bounds(k)
    if least > _LARGEST_K:
        raise Unsupported(f"TensorRT sorts or picks at most {_LARGEST_K} elements, not {k}")
    if most > _LARGEST_K:
        g.notes.append(f"TensorRT sorts or picks at most {_LARGEST_K} elements, and this model may ask for more.")
    return plain(g, x, k, axis, largest)


@workaround("GridSample")
def planar_grids(plain: Callable[..., Value], g: Builder, x: Value, *rest: Input, **keywords: object) -> Value:
    """GridSample takes images only."""
    if x.shape is not None and x.rank != 4:
        raise Unsupported("TensorRT samples only 2-D grids")
    return plain(g, x, *rest, **keywords)


WORKAROUNDS = (
    dilated_max_pools,
    float_nonzeros,
    float_running_sums,
    integer_clips,
    limited_top_k,
    no_compress,
    only_linear_resizes,
    planar_grids,
    Workaround("AveragePool", _on_planes),
    Workaround("MaxPool", _on_planes),
)
