"""Decompositions whose operands are first brought to one floating dtype."""

from __future__ import annotations

import typing
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shape_inference.registry import Function
from symbolic.registry import decomposition


def as_tensor(x: Tensor | float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return x.to(dtype) if isinstance(x, Tensor) else torch.ops.aten.scalar_tensor(x, dtype=dtype, device=device)


def formula(names: str, least: torch.dtype = torch.float32) -> Callable[[Function], Function]:
    """Like `decomposition`. Each argument annotated `Tensor` arrives in the widest float among them and `least`.

    So integers are promoted, numbers become tensors, and 16-bit floats are rounded once, at the end, as in PyTorch.
    """

    def register(function: Function) -> Function:
        hints = typing.get_type_hints(function, include_extras=True)
        is_operand = [hint in (Tensor, Tensor | None) for name, hint in hints.items() if name != "return"]

        @decomposition(names)
        def promoted(*args: Any) -> Any:
            tensors = [x for x, chosen in zip(args, is_operand) if chosen and isinstance(x, Tensor)]
            if any(x.is_complex() for x in tensors):
                return NotImplemented
            dtype = torch.float64 if any(x.dtype == torch.float64 for x in tensors) else least
            given = zip(args, is_operand)
            return function(
                *(as_tensor(x, dtype, tensors[0].device) if wanted and x is not None else x for x, wanted in given)
            )

        return function

    return register
