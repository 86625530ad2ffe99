"""Which dtype an operator is computed in when ONNX or ONNX Runtime lacks it for the operand's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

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


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """PyTorch computes each operator on 16-bit floats in float32, and rounds once at its end."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def widened(g: Builder, x: Any) -> Any:
    """An operand in the dtype that the operator's result is computed in, for a formula of several nodes."""
    return g.cast(x, working_dtype(g.dtype))
