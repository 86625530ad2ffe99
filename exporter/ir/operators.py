"""PyTorch operators as nodes hold them: their signatures, calling them, and the shapes of their results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from exporter.ir.graph import Arg, Attribute, Value, map_args
from shape_inference import Expr, RankNeeded, Unranked, torch_private
from shape_inference.registry import InferredShape, find_rule
from shape_inference.torch_private import OpOverload
from shape_inference.types import TensorShape

VERBATIM = "onnx_exporter_verbatim"
"""The namespace of operators that the file must hold as nodes, even where their operands are constants."""

Default = Attribute | tuple[int, ...]
Given = TypeVar("Given")
Result = TypeVar("Result")
_ENUM_DEFAULTS: dict[str, Default] = {
    "MemoryFormatType": torch.contiguous_format,
    "ScalarTypeType": torch.int64,
    "LayoutType": torch.strided,
}
"""Schemas hold enums as numbers, and these are the only members that they default to."""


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
    if default is None:
        return None
    declared = argument.real_type
    if isinstance(declared, torch.OptionalType):
        declared = declared.getElementType()
    return _ENUM_DEFAULTS.get(declared.kind(), tuple(default) if isinstance(default, list) else default)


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


def is_draw(op: OpOverload, args: Sequence[object]) -> bool:
    """Whether a call, with arguments in schema order, draws random numbers. Attention does so only for its dropout."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    named = dict(zip(signature(op).names, args))
    switches = [named.get(name) for name in ("dropout_p", "dropout", "train", "training")]
    return not any(isinstance(switch, int | float) and not switch for switch in switches)


def tensors_of(result: object) -> list[torch.Tensor]:
    """The tensors among an operator's results, which become a node's outputs."""
    if isinstance(result, torch.Tensor):
        return [result]
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in tensors_of(part)]
    return []


def infer_shapes(
    op: OpOverload, args: tuple[Arg, ...], without_rank: list[InferredShape] | None = None
) -> list[InferredShape] | None:
    """The shape of each output by the operator's shape rule, or None if there is no rule or it cannot tell."""
    rule = find_rule(op)
    if rule is None:
        return None
    try:
        shapes = rule.function(*map_args(args[: rule.arity], rule_argument))
    except RankNeeded:
        return without_rank
    return shapes if shapes is None or isinstance(shapes, list) else [shapes]


def rule_argument(leaf: Value | Expr) -> TensorShape | Unranked | Expr:
    """What a shape rule gets in place of a value or an expression."""
    if isinstance(leaf, Expr):
        return leaf
    return Unranked(leaf.rank) if leaf.shape is None else TensorShape(leaf.shape)
