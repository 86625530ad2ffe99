"""PyTorch's integer layers without their overflow.

On x86 without VNNI they sum pairs of products in 16 bits, which saturate once an input's levels exceed 127.
"""

from __future__ import annotations

from typing import cast

import torch
from torch import ScriptObject, Tensor

from exporter.parity.functions import name_of
from exporter.python.eager_mode import Args
from shape_inference.torch_private import OpOverload


def without_overflow(op: OpOverload, args: Args, result: Tensor) -> Tensor | None:
    """The layer computed in floats, if that agrees with its kernel on an input of half the levels."""
    x, packed = args[:2]
    if not isinstance(x, Tensor) or not isinstance(packed, ScriptObject):
        return None

    def in_floats(source: Tensor) -> Tensor:
        floats = _layer(name_of(op), source.dequantize(), packed)
        return torch.quantize_per_tensor(floats, result.q_scale(), result.q_zero_point(), result.dtype)

    halved = torch.quantize_per_tensor(x.dequantize(), 2.01 * x.q_scale(), x.q_zero_point() // 2, x.dtype)
    distance = cast(Tensor, op(halved, *args[1:])).int_repr().int() - in_floats(halved).int_repr()
    return in_floats(x) if distance.abs().max() <= 1 else None


def _layer(name: str, x: Tensor, packed: ScriptObject) -> Tensor:
    def ask(method: str) -> object:
        return getattr(packed, method)()

    weight, bias = cast(tuple[Tensor, Tensor | None], ask("unpack"))
    if name.startswith("linear"):
        result = torch.nn.functional.linear(x, weight.dequantize(), bias)
    else:
        settings = map(ask, ("stride", "padding", "dilation", "transpose", "output_padding", "groups"))
        planes = x.unsqueeze(2) if "1d" in name else x
        result = torch.ops.aten.convolution(planes, weight.dequantize(), bias, *settings)
        result = result.squeeze(2) if "1d" in name else result
    return result.relu() if name.endswith("relu") else result
