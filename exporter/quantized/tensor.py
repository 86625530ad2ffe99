"""What a traced model holds in place of one of PyTorch's quantised tensors."""

from __future__ import annotations

from typing import NamedTuple, Self

import torch
from torch import Tensor

from exporter.quantized import tracing
from exporter.quantized.weights import LEVEL_DTYPES, Weight, level_dtype
from exporter.tracer.proxies.composite import CompositeTensor
from shape_inference import torch_private
from symbolic.ops.quantization import dequantize, quantize

_QUANTIZED_DTYPES = {levels: dtype for dtype, levels in LEVEL_DTYPES.items()}


class Grid(NamedTuple):
    """The values `(level - zero) * scale`. Both tensors have no axes, or one value for each place on `axis`."""

    scale: Tensor
    zero: Tensor
    axis: int | None = None

    @classmethod
    def of(cls, scale: Tensor | float, zero: Tensor | int, dtype: torch.dtype, axis: int | None = None) -> Grid:
        """`dtype` is that of the levels."""
        sizes = () if axis is None else (-1,)
        return cls(torch.as_tensor(scale).float().reshape(sizes), torch.as_tensor(zero).to(dtype).reshape(sizes), axis)

    def levels(self, x: Tensor, low: int | None = None, high: int | None = None) -> Tensor:
        limits = torch.iinfo(self.zero.dtype)
        return quantize(x.float(), *self, limits.min if low is None else low, limits.max if high is None else high)

    def values(self, levels: Tensor) -> Tensor:
        return dequantize(levels, *self)

    def nearest(self, x: Tensor) -> Tensor:
        return self.values(self.levels(x))


class Quantized(CompositeTensor):
    """A float tensor whose values lie on a grid. Views of it and writes to it are those of the float tensor."""

    kind, conversion = "quantised", "dequantize"
    floats: Tensor
    grid: Grid

    def __new__(cls, floats: Tensor, grid: Grid) -> Self:
        made = torch_private.make_opaque_tensor(cls, torch.float32, floats.device)
        made.floats, made.grid = floats, Grid(grid.scale.detach(), grid.zero.detach(), grid.axis)
        return made

    @classmethod
    def rounded(cls, x: Tensor, grid: Grid) -> Quantized:
        return cls(grid.nearest(x), grid)

    def operand(self) -> Tensor:
        """A copy of the values, straight from a `dequantize`: runtimes fuse only operators that read from one."""
        is_fresh = tracing.is_result_of(dequantize, self.floats)
        return self.floats.clone() if is_fresh else self.grid.nearest(self.floats)

    def assign(self, other: Quantized) -> None:
        """Takes the values and the grid of another, in a way that the tracer can undo."""
        tracing.overwrite(self.floats, other.floats)
        self.grid.scale.data, self.grid.zero.data = other.grid.scale, other.grid.zero

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return _QUANTIZED_DTYPES[self.grid.zero.dtype]

    @property
    def is_quantized(self) -> bool:  # type: ignore[override]
        return True

    def __repr__(self, **_: object) -> str:  # type: ignore[override]
        return f"Quantized({self.floats!r})"


def lifted(x: object) -> object:
    """The traced form of a quantised tensor that the model holds; anything else as it is."""
    if not isinstance(x, Tensor) or isinstance(x, Quantized) or not x.is_quantized:
        return x
    weight = tracing.once(x, "weight", lambda: Weight.of(x)).traced(tracing.name_of(x))
    return Quantized(weight.values(), Grid(weight.scale, weight.zero.to(level_dtype(x.dtype)), weight.axis))
