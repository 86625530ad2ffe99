"""Between an operator's call and its arguments in schema order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from exporter.ir.graph import Attribute
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

Default = Attribute | tuple[int, ...]
Given = TypeVar("Given")
Result = TypeVar("Result")


class Signature(NamedTuple):
    """An operator's parameters in schema order. The first `positional` of them are not keyword-only."""

    names: tuple[str, ...]
    defaults: tuple[Default, ...]
    types: tuple[str, ...]
    positional: int


@functools.cache
def signature(op: OpOverload) -> Signature:
    arguments = torch_private.schema(op).arguments
    return Signature(
        tuple(argument.name for argument in arguments),
        tuple(_default(argument) for argument in arguments),
        tuple(str(argument.real_type) for argument in arguments),
        sum(not argument.kwarg_only for argument in arguments),
    )


def _default(argument: torch.Argument) -> Default:
    default = argument.default_value
    if default is not None and "MemoryFormat" in str(argument.real_type):
        return torch.contiguous_format
    if default is not None and "ScalarType" in str(argument.real_type):
        return torch.int64  # schemas hold enums as numbers, and this is the only dtype that they default to
    if default is not None and "Layout" in str(argument.real_type):
        return torch.strided
    return tuple(default) if isinstance(default, list) else default


def in_schema_order(
    op: OpOverload, args: tuple[Given, ...], kwargs: Mapping[str, Given] | None = None
) -> tuple[Given | Default, ...]:
    names, defaults, _, _ = signature(op)
    given = len(args)
    if not kwargs:
        return args + defaults[given:]
    return args + tuple(kwargs.get(name, default) for name, default in zip(names[given:], defaults[given:]))


def invoke(function: Callable[..., Result], op: OpOverload, args: Sequence[Any]) -> Result:
    """Call `function`, which has the operator's signature, with arguments in schema order."""
    names, _, _, positional = signature(op)
    if function is torch.ops.aten.view_as_complex.default and args[0].dim() and not _is_paired(args[0]):
        args = [args[0].clone(memory_format=torch.contiguous_format)]  # the IR keeps no `contiguous`
    if positional == len(args):
        return function(*args)
    return function(*args[:positional], **dict(zip(names[positional:], args[positional:])))


def _is_paired(x: torch.Tensor) -> bool:
    return x.stride(-1) == 1 and not any(step % 2 for step in (x.storage_offset(), *x.stride()[:-1]))


def tensors_of(result: object) -> list[torch.Tensor]:
    """The tensors among an operator's results, which become a node's outputs."""
    if isinstance(result, torch.Tensor):
        return [result]
    return [tensor for part in result for tensor in tensors_of(part)] if isinstance(result, list | tuple) else []
