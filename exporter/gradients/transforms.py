"""Calls on the tensors that `torch.func` has wrapped. Its layers stand above every mode, and take composites apart."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exporter.gradients import forms
from exporter.gradients.history import History
from exporter.ir.operators import in_schema_order, tensors_of
from exporter.python.eager_mode import Args, Kwargs
from exporter.tracer.core.context import handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.metadata import QUERIES
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload


@acts_for_model
def call(history: History, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
    if function is Tensor.__getitem__ and (indices := _mapped_indices(args[1])):
        function, args = torch.ops.aten.index, (args[0], indices)
    with _Whole(history), torch_private.below_transforms(), history.running(is_native=True, is_general=True):
        result = function(*args, **kwargs)
    if type(result) is torch.Size:
        return torch.Size(map(_ours, result))
    return _ours(result)


def _ours(x: Any) -> Any:
    """The sizes of a wrapped tensor come from C++, as PyTorch's own symbolic numbers."""
    return numbers.wrap(numbers.expression(x)) if numbers.is_symbolic(x) else x


def _mapped_indices(subscript: Any) -> list[Tensor]:
    """The subscripts as tensors, if one is mapped over. PyTorch would read the number in one that has no axes."""
    parts = list(subscript) if isinstance(subscript, tuple) else [subscript]
    mapped = [x for x in parts if isinstance(x, Tensor) and torch_private.is_transformed(x)]
    if not mapped or not all(isinstance(x, Tensor) or type(x) is int for x in parts):
        return []
    return [x if isinstance(x, Tensor) else torch.full((), x, device=mapped[0].device) for x in parts]


class _Whole(torch_private.DispatchMode):
    """Gets each operator while those layers are switched off, and hands it to them, or else the parts of its form."""

    def __init__(self, history: History) -> None:
        super().__init__()
        self._history, self._keys = history, torch_private.DispatchKeys.now()

    @acts_for_model
    def __torch_dispatch__(self, op: OpOverload, _: object, args: Args = (), kwargs: Kwargs | None = None) -> object:
        if op in QUERIES:
            return handle(QUERIES[op], *args, **(kwargs or {}))
        with self._keys.forced(), torch_private.torch_function_off(), self._history.running(is_native=True):
            ordered = in_schema_order(op, args, kwargs)
            if any(map(torch_private.is_transformed, tensors_of(ordered))) and (rule := forms.find(op)):
                with self, torch_private.below_transforms():
                    result = rule.function(*ordered[: rule.arity])
                if result is not NotImplemented:
                    return result
            return op(*args, **(kwargs or {}))
