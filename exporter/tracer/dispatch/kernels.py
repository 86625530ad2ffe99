"""Which code of PyTorch's, or of a custom operator's, can be traced in an operator's place."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from shape_inference import torch_private
from shape_inference.torch_private import OpOverload


class Kernel(NamedTuple):
    """A function with the operator's signature."""

    function: Callable[..., object]
    is_native: bool = False
    """Whether it is one of PyTorch's C++ composites."""
    is_custom: bool = False
    """Whether it is a custom operator's own implementation, which need not be traceable."""


def find_kernel(op: OpOverload) -> Kernel | None:
    if torch_private.is_composite(op):
        return Kernel(torch_private.composite_kernel(op), is_native=True)
    if function := torch_private.torch_decomposition(op):
        return Kernel(function)
    if op.namespace not in ("aten", "prims") and (function := torch_private.python_kernel(op, "cpu")):
        return Kernel(function, is_custom=True)
    return None
