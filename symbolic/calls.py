"""Calling the symbolic function of an operator, for the file or only to see what it needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import torch

from shape_inference import Number, RankNeeded, TensorType, kind_of
from shape_inference.registry import Rule
from shape_inference.torch_private import OpOverload
from symbolic import workarounds
from symbolic.builder import Builder
from symbolic.complex_pairs import COMPLEX_PRIMITIVES, stored_type
from symbolic.dialect import Dialect
from symbolic.registry import find_symbolic
from symbolic.scalars import KIND_DTYPES
from symbolic.values import Unsupported, Value, Wire

_CAUTIOUS = Dialect(workarounds=workarounds.ALL)
"""A workaround may need a rank where the plain spelling does not. A graph traced for all of them suits any target."""


def rule_for(op: OpOverload, dtypes: Iterable[torch.dtype], dialect: Dialect) -> Rule:
    """The symbolic function for a call whose operands and results have these dtypes."""
    rule = find_symbolic(op, dialect.rules)
    if rule is None:
        raise Unsupported("it has neither a symbolic function nor a decomposition")
    if op not in COMPLEX_PRIMITIVES and any(dtype.is_complex for dtype in dtypes):
        raise Unsupported("it is not supported on complex tensors")
    return rule


def apply_rule(g: Builder, rule: Rule, args: Sequence[object], expected: Sequence[TensorType]) -> list[Value]:
    """Emits one call, and gives its results in the expected dtypes."""
    g.expected = expected
    result = rule.function(g, *args[: rule.arity])
    results = result if isinstance(result, list | tuple) else [result]
    return [g.cast(x, wanted.dtype) for x, wanted in zip(results, expected, strict=True)]


def needs_rank(
    op: OpOverload, args: tuple[object, ...], results: Sequence[TensorType], opset: int, dialect: Dialect = _CAUTIOUS
) -> bool:
    """Whether the operator's symbolic function insists on a rank that is unknown; found by trying it.

    `args` are in schema order, with a `TensorType` for each tensor and tuples for lists.
    """
    try:
        rule = rule_for(op, (each.dtype for each in (*_tensor_types(args), *results)), dialect)
        apply_rule(_DryRun(opset, dialect), rule, _placeholders(args), list(map(stored_type, results)))
    except RankNeeded:
        return True
    except Unsupported:
        pass  # reported with all the others when the graph is lowered
    return False


class _DryRun(Builder):
    """A builder whose output is thrown away, and which therefore need not know where symbols come from."""

    def vector(self, x: Number) -> Value:
        return Value(Wire(), KIND_DTYPES[kind_of(x)], (1,))


def _tensor_types(args: tuple[object, ...]) -> Iterator[TensorType]:
    for arg in args:
        if isinstance(arg, TensorType):
            yield arg
        elif isinstance(arg, tuple):
            yield from _tensor_types(arg)


def _placeholders(args: tuple[object, ...]) -> tuple[object, ...]:
    def placeholder(arg: object) -> object:
        if isinstance(arg, TensorType):
            return Value(Wire(), *stored_type(arg))
        return _placeholders(arg) if type(arg) is tuple else arg

    return tuple(map(placeholder, args))
