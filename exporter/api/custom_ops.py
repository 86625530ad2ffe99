"""The decorators by which users say how an operator is exported. See docs/operators.md."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

import shape_inference
import symbolic
from exporter.errors import ExportError, UsageError
from shape_inference import RankNeeded, torch_private
from shape_inference.registry import Function, Rule
from symbolic.registry import custom_symbolic


def _overloads(op: object, *, may_write: bool = False) -> list[torch_private.OpOverload]:
    """The functional overloads of an operator that is given as an object or by name, or else those that write."""
    found = torch_private.overload_of(op)
    if isinstance(op, str):
        namespace, _, name = op.partition("::")
        found = torch.ops
        for part in (namespace, *name.split(".")):
            found = getattr(found, part, None) if part else None
    if isinstance(found, torch_private.OpOverload):
        overloads = [found]
    elif hasattr(found, "overloads"):
        overloads = [getattr(found, name) for name in found.overloads()]
    else:
        raise UsageError(
            f"{op!r} is not a PyTorch operator. Define it with torch.library first, and pass what custom_op returned, "
            'torch.ops.namespace.name or "namespace::name".'
        )
    functional = [each for each in overloads if not torch_private.schema(each).is_mutable]
    if not functional and (not may_write or overloads[0].namespace == "aten"):
        remedy = (
            "its functional form" if overloads[0].namespace == "aten" else "a decomposition that makes those writes"
        )
        raise UsageError(f"{overloads[0]} writes to its arguments. Register {remedy}.")
    return functional or overloads


def symbolic_function(op: object) -> Callable[[Function], Function]:
    """Export `op` by calling `function(g, *arguments)`, which emits ONNX through `g` and returns the results."""
    overloads = _overloads(op)

    def register(function: Function) -> Function:
        symbolic.decomposition(*overloads)(lambda: NotImplemented)  # an earlier one would come first
        custom_symbolic(_blaming(function), *overloads)
        return function

    return register


def _blaming(function: Callable[..., object]) -> Callable[..., object]:
    """The user's symbolic function, with its mistakes reported as its own and not as bugs of the lowering."""
    arity = Rule.of(function, skip=1).arity
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function)
    def call(g: symbolic.Builder, *args: object) -> object:
        expected = len(g.expected)
        try:
            result = function(g, *args[:arity])
        except (ExportError, symbolic.Unsupported, RankNeeded):
            raise
        except Exception as error:
            raise UsageError(f"The symbolic function `{name}` raised {type(error).__name__}: {error}") from error
        results = result if isinstance(result, list | tuple) else [result]
        if len(results) != expected or any(each is None for each in results):
            raise UsageError(f"The symbolic function `{name}` must return a value for each of {expected} results.")
        return result

    return call


def decomposition(op: object) -> Callable[[Function], Function]:
    """Export `op` by tracing `function(*arguments)`, which is plain PyTorch, in its place."""
    return symbolic.decomposition(*_overloads(op, may_write=True))


def shape_rule(op: object) -> Callable[[Function], Function]:
    """`function(*arguments)` gets a shape for each tensor, and gives the shape of the result of `op`, or a list."""
    return shape_inference.shape_rule(*_overloads(op))
