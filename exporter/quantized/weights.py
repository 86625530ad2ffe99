"""Integer weights with their scales, taken out of PyTorch's quantised tensors and packed parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from exporter.quantized import tracing
from symbolic.ops.quantization import dequantize

LEVEL_DTYPES = {torch.quint8: torch.uint8, torch.qint8: torch.int8}


def level_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype not in LEVEL_DTYPES:
        tracing.refuse(f"A tensor of {dtype}", "Quantise to torch.quint8 or torch.qint8.")
    return LEVEL_DTYPES[dtype]


class Packed(Protocol):
    """A layer's weight and bias, in the layout of its kernel. Only a convolution's has the other methods."""

    def unpack(self) -> tuple[Tensor, Tensor | None]: ...
    def stride(self) -> list[int]: ...
    def padding(self) -> list[int]: ...
    def output_padding(self) -> list[int]: ...
    def dilation(self) -> list[int]: ...
    def groups(self) -> int: ...
    def transpose(self) -> bool: ...


class Weight(NamedTuple):
    """The arguments of `dequantize`."""

    levels: Tensor
    scale: Tensor
    zero: Tensor
    axis: int | None
    block: int = 0
    bits: int = 8

    @classmethod
    def of(cls, real: Tensor) -> Weight:
        """From a quantised tensor of PyTorch's, with tracing off."""
        dtype = level_dtype(real.dtype)
        levels = real.int_repr().contiguous()
        if real.qscheme() == torch.per_tensor_affine:
            scale = torch.tensor(real.q_scale(), dtype=torch.float32)
            return cls(levels, scale, torch.tensor(real.q_zero_point(), dtype=dtype), None)
        zero = real.q_per_channel_zero_points()
        zero = zero if zero.is_floating_point() else zero.to(dtype)
        return cls(levels, real.q_per_channel_scales().float(), zero, real.q_per_channel_axis())

    def transposed(self) -> Weight:
        return Weight(
            self.levels.t(), self.scale.t(), self.zero.t(), None if self.axis is None else 1 - self.axis, *self[4:]
        )

    def without_height(self) -> Weight:
        """PyTorch packs a 1-D convolution as a 2-D one."""
        return self._replace(levels=self.levels.squeeze(2))

    def traced(self, name: str) -> Weight:
        names = (name, f"{name}_scale", f"{name}_zero_point")
        levels, scale, zero = map(tracing.constant, self[:3], names)
        return self._replace(levels=levels, scale=scale, zero=zero)

    def values(self) -> Tensor:
        if self.zero.is_floating_point():
            tracing.refuse("A weight whose zero points are not integers")
        return dequantize(*self)


def unpacked(
    packed: Packed, arrange: Callable[[Weight], Weight] | None = None, name: str = ""
) -> tuple[Tensor, Tensor | None]:
    """The dequantised weight and the bias of a linear layer or a convolution.

    The integers are arranged beforehand, since runtimes look for a layer that reads them directly.
    """

    def unpack() -> tuple[Weight, Tensor | None]:
        real, bias = packed.unpack()
        weight = Weight.of(real)
        return weight if arrange is None else arrange(weight), None if bias is None else bias.detach()

    weight, bias = tracing.once(packed, f"unpacked for {arrange}", unpack)
    name = name or tracing.name_of()
    bias_name = "bias".join(name.rsplit("weight", 1))
    return weight.traced(name).values(), None if bias is None else tracing.constant(bias, bias_name)


def affine(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """A linear layer whose weight is stored transposed."""
    product = x @ matrix
    return product if bias is None else product + bias
