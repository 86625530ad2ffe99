"""The decorators by which users say how an operator is exported. See docs/operators.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

import shape_inference
import symbolic
from exporter.errors import UsageError
from shape_inference import torch_private
from shape_inference.registry import Function
from symbolic.registry import custom_symbolic


def _overloads(op: Any) -> list[Any]:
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
    if not functional:
        raise UsageError(f"{overloads[0]} writes to its arguments. Register an operator that returns its results.")
    return functional


def symbolic_function(op: Any) -> Callable[[Function], Function]:
    """Export `op` by calling `function(g, *arguments)`, which emits ONNX through `g` and returns the results."""
    overloads = _overloads(op)

    def register(function: Function) -> Function:
        symbolic.decomposition(*overloads)(lambda: NotImplemented)  # an earlier one would come first
        return custom_symbolic(function, *overloads)

    return register


def decomposition(op: Any) -> Callable[[Function], Function]:
    """Export `op` by tracing `function(*arguments)`, which is plain PyTorch, in its place."""
    return symbolic.decomposition(*_overloads(op))


def shape_rule(op: Any) -> Callable[[Function], Function]:
    """`function(*arguments)` gets a shape for each tensor, and gives the shape of the result of `op`, or a list."""
    return shape_inference.shape_rule(*_overloads(op))
