"""Which of its arguments an operator writes to."""

from __future__ import annotations

import functools

from shape_inference import torch_private
from shape_inference.torch_private import OpOverload


@functools.cache
def declared_writes(op: OpOverload) -> tuple[int, ...]:
    arguments = torch_private.schema(op).arguments
    return tuple(i for i, argument in enumerate(arguments) if argument.alias_info and argument.alias_info.is_write)


@functools.cache
def undeclared_writes(op: OpOverload) -> tuple[int, ...]:
    """Normalisations and observers update their running statistics without saying so in their schemas."""
    arguments = torch_private.schema(op).arguments
    return tuple(
        i
        for i, argument in enumerate(arguments)
        if argument.name in ("running_mean", "running_var", "running_min", "running_max")
    )
