"""Resizing images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shape_inference.algebra import mul, rounded, to_float
from shape_inference.expr import Number, Size
from shape_inference.registry import shape_rule
from shape_inference.types import Shape

RESIZES = {
    "nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "nearest-exact": "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
    "linear": "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
    "cubic": "upsample_bicubic2d",
    "smooth linear": "_upsample_bilinear2d_aa",
    "smooth cubic": "_upsample_bicubic2d_aa",
    "smooth lanczos": "_upsample_lanczos2d_aa",
}


@shape_rule(*RESIZES.values(), "onnx_exporter::nearest_channels_last")
def resize(x: Shape, sizes: Sequence[Size] | None, *rest: Any) -> Shape:
    factors: Sequence[Number] = rest[-1]
    return (*x[:2], *(sizes or [rounded("floor", mul(to_float(n), factor)) for n, factor in zip(x[2:], factors)]))
