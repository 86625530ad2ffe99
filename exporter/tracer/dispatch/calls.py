"""One call of an operator: its arguments as IR and as real tensors, its real result, and the node for it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Value, leaves
from exporter.ir.operators import VERBATIM, invoke, tensors_of
from exporter.tracer.aliasing import inplace, views
from exporter.tracer.core import values
from exporter.tracer.core.context import Context
from exporter.tracer.core.recorder import SMALL_CONSTANT
from exporter.tracer.core.slots import Content, Slot
from exporter.tracer.dispatch import result_types
from shape_inference import Expr, torch_private
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten

Args = tuple[Any, ...]
"""An operator's arguments in schema order, with slots for tensors and expressions for symbolic numbers."""

_KEEP_LAYOUT = (
    *(aten._to_copy, aten.copy, aten.fill, aten.zero),
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like),
    *(aten.rand_like, aten.randn_like, aten.randint_like),
)


class Traits(NamedTuple):
    """What the tracer has to know about an operator."""

    is_mutable: bool
    is_view: bool
    is_composite: bool
    is_random: bool
    follows_input: bool
    """Whether the result takes its layout from the operands."""


@functools.cache
def traits(op: OpOverload) -> Traits:
    return Traits(
        torch_private.schema(op).is_mutable,
        op.is_view,
        torch_private.is_composite(op),
        torch.Tag.nondeterministic_seeded in op.tags,
        torch.Tag.pointwise in op.tags or op.overloadpacket in _KEEP_LAYOUT,
    )


class Call:
    """An operator with its arguments. Its results are nested as PyTorch's are, with slots for the tensors."""

    def __init__(self, ctx: Context, op: OpOverload, args: Args) -> None:
        self.ctx, self.op = ctx, op
        self.inputs: list[Slot] = []
        self.is_constant = not traits(op).is_random and op.namespace != VERBATIM
        """Whether the result depends on no input."""
        self._has_unranked = False
        self._tensors: list[torch.Tensor] = []
        self._result: object = NotImplemented
        self._key: list[Hashable] = [op]
        self.ir_args, self.real_args = self._split(args)

    def _split(self, args: Args) -> tuple[Args, Args]:
        irs: list[object] = []
        reals, recorder = [], self.ctx.recorder
        for arg in args:
            kind = type(arg)
            ir = real = arg
            if kind is Slot:
                ir, real, _, _ = self.ctx.memory.read(arg)
                self.inputs.append(arg)
                self._tensors.append(real)
                self.is_constant = self.is_constant and recorder.is_constant(ir)
                self._has_unranked |= ir.shape is None
            elif kind is tuple:
                ir, real = self._split(arg)
            elif isinstance(arg, Expr):
                real, self.is_constant = recorder.number(arg), False
            elif kind in (float, bool, complex):
                self._key.append((len(irs), repr(arg)))  # 1, 1.0 and True are equal, and so are 0.0 and -0.0
            irs.append(ir)
            reals.append(real)
        return tuple(irs), tuple(reals)

    def real_result(self) -> Any:
        """What PyTorch gives, or zeros of the same type where the computation is skipped."""
        if self._result is NotImplemented:
            self.raise_if_rejected()
        return self._result

    def raise_if_rejected(self, is_decided: bool = False) -> None:
        """Runs the call. `is_decided` says that the conditions on this path already imply its failure."""
        skipper, args = self.ctx.session.skipper, inplace.shield_undeclared_writes(self.op, self.real_args)
        try:
            result = skipper.result(self.op, args, [] if self.is_constant else self._tensors)
        except Exception as error:
            skipper.require_real_values(f"{self.op} failed")
            if is_decided or self.is_constant:
                raise
            result = self._despite(error)
        if type(result) is torch.Tensor and result.is_nested:
            raise UnsupportedError(
                f"{self.ctx.origin} makes a nested tensor, which ONNX does not have. Pad the parts to one size, as "
                "torch.nn.utils.rnn.pad_sequence does, and keep a mask."
            )
        # A lazy conjugate has no real view, and no node of its own.
        self._result = torch_private.tree_map(_resolve_conjugate, result) if self.ctx.has_complex else result

    def _despite(self, error: Exception) -> object:
        """Off the example's path the values are made up, and others may do. Otherwise this raises the error."""
        ctx = self.ctx
        fill = next((fill for fill in (torch.zeros_like, torch.ones_like) if self.error_with(fill) is None), None)
        if fill is not None and not ctx.recorder.on_example:
            return invoke(self.op, self.op, inplace.shield_undeclared_writes(self.op, self._changed_args(fill)))
        if ctx.catching.is_caught(type(error)):
            if fill is not None:
                raise UnsupportedError(
                    f"The model catches an error that {self.op} raises at {ctx.origin} for some values only, which "
                    "the file cannot test for. Test for those values with `if`."
                )
            self._pin_sizes()
        raise error

    def _pin_sizes(self) -> None:
        """The model goes on in its handler, which is right only for the inputs that fail in the same way."""
        ctx = self.ctx
        why = f"the model catches an error that {self.op} raises at this size"
        numbers = [leaf for leaf in leaves(self.ir_args) if isinstance(leaf, Expr)]
        tried = [*(list(real.shape) for real in self._tensors), list(map(ctx.recorder.number, numbers))]
        groups = [*(values.sizes(ctx, slot) for slot in self.inputs), numbers]
        if [[ctx.conditions.pin(number, why) for number in group] for group in groups] != tried:
            raise UnsupportedError(f"no arguments could be made for {self.op} on this path")

    def _changed_args(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Args:
        """The real arguments, with `change` of each tensor that depends on the inputs."""

        def changed(ir: object, real: Any) -> object:
            if type(ir) is tuple:
                return tuple(map(changed, ir, real))
            return change(real) if isinstance(ir, Value) and not self.ctx.recorder.is_constant(ir) else real

        return tuple(map(changed, self.ir_args, self.real_args))

    def error_with(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Exception | None:
        """What PyTorch raises for other values. It is asked on the CPU, where a bad index does no harm."""
        args = torch_private.tree_map(
            lambda x: x.to("cpu", copy=True) if torch.is_tensor(x) else x, self._changed_args(change)
        )
        try:
            invoke(self.op, self.op, args)
        except Exception as error:
            return error
        return None

    def reals(self) -> list[torch.Tensor]:
        return tensors_of(self.real_result())

    def is_small(self) -> bool:
        return all(real.numel() <= SMALL_CONSTANT for real in self.reals())

    def aliases_input(self, real: torch.Tensor) -> bool:
        return any(torch_private.shares_storage(real, given) for given in self._tensors)

    def _slot(self, value: Value, real: torch.Tensor) -> Slot:
        return Slot(Content(value, real), views.fresh_layout(value, real, self.inputs, traits(self.op).follows_input))

    def _nested(self, slots: list[Slot]) -> object:
        remaining = iter(slots)

        def rebuild(part: object) -> object:
            if isinstance(part, torch.Tensor):
                return next(remaining)
            return tuple(map(rebuild, part)) if isinstance(part, list | tuple) else part

        return rebuild(self.real_result())

    def as_constants(self) -> object:
        key, constant = (*self._key, self.ir_args), self.ctx.recorder.constant
        return self._nested([self._slot(constant(real, (key, i)), real) for i, real in enumerate(self.reals())])

    def as_drawn_constants(self) -> object:
        """The same for a random operator, of which no two calls are one."""
        self.is_constant = True
        return self._nested([self._slot(self.ctx.recorder.constant(real), real) for real in self.reals()])

    def as_node(self) -> object:
        """None if the operator needs a rank that is not known."""
        recorder, op, args, reals = self.ctx.recorder, self.op, self.ir_args, self.reals()
        if traits(op).is_random:
            recorder.draws += 1
            self._key.append(recorder.draws)
        node = recorder.find(
            (*self._key, args), lambda: recorder.typed(op, args, result_types.infer(recorder, op, args, reals))
        )
        if self._has_unranked and self.ctx.session.needs_rank(node):
            return None
        recorder.add(node, reals)
        if self.is_constant:
            recorder.constant_results.update(node.outputs)
        return self._nested([self._slot(value, real) for value, real in zip(node.outputs, reals)])

    def from_decomposition(self, traced: object) -> object:
        """A decomposition's values, in tensors that are laid out and aliased as PyTorch's are."""
        ctx, slots, flatten = self.ctx, [], torch_private.tree_flatten
        for position, (real, slot) in enumerate(zip(flatten(self.real_result())[0], flatten(traced)[0], strict=True)):
            if not isinstance(real, torch.Tensor):
                continue
            if slot is None:  # left out: the op's own node stands in, and is refused only if something reads it
                slot = flatten(self.as_constants() if self.is_constant else self.as_node())[0][position]
            if slot.value.dtype != real.dtype:
                slot = ctx.ops.call(aten._to_copy.default, slot, real.dtype)
            content = ctx.memory.read(slot)
            if content.real.shape != real.shape and ctx.recorder.on_example and not traits(self.op).is_random:
                raise UnsupportedError(
                    f"{self.op} at {ctx.origin} cannot be exported: its decomposition gives shape "
                    f"{list(content.real.shape)} where PyTorch gives {list(real.shape)}."
                )
            slots.append(slot if self.aliases_input(real) else self._slot(content.value, self.laid_out(content, real)))
        return self._nested(slots)

    def laid_out(self, content: Content, real: torch.Tensor) -> torch.Tensor:
        """The real tensor for content that stands for `real`, which may be made up: a constant takes its strides."""
        if content.real.shape != real.shape:
            return content.real
        return torch.empty_like(real).copy_(content.real) if self.ctx.recorder.is_constant(content.value) else real


def _resolve_conjugate(x: object) -> object:
    return x.resolve_conj() if isinstance(x, torch.Tensor) else x
