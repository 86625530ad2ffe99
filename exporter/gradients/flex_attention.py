"""`flex_attention` as the products that it stands for. PyTorch's own runs under Dynamo."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import AuxRequest, BlockMask

TRACED_AS = "helper"

MODULE = "torch.nn.attention.flex_attention"


def _at_every_place(function: Callable[..., Tensor], scores: Tensor, *mapped: Tensor) -> Tensor:
    """Calls a function of `mapped`'s elements and their batch, head, query and key."""
    for axis in reversed(range(4)):
        function = torch.vmap(function, (*[0] * len(mapped), *(0 if each == axis else None for each in range(4))))
    return function(*mapped, *(torch.arange(size, device=scores.device) for size in scores.shape))


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor] | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: object = None,
    *,
    return_aux: AuxRequest | None = None,
) -> object:
    wide = torch.promote_types(query.dtype, torch.float32)
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query.to(wide) @ key.to(wide).mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if score_mod is not None:
        scores = _at_every_place(score_mod, scores, scores).to(wide)
    if block_mask is not None:
        scores = torch.where(_at_every_place(block_mask.mask_mod, scores), scores, -math.inf)
    result = torch.ops.aten._safe_softmax(scores, -1).to(query.dtype) @ value.to(query.dtype)
    if return_aux is None:
        return (result, scores.logsumexp(-1)) if return_lse else result
    lse, most = scores.logsumexp(-1) if return_aux.lse else None, scores.amax(-1) if return_aux.max_scores else None
    return result, sys.modules[MODULE].AuxOutput(lse=lse, max_scores=most)
