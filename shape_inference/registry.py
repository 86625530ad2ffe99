"""Shape rules by operator.

A rule takes the operator's arguments in schema order, with a shape in place of each tensor, and may leave off those at
the end. It returns a shape, a list of shapes for several outputs, or None if it cannot tell. A size that it cannot
tell is None or `AtMost(limit)`. It may assume that PyTorch accepts the call. Rules are optional: a size that no rule
gives is read at run time. The shape of a tensor of unknown rank is an `Unranked`; a rule that looks into one gives one.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch

from shape_inference.expr import Size
from shape_inference.generic_rules import pointwise
from shape_inference.torch_private import OpOverload
from shape_inference.types import Unranked

Function = TypeVar("Function", bound=Callable[..., Any])
Entry = TypeVar("Entry")


class AtMost(NamedTuple):
    """A size that depends on values. Equal `AtMost`s among one op's outputs are one size."""

    limit: Size
    lower: int = 0


InferredShape = tuple[Size | AtMost | None, ...] | Unranked
"""What a rule can tell of one output."""


class Rule(NamedTuple):
    """A function that takes the first `arity` of an operator's arguments."""

    function: Callable[..., Any]
    arity: int | None

    @classmethod
    def of(cls, function: Callable[..., object], skip: int = 0) -> Rule:
        code = getattr(function, "__code__", None)
        if code is None or code.co_flags & inspect.CO_VARARGS:
            return cls(function, None)
        return cls(function, code.co_argcount - skip)


def operator_names(ops: tuple[object, ...]) -> Iterator[str]:
    """`"add"` names all overloads of `aten::add` and `"add.Tensor"` one; operator objects work too.

    Names cost nothing at import time, and need not exist in the installed PyTorch.
    """
    for op in ops:
        names = op.split() if isinstance(op, str) else [str(op).replace(".", "::", 1)]
        for name in names:
            yield name if "::" in name else f"aten::{name}"


@functools.cache
def _names(op: OpOverload) -> tuple[str, str]:
    name = str(op).replace(".", "::", 1)
    return name, name.rpartition(".")[0]


def look_up(table: dict[str, Entry], op: OpOverload) -> Entry | None:
    """What a table holds for this overload, or else for all overloads of its operator."""
    overload, packet = _names(op)
    return table.get(overload) or table.get(packet)


_RULES: dict[str, Rule] = {}
_POINTWISE = Rule.of(pointwise)


def shape_rule(*ops: object) -> Callable[[Function], Function]:
    """Register the decorated function as the shape rule of these operators."""

    def register(function: Function) -> Function:
        _RULES.update(dict.fromkeys(operator_names(ops), Rule.of(function)))
        return function

    return register


def find_rule(op: OpOverload) -> Rule | None:
    return look_up(_RULES, op) or (_POINTWISE if _is_pointwise(op) else None)


@functools.cache
def _is_pointwise(op: OpOverload) -> bool:
    return torch.Tag.pointwise in op.tags


def import_modules(package: str, folders: Iterable[str]) -> None:
    """Import every module of a package, for what they register."""
    for module in pkgutil.iter_modules(folders):
        importlib.import_module(f"{package}.{module.name}")
