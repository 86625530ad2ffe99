"""The dispatch mode that stands above the tracer's, and hands operators to autograd where it has to see them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from exporter.gradients import forms
from exporter.gradients.history import History, can_have_history
from exporter.ir.operators import in_schema_order, invoke, tensors_of
from exporter.python.eager_mode import Args, Kwargs
from exporter.python.mutation import declared_writes
from exporter.tracer.core.context import Context, handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.dispatch.calls import traits
from exporter.tracer.proxies.metadata import QUERIES
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload


class Recording(torch_private.DispatchMode):
    """Gets composites whole. Those that nothing differentiates stay whole, and so are exported as they always are."""

    def __init__(self, ctx: Context, history: History) -> None:
        super().__init__()
        self._ctx, self._history = ctx, history

    @acts_for_model
    def __torch_dispatch__(self, op: OpOverload, _: object, args: Args = (), kwargs: Kwargs | None = None) -> object:
        if op in QUERIES:
            return handle(QUERIES[op], *args, **(kwargs or {}))
        with torch_private.torch_function_off(), self._history.running(is_native=True):
            return self._call(op, in_schema_order(op, args, kwargs))

    @acts_for_model
    def _call(self, op: OpOverload, args: Args) -> object:
        floats = list(filter(can_have_history, tensors_of(args)))
        is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in floats)
        is_recorded |= bool(floats) and torch_private.is_in_dual_level()
        # A view that has no history yet gets one, and passes it to its base, when the model writes to it.
        if not is_recorded and not (floats and op.is_view):
            return invoke(op, op, args)
        for x in floats:
            self._history.settle_rank(x)
        for target in _written(op, args):
            self._history.note_write(target)
        with self._again():
            if torch.Tag.pointwise in op.tags and len(tensors_of(args)) > 1:
                args = tuple(forms.broadcast_operands(args))
            if (result := self._through_others(op, args)) is not NotImplemented:
                return result
        with torch_private.with_autograd():
            return invoke(op, op, args)

    @contextlib.contextmanager
    def _again(self) -> Iterator[None]:
        """PyTorch takes a mode off its stack while that mode's handler runs."""
        assert self._ctx.interception.modes is not None
        with self._ctx.interception.modes.keys.forced(), self:
            yield

    @acts_for_model
    def _through_others(self, op: OpOverload, args: Args) -> object:
        """Differentiates an operator by our form of it, or else by PyTorch's."""
        if (rule := forms.find(op)) and (result := rule.function(*args[: rule.arity])) is not NotImplemented:
            return result
        if traits(op).is_composite and not torch_private.has_derivative(op):
            return invoke(acts_for_model(torch_private.composite_kernel(op)), op, args)
        return NotImplemented


def _written(op: OpOverload, args: Args) -> Iterator[Tensor]:
    for position in declared_writes(op):
        yield from filter(can_have_history, tensors_of(args[position]))
