"""One call of an operator: its arguments as IR and as real tensors, its real result, and the node for it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Value
from exporter.ir.operators import tensors_of
from exporter.lowering.translate import needs_rank
from exporter.python import frames
from exporter.tracer import views, writes
from exporter.tracer.memory import Content, Slot
from exporter.tracer.recorder import SMALL_CONSTANT
from shape_inference import Expr, torch_private
from shape_inference.registry import find_rule

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

aten = torch.ops.aten


class Traits(NamedTuple):
    is_mutable: bool
    is_view: bool
    is_composite: bool
    is_random: bool
    follows_input: bool
    """Whether the result takes its layout from the operands."""


@functools.cache
def traits(op: Any) -> Traits:
    name = op.overloadpacket.__name__
    return Traits(
        torch_private.schema(op).is_mutable,
        op.is_view,
        torch_private.is_composite(op),
        torch.Tag.nondeterministic_seeded in op.tags,
        torch.Tag.pointwise in op.tags or name.endswith("_like") or name in ("_to_copy", "copy", "fill", "zero"),
    )


class Call:
    """An operator's arguments as IR and as real values, and its real result."""

    def __init__(self, tracer: Tracer, op: Any, args: tuple[Any, ...]) -> None:
        self.tracer, self.op = tracer, op
        self.inputs: list[Slot] = []
        self.is_fixed = not traits(op).is_random
        self._unranked = False
        self._tensors: list[torch.Tensor] = []
        self._result: Any = NotImplemented
        self._key: list[Any] = [op]
        self.ir_args, self.real_args = self._split(args)

    def _split(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        irs: list[Any] = []
        reals, recorder = [], self.tracer.recorder
        for arg in args:
            kind = type(arg)
            ir = real = arg
            if kind is Slot:
                ir, real, _, _ = self.tracer.memory.read(arg)
                self.inputs.append(arg)
                self._tensors.append(real)
                self.is_fixed = self.is_fixed and recorder.is_fixed(ir)
                self._unranked |= ir.shape is None
            elif kind is tuple:
                ir, real = self._split(arg)
            elif isinstance(arg, Expr):
                real, self.is_fixed = recorder.number(arg), False
            elif kind in (float, bool, complex):
                self._key.append((len(irs), repr(arg)))  # 1, 1.0 and True are equal, and so are 0.0 and -0.0
            irs.append(ir)
            reals.append(real)
        return tuple(irs), tuple(reals)

    def result(self) -> Any:
        if self._result is NotImplemented:
            shortcuts, args = self.tracer.lessons.shortcuts, writes.shielded(self.op, self.real_args)
            try:
                self._result = shortcuts.result(self.op, args, [] if self.is_fixed else self._tensors)
            except Exception as error:
                shortcuts.need_real_values()
                self._pin_if_caught(type(error))
                raise
            if self.tracer.has_complex:  # a lazy conjugate has no real view, and no node of its own
                self._result = torch_private.tree_map(_resolved, self._result)
        return self._result

    def _pin_if_caught(self, error: type[Exception]) -> None:
        tracer = self.tracer
        if frames.may_catch(tracer.recorder.root_frame, error):
            for size in (size for slot in self.inputs for size in tracer.sizes(slot)):
                tracer.pin(size, f"the model catches an error that {self.op} raises at this size")

    def reals(self) -> list[torch.Tensor]:
        return tensors_of(self.result())

    def is_small(self) -> bool:
        return all(real.numel() <= SMALL_CONSTANT for real in self.reals())

    def aliases(self) -> bool:
        return any(torch_private.shares_storage(a, b) for a in self.reals() for b in self._tensors)

    def _slot(self, value: Any, real: torch.Tensor) -> Slot:
        return Slot(Content(value, real), views.fresh_layout(value, real, self.inputs, traits(self.op).follows_input))

    def _structured(self, slots: list[Slot]) -> Any:
        remaining = iter(slots)

        def rebuild(part: Any) -> Any:
            if isinstance(part, torch.Tensor):
                return next(remaining)
            return tuple(map(rebuild, part)) if isinstance(part, list | tuple) else part

        return rebuild(self.result())

    def constants(self) -> Any:
        key, constant = (*self._key, self.ir_args), self.tracer.recorder.constant
        return self._structured([self._slot(constant(real, (key, i)), real) for i, real in enumerate(self.reals())])

    def node(self) -> Any:
        """None if the op needs a rank that is not known."""
        recorder, op, reals = self.tracer.recorder, self.op, self.reals()
        if traits(op).is_random:
            recorder.draws += 1
            self._key.append(recorder.draws)
        node = recorder.find(
            (*self._key, self.ir_args), lambda: recorder.inferred(op, find_rule(op), self.ir_args, reals)
        )
        if self._unranked and needs_rank(node, self.tracer.opset):
            return None
        recorder.add(node, reals)
        if self.is_fixed:
            recorder.fixed.update(node.outputs)
        return self._structured([self._slot(value, real) for value, real in zip(node.outputs, reals)])

    def _laid_out(self, value: Value, own: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """`real` may have been skipped or computed from skipped results, so a constant takes only its strides."""
        if own.shape != real.shape:
            return own
        return torch.empty_like(real).copy_(own) if self.tracer.recorder.is_fixed(value) else real

    def adopt(self, traced: Any) -> Any:
        """A decomposition's values, in tensors that are laid out and aliased as PyTorch's are."""
        tracer, slots = self.tracer, []
        pairs = zip(torch_private.tree_flatten(self.result())[0], torch_private.tree_flatten(traced)[0], strict=True)
        for position, (real, slot) in enumerate(pairs):
            if not isinstance(real, torch.Tensor):
                continue
            if slot is None:  # left out: the op's own node stands in, and is refused only if something reads it
                slot = torch_private.tree_flatten(self.constants() if self.is_fixed else self.node())[0][position]
            if slot.held.value.dtype != real.dtype:
                slot = tracer.call(aten._to_copy.default, slot, real.dtype)
            value, own, *_ = tracer.memory.read(slot)
            if own.shape != real.shape and tracer.recorder.genuine and not traits(self.op).is_random:
                raise UnsupportedError(
                    f"{self.op} at {tracer.recorder.origin()} cannot be exported: its decomposition gives shape "
                    f"{list(own.shape)} where PyTorch gives {list(real.shape)}."
                )
            if not any(torch_private.shares_storage(real, given) for given in self._tensors):
                slot = self._slot(value, self._laid_out(value, own, real))
            slots.append(slot)
        return self._structured(slots)


def _resolved(x: Any) -> Any:
    return x.resolve_conj() if isinstance(x, torch.Tensor) else x
