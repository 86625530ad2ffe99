"""Between complex tensors and their parts, and their Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference.axes import replaced
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.registry import InferredShape, shape_rule
from shape_inference.types import AnyShape, Shape, Unranked


@shape_rule("view_as_real")
def view_as_real(z: AnyShape) -> InferredShape:
    return Unranked(z.rank + 1) if isinstance(z, Unranked) else (*z, 2)


@shape_rule("view_as_complex")
def view_as_complex(x: AnyShape) -> InferredShape:
    return Unranked(x.rank - 1) if isinstance(x, Unranked) else x[:-1]


@shape_rule("real imag _fft_c2c")
def like_input(z: Shape) -> Shape:
    return z


@shape_rule("complex.default")
def complex_(real: Shape, imag: Shape) -> Shape:
    return broadcast_shapes(real, imag)


@shape_rule("_fft_r2c")
def real_fft(x: Shape, dims: Sequence[int], normalization: int, onesided: bool) -> Shape:
    return replaced(x, dims[-1], x[dims[-1]] // 2 + 1) if onesided else x
