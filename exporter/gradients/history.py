"""Keeps autograd's graph in step with a trace, which replays code and merges tensors behind autograd's back."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from torch import Tensor

from exporter.errors import UnsupportedError
from exporter.tracer.control_flow.merge_objects import Conflict
from exporter.tracer.control_flow.regions import Region
from exporter.tracer.core import values
from exporter.tracer.core.context import Context, handle
from exporter.tracer.proxies.tensor import TracedTensor
from shape_inference import Truth, torch_private

_BROADCASTS = "the example broadcasts a size that varies"
_HAS_HISTORY = (
    "a tensor is differentiated or mapped over, which an `If` or a `Loop` cannot pass on; run a fixed number of "
    "rounds, and choose between results with torch.where"
)


def can_have_history(x: Tensor) -> bool:
    return x.dtype.is_floating_point or x.dtype.is_complex


class History:
    """The `Autograd` of one run of the model."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._is_general = False

    def require_no_history(self, x: Tensor) -> None:
        """The conflict moves the branch outwards until it holds the backward pass too, or writes the loop out."""
        if self._is_below_autograd():
            return
        may_have_tangent = can_have_history(x) and torch_private.is_in_dual_level()
        if x.requires_grad or may_have_tangent or torch_private.is_transformed(x):
            raise Conflict(_HAS_HISTORY)

    def _is_below_autograd(self) -> bool:
        return any(region.is_operator for region in self._ctx.conditions.regions)

    def settle_rank(self, x: Tensor) -> None:
        """Autograd asks for a tensor's sizes at a place where an exception would end the process."""
        if isinstance(x, TracedTensor) and x.slot.value.shape is None and not self._is_below_autograd():
            handle(values.sizes, x.slot)

    def takes_general_path(self) -> bool:
        """Autograd's engine asks whether each size is 1, and Python's bindings whether a tensor is contiguous."""
        return self._is_general and _BROADCASTS not in self._ctx.plan.plain_lines

    def expect(self, condition: Truth) -> bool:
        ctx = self._ctx
        if ctx.recorder.facts.settle(condition) is False or not ctx.conditions.example(condition):
            ctx.plan.plain_lines.add(_BROADCASTS)
            ctx.retracer.now(_BROADCASTS)
        ctx.conditions.check(condition, "the gradient would have to be summed over an axis that is broadcast")
        return True

    @contextlib.contextmanager
    def running(self, *, is_native: bool, is_general: bool = False) -> Iterator[None]:
        """Says whose code asks about sizes. PyTorch's C++ computes with what it gets, and so must get no sentinel."""
        interception = self._ctx.interception
        outer = interception.is_native, self._is_general
        interception.is_native, self._is_general = is_native, is_general
        try:
            yield
        finally:
            interception.is_native, self._is_general = outer

    def note_change(self, x: Tensor) -> None:
        """Called before `x` gets another history or a hook, neither of which can be taken back."""
        if isinstance(x, TracedTensor):
            self.forbid_replay("a tensor's history", x.slot.born)
        elif not torch_private.is_transformed(x):
            self.forbid_replay("a tensor's history")

    def forbid_replay(self, what: str, born: int = -1) -> None:
        """Dissolves the regions that began after something was `born`. The outermost one makes everything anew."""
        for region in self._ctx.conditions.regions[1:]:
            if isinstance(region, Region) and born < region.checkpoint.journal.born:
                region.on_stuck(what)

    def note_write(self, target: Tensor) -> None:
        """Called before a write that autograd records."""
        ctx = self._ctx
        with torch_private.torch_function_off():
            base = torch_private.view_base(target)
        if not isinstance(base, TracedTensor):
            if base.requires_grad and base.is_leaf:
                return  # PyTorch raises
            raise UnsupportedError(
                f"{ctx.origin} writes a value that is differentiated into one of the model's own tensors, which would "
                "keep its history. Call .detach() on the value, or .clone() on the tensor."
            )
        self.note_change(base)
