"""For the importers of other runtimes, which misread some valid nodes. These spellings cost next to nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shape_inference import Size
from symbolic.builder import Builder, Input
from symbolic.dialect import workaround
from symbolic.ops import layers
from symbolic.values import Value


@workaround(layers.normalise)
def norms_without_bias(
    plain: Callable[..., Value],
    g: Builder,
    centred: bool,
    x: Value,
    sizes: Sequence[Size],
    weight: Value,
    bias: Value | None,
    eps: float,
) -> Value:
    """ONNX Runtime 1.17 can abort as it loads a LayerNormalization that has no bias."""
    return plain(g, centred, x, sizes, weight, layers.or_filled(g, bias, 0, sizes, x.dtype) if centred else None, eps)


@workaround("ReduceL1")
def sums_of_sizes(plain: Callable[..., Value], g: Builder, x: Value, *axes: Input, **keywords: object) -> Value:
    """MNN takes the norm over every axis where the axes are an input."""
    return g.ReduceSum(g.Abs(x), *axes, **keywords) if axes else plain(g, x, **keywords)


@workaround("ReduceL2")
def sums_of_squares(plain: Callable[..., Value], g: Builder, x: Value, *axes: Input, **keywords: object) -> Value:
    """As `sums_of_sizes`."""
    return g.Sqrt(g.ReduceSum(g.Mul(x, x), *axes, **keywords)) if axes else plain(g, x, **keywords)
