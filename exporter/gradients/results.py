"""The dispatch mode between autograd and the tracer, which gives autograd results that it can work with."""

from __future__ import annotations

import contextlib

import torch
from torch import Tensor

from exporter.gradients.history import History
from exporter.ir.operators import tensors_of
from exporter.python.eager_mode import Args, Kwargs
from exporter.tracer.core.context import handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies.metadata import QUERIES
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten


class Results(torch_private.DispatchMode):
    """Forward mode leaves the tangent of a constant out of products, so that even with infinity it gives 0."""

    def __init__(self, history: History) -> None:
        super().__init__()
        self._history = history
        self._zeros: dict[int, Tensor] = {}
        self._may_meet_number = False
        """Whether the last such tangent may be that of a Python number, which reaches a mode as the number 0."""

    @acts_for_model
    def __torch_dispatch__(self, op: OpOverload, _: object, args: Args = (), kwargs: Kwargs | None = None) -> object:
        if op in QUERIES:
            return handle(QUERIES[op], *args, **(kwargs or {}))
        if op is aten._has_same_storage_numel.default:
            return True  # asked of a tangent and its tensor, and no traced tensor has a storage
        with torch_private.torch_function_off():
            if op is aten._efficientzerotensor.default:
                self._may_meet_number = not args[0]
                with contextlib.nullcontext() if args[0] else torch_private.dispatch_off():
                    return self._as_zero(aten.zeros.default(*args, **(kwargs or {})))
            result = op(*args, **(kwargs or {}))
            for x in tensors_of(result):
                self._history.settle_rank(x)
            if self._zeros and isinstance(result, Tensor) and self._gives_zero(op, args):
                return self._as_zero(aten.zeros_like.default(result))
            return result

    def _as_zero(self, x: Tensor) -> Tensor:
        self._zeros[id(x)] = x
        return x

    def _gives_zero(self, op: OpOverload, args: Args) -> bool:
        if op is not aten.mul.Tensor:
            return (op is aten.div.Tensor or op.is_view) and id(args[0]) in self._zeros
        if self._may_meet_number and any(type(x) in (int, float) and x == 0 for x in args):
            self._may_meet_number = False
            return True
        return any(id(x) in self._zeros for x in args)
