"""Nearest-neighbour resizing of channels-last tensors, for which PyTorch's kernel may pick other pixels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from shape_inference.rules.resize import RESIZES
from shape_inference.windows import per_axis
from symbolic.registry import decomposition

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
_library = torch.library.Library("onnx_exporter", "FRAGMENT")
_library.define("nearest_channels_last(Tensor x, SymInt[]? sizes, bool exact, float[]? factors) -> Tensor")


def _nearest_channels_last(x: Tensor, sizes: list[int] | None, exact: bool, factors: list[float] | None) -> Tensor:
    """The IR has no layouts, so this operator stands for one."""
    mode = "nearest-exact" if exact else "nearest"
    return functional.interpolate(x.contiguous(memory_format=_FORMATS[x.dim()]), sizes, factors, mode)


_library.impl("nearest_channels_last", _nearest_channels_last, "CompositeExplicitAutograd")


def _register(exact: bool, names: str) -> None:
    @decomposition(" ".join(f"{name}.vec" for name in names.split()))
    def by_layout(x: Tensor, sizes: Sequence[int] | None, factors: Sequence[float] | None) -> Tensor:
        is_whole = all(type(factor) is float and factor.is_integer() for factor in per_axis(factors, 1))
        if is_whole or x.dim() not in _FORMATS or not torch.ops.aten.is_strides_like_format(x, _FORMATS[x.dim()]):
            return NotImplemented
        return torch.ops.onnx_exporter.nearest_channels_last(x, sizes, exact, factors)


_register(False, RESIZES["nearest"])
_register(True, RESIZES["nearest-exact"])
