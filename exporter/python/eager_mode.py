"""The base of the dispatch modes that stand over an eager run of a model."""

from __future__ import annotations

from collections.abc import Mapping

from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

Args = tuple[object, ...]
Kwargs = Mapping[str, object]


class EagerMode(torch_private.DispatchMode):
    """Sees every operator, also those inside `cond`, `while_loop` and `scan`, which remain PyTorch's own."""

    supports_higher_order_operators = True

    def call(self, op: OpOverload, args: Args, kwargs: Kwargs) -> object:
        """Runs one operator."""
        return torch_private.with_conjugates(op, *args, **kwargs)

    @torch_private.hidden_from_dynamo
    def __torch_dispatch__(self, op: OpOverload, _: object, args: Args = (), kwargs: Kwargs | None = None) -> object:
        if isinstance(op, OpOverload):
            return self.call(op, args, kwargs or {})
        # A higher-order operator runs outside the mode, so the functions that it calls must enter it again.
        return op(*map(self._inside, args), **(kwargs or {}))

    def _inside(self, argument: object) -> object:
        if not callable(argument) or isinstance(argument, OpOverload):
            return argument

        def inside(*args: object, **kwargs: object) -> object:
            with self:
                return argument(*args, **kwargs)

        return inside
