"""Which dtype an operator is computed in when ONNX or ONNX Runtime lacks it for the operand's own."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from symbolic.builder import Builder

_WIDER = {
    torch.bool: torch.uint8,
    torch.uint8: torch.int32,
    torch.int8: torch.int32,
    torch.int16: torch.int32,
    torch.int32: torch.int64,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}
_MISSING = {"Where": {torch.bool, torch.int16, torch.bfloat16}}


def carrier(g: Builder, op: str, dtype: torch.dtype, allowed: tuple[torch.dtype, ...]) -> torch.dtype:
    """`dtype` itself, or the nearest one for which the operator both exists and runs."""
    candidate = dtype
    while candidate not in allowed or candidate in _MISSING.get(op, ()):
        if candidate not in _WIDER:
            return dtype
        candidate = _WIDER[candidate]
    return candidate
