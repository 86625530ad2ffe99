"""How each PyTorch operator is exported: by a symbolic function, or by a decomposition into other operators."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any

from shape_inference import Expr
from shape_inference.registry import Function, Rule, look_up, operator_names
from shape_inference.torch_private import OpOverload

_SYMBOLIC: dict[str, Rule] = {}
_DECOMPOSITIONS: dict[str, Rule] = {}
_COMPLEX: dict[str, Rule] = {}
_CUSTOM: set[Callable[..., object]] = set()


def _registrar(table: dict[str, Rule], skip: int) -> Callable[..., Callable[[Function], Function]]:
    def for_operators(*ops: str | OpOverload) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            table.update(dict.fromkeys(operator_names(ops), Rule.of(function, skip)))
            return function

        return register

    return for_operators


symbolic = _registrar(_SYMBOLIC, skip=1)
"""`@symbolic("relu")` registers `function(g, *arguments)`, which emits ONNX and returns a value or several.

The arguments come in schema order, and those at the end may be left off. One that may vary at run time must be
annotated with a type that admits `Expr`, such as `Size` or `Operand`; any other is made a constant by a condition.
"""

decomposition = _registrar(_DECOMPOSITIONS, skip=0)
"""`@decomposition("lerp")` registers `function(*arguments)`, plain PyTorch that is traced in the operator's place.

It may return NotImplemented to leave a call to the operator's symbolic function or to PyTorch's decomposition.
"""

complex_decomposition = _registrar(_COMPLEX, skip=0)
"""Like `decomposition`, for calls that take or give a complex tensor."""


def custom_symbolic(function: Function, *ops: OpOverload) -> Function:
    """Registers a user's symbolic function, which no target overrides."""
    _CUSTOM.add(function)
    return symbolic(*ops)(function)


def rule_table(functions: Mapping[str, Callable[..., object]]) -> dict[str, Rule]:
    """A dialect's own symbolic functions, by operator names as `symbolic` takes them.

    The trace does not depend on the target, so each must take whatever the general function takes.
    """
    table: dict[str, Rule] = {}
    for names, function in functions.items():
        _registrar(table, skip=1)(names)(function)
    return table


def find_symbolic(op: OpOverload, overrides: Mapping[str, Rule] | None = None) -> Rule | None:
    """The user's function for an operator, or else the one among `overrides`, or else the general one."""
    general = look_up(_SYMBOLIC, op)
    if not overrides or (general is not None and general.function in _CUSTOM):
        return general
    return look_up(dict(overrides), op) or general


def find_decomposition(op: OpOverload) -> Rule | None:
    return look_up(_DECOMPOSITIONS, op)


def find_complex_decomposition(op: OpOverload) -> Rule | None:
    return look_up(_COMPLEX, op)


def _admits_expressions(annotation: object) -> bool:
    return annotation in (Any, Expr) or any(map(_admits_expressions, typing.get_args(annotation)))


@functools.cache
def constant_positions(rule: Rule) -> frozenset[int]:
    """The arguments that a symbolic function can only take as constants."""
    parameters = list(inspect.signature(rule.function, eval_str=True).parameters.values())[1:]
    return frozenset(i for i, parameter in enumerate(parameters) if not _admits_expressions(parameter.annotation))


def supported() -> dict[str, str]:
    """Each operator that is registered here, and how it is exported."""
    tables = {"complex decomposition": _COMPLEX, "decomposition": _DECOMPOSITIONS, "symbolic function": _SYMBOLIC}
    return dict(sorted({name: how for how, table in tables.items() for name in table}.items()))
