"""The tensor subclass that a model computes with while it is traced."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeVar

import numpy
import torch

from exporter.errors import UnsupportedError
from exporter.python import bytecode, frames
from exporter.tracer.core import twins
from exporter.tracer.core.context import Context, Session, active, current, handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.messages import is_for_message
from exporter.tracer.core.slots import Slot, add_may_alias
from exporter.tracer.proxies import numbers
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

Handler = TypeVar("Handler", bound=Callable[..., object])

METHODS: dict[str, Callable[..., object]] = {}
"""Tensor methods that PyTorch settles before its dispatcher. Each takes the context and the tensor."""
_SUBSCRIPTS = ("__getitem__", "__setitem__")
"""The methods whose handlers autograd and `torch.func` cannot follow. Under those, function modes come first."""


class TracedTensor(torch.Tensor):
    """A handle on a slot. It has no data or sizes of its own, so PyTorch's C++ has to ask for them, which is seen."""

    __slots__ = ("session", "slot", *torch_private.SIZE_CACHES)  # its `__dict__` is the model's
    slot: Slot
    session: Session
    __torch_function__ = torch_private.no_torch_function
    __class__ = torch.Tensor  # type: ignore[assignment]

    def __new__(cls, slot: Slot, session: Session) -> Self:
        value, real, *_ = slot.content
        made = torch_private.make_opaque_tensor(cls, value.dtype, torch.device("cpu") if value.is_list else real.device)
        made.slot, made.session = slot, session
        return made

    def __init__(self, *_: object, **__: object) -> None:
        """Python also calls this with the arguments of a `torch.Tensor(...)` that gave a proxy."""

    @classmethod
    def __torch_dispatch__(cls, op: OpOverload, _: object, args: Any = (), kwargs: Any = None) -> object:  # type: ignore[override]
        """Reached only where no tracer listens: with the modes off, in another thread, or after the export."""
        args, kwargs = torch_private.tree_map(_outside_trace, (args, kwargs or {}))
        return op(*args, **kwargs)

    @property
    def shape(self) -> torch.Size | _UnrankedShape:  # type: ignore[override]
        if self.slot.value.shape is None and bytecode.is_followed_by_constant_subscript(sys._getframe(1)):
            return _UnrankedShape(self)
        return self.size()

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return self.dim()

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        self.set_data(other)  # type: ignore[attr-defined]

    def __bool__(self) -> bool:
        truth = self.item() != 0
        if not numbers.is_symbolic(truth):
            return truth
        return current().conditions.decide(numbers.expression(truth), sys._getframe(1))

    def __hash__(self) -> int:
        if self.slot.twin and active.context and frames.role_of(sys._getframe(1)) is frames.Role.MODEL:
            twins.require_own_object(self.slot)
        return id(self)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.is_floating_point():
            raise TypeError("only integer tensors of a single element can be converted to an index")
        number, caller = self.item(), sys._getframe(1)
        is_argument = caller.f_code.co_name == "__torch_function__" and frames.is_ours(caller)
        return number.node.guard_int() if is_argument and isinstance(number, torch.SymInt) else int(number)

    @acts_for_model
    def __rmul__(self, other: Any) -> Any:
        is_count = numbers.is_repetition(other, sys._getframe(1)) and self.dim() == 0 and not self.is_floating_point()
        return other * self.item() if is_count else super().__rmul__(other)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else repr(self)

    def __repr__(self, **_: object) -> str:  # type: ignore[override]
        if (ctx := active.context) is not None and ctx.session is self.session:
            self.session.skipper.require_real_values("the model shows a tensor")
            is_fixed = ctx.recorder.is_constant(self.slot.value) and not ctx.memory.has_writes
            is_only_shown = is_for_message(ctx.recorder.root_frame, ctx.catching, is_text=False)
            if not is_fixed and not is_only_shown and (text := self.session.surroundings.text_of_tensor(ctx.origin)):
                return text
        elif self.session.skipper.has_ever_skipped:
            return "<a tensor from an export, whose values were not computed>"
        with torch_private.dispatch_off(), torch_private.torch_function_off():
            return repr(self.slot.content.real)

    def become(self, proxy_class: type[TracedTensor]) -> None:
        """Changes the real class, which `__class__` hides."""
        vars(object)["__class__"].__set__(self, proxy_class)

    def __copy__(self) -> torch.Tensor:
        alias = self.detach().as_subclass(self.__class__).requires_grad_(self.requires_grad)
        vars(alias).update(vars(self))
        return alias

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        made = self.detach().clone()
        if (ctx := active.context) is not None and isinstance(made, TracedTensor):
            _note_copy(ctx, self.slot, made.slot, memo.setdefault(id(_note_copy), []))
            if ctx.autograd is not None:
                made.requires_grad_(self.requires_grad).grad = copy.deepcopy(self.grad, memo)
        vars(made).update(copy.deepcopy(vars(self), memo))
        return made

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> numpy.ndarray:
        return self.numpy().__array__(dtype)


def _note_copy(ctx: Context, source: Slot, made: Slot, earlier: list[tuple[Slot, Slot]]) -> None:
    """What one `deepcopy` makes of tensors that share memory shares memory too, but these do not."""
    origin = ctx.origin

    def refuse() -> NoReturn:
        raise UnsupportedError(
            f"{origin} makes a deep copy of tensors that share memory, and one of the copies is read after a write to "
            "another. Copy each with .clone(), or take the views afterwards."
        )

    memory = {each for owner in source.owners() for each in (owner, *owner.possible_aliases())}
    add_may_alias(made, (copied for other, copied in earlier if not memory.isdisjoint(other.owners())), refuse)
    earlier.append((source, made))


class _UnrankedShape:
    """`x.shape` in `x.shape[-1]`, which does not need the rank."""

    def __init__(self, tensor: TracedTensor) -> None:
        self._tensor = tensor

    def __getitem__(self, axis: int) -> int:
        return self._tensor.size(axis)


def _outside_trace(x: object) -> object:
    if not isinstance(x, TracedTensor):
        return numbers.expression(x)
    if (ctx := active.context) is not None and ctx.session is x.session:
        if ctx.session.lines.mark(ctx.recorder.root_frame, outwards=False, is_dry_run=ctx.retracer.is_dry_run):
            ctx.retracer.now("PyTorch turns tracing off for a call")
        ctx.failures.throw(
            UnsupportedError(
                f"{ctx.origin} hands a tensor to a function that turns PyTorch's dispatch modes off, and so cannot be "
                "traced. Call that function outside the exported model."
            )
        )
    if x.session.is_tracing:
        x.session.refusal = UnsupportedError(
            "The model hands tensors to another thread, where they cannot be traced. Do that work in the calling one."
        )
        raise x.session.refusal
    if x.session.skipper.has_ever_skipped:
        raise UnsupportedError("This tensor was made during an export, which did not compute it. Run the model for it.")
    return x.slot.content.real


def method(*names: str) -> Callable[[Handler], Handler]:
    """Gives `TracedTensor` these methods. Plain tensors get them too, through the function mode."""

    def register(handler: Handler) -> Handler:
        for name in names:
            METHODS[name] = handler
            setattr(TracedTensor, name, _as_method(name, handler))
        return handler

    return register


def _as_method(name: str, handler: Callable[..., object]) -> Callable[..., object]:
    @acts_for_model
    def call(self: TracedTensor, *args: object, **kwargs: object) -> object:
        if active.context is None:
            return getattr(_outside_trace(self), name)(*args, **kwargs)
        if name in _SUBSCRIPTS and (active.context.autograd or torch_private.is_in_transform()):
            return getattr(torch.Tensor, name)(self, *args)
        return handle(handler, self, *args, **kwargs)

    return call
