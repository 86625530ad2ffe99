"""The fused observer and fake quantiser that quantisation-aware training leaves in a model."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from shape_inference import torch_private
from symbolic.registry import decomposition
from symbolic.values import Unsupported


@decomposition("fused_moving_avg_obs_fake_quant")
def observed(x: Tensor, observing: Tensor, enabled: Tensor, *rest: Any) -> Tensor:
    state, options = rest[:4], rest[4:]
    _, low, high, axis, per_channel, _ = options
    if observing.item():
        raise Unsupported("an observer is on; call model.apply(torch.ao.quantization.disable_observer) first")
    if enabled.item():
        scales, zeros = _parameters([each.reshape(-1).tolist() for each in state[:2]], options)
        if per_channel:
            scale, zero = x.new_tensor(scales, dtype=torch.float32), x.new_tensor(zeros, dtype=torch.int32)
            x = torch.fake_quantize_per_channel_affine(x, scale, zero, axis, low, high)
        else:
            x = torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[0], low, high)
    return x


def _parameters(ranges: list[list[float]], options: tuple[Any, ...]) -> tuple[list[float], list[int]]:
    """The kernel works these out from the observed range at each call, so the stored ones may be out of date."""
    with torch_private.dispatch_off(), torch_private.torch_function_off():
        least, most = torch.tensor(ranges, dtype=torch.float32)
        scale, zero = torch.ones_like(least), torch.zeros_like(least, dtype=torch.int32)
        off, on = torch.tensor([[0], [1]])
        momentum, low, high, _, *kind = options
        probe = least[:, None]
        torch.fused_moving_avg_obs_fake_quant(probe, off, on, least, most, scale, zero, momentum, low, high, 0, *kind)
        return scale.tolist(), zero.tolist()
