"""Convolutions, plain and transposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shape_inference.rules.spatial import Window, convolution_windows, per_axis
from symbolic.builder import Builder
from symbolic.registry import symbolic
from symbolic.values import Value


def batched(g: Builder, x: Value, spatial: int, apply: Callable[[Value], Value]) -> Value:
    """ONNX insists on a batch axis, which PyTorch lets one leave out."""
    if x.rank == spatial + 2:
        return apply(x)
    return g.Squeeze(apply(g.Unsqueeze(x, [0], shape=(1, *x.sizes))), [0])


def window_attributes(along: Sequence[Window]) -> dict[str, Any]:
    kernel, strides, dilations, before, after = map(list, zip(*along))
    return {
        "kernel_shape": kernel if all(isinstance(size, int) for size in kernel) else None,
        "strides": strides,
        "dilations": dilations if set(dilations) != {1} else None,
        "pads": before + after,
    }


@symbolic("conv1d conv2d conv3d")
def convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> Value:
    along = convolution_windows(weight.sizes, stride, padding, dilation)
    return batched(g, x, len(along), lambda x: g.Conv(x, weight, bias, group=groups, **window_attributes(along)))


@symbolic("conv_transpose1d conv_transpose2d conv_transpose3d")
def transposed_convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    extra: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> Value:
    along = convolution_windows(weight.sizes, stride, padding, dilation)
    attributes = window_attributes(along) | {"output_padding": per_axis(extra, len(along)) if any(extra) else None}
    return batched(g, x, len(along), lambda x: g.ConvTranspose(x, weight, bias, group=groups, **attributes))
