"""One run of a model: the modes that intercept PyTorch, and the passage between its objects and ours."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from exporter.errors import UnsupportedError
from exporter.ir.graph import Control, Value
from exporter.ir.operators import in_schema_order
from exporter.python import frames
from exporter.tracer import control, functions, metadata, numbers, routing, views
from exporter.tracer.conditions import Conditions
from exporter.tracer.lessons import Lessons
from exporter.tracer.memory import Content, Memory, Slot
from exporter.tracer.recorder import Recorder, type_key
from exporter.tracer.sequences import Sequence, Unmaterialized
from exporter.tracer.session import Restart, active
from exporter.tracer.tensor import Traced
from shape_inference import Expr, Number, Truth, algebra, kind_of, torch_private
from symbolic.scalars import KIND_DTYPES

aten = torch.ops.aten
_FIRST_STAND_IN = -(2**40)


class Token:
    """Tells one export's tensors and numbers from those that an earlier one left in some cache."""

    is_tracing = True
    refusal: UnsupportedError | None = None
    """Raised in another thread, where it may have gone unheard."""


class Tracer:
    def __init__(self, recorder: Recorder, lessons: Lessons, token: Token, names: dict[int, str], opset: int) -> None:
        self.recorder, self.lessons, self.token, self.opset = recorder, lessons, token, opset
        self.memory = Memory(self)
        self.conditions = Conditions(self)
        self.lifted: dict[int, tuple[torch.Tensor, Traced]] = {}
        """The model's own tensors, each with the traced tensor that stands for it."""
        self.has_complex = False
        self.is_native = False
        """Whether one of PyTorch's C++ composites is the caller."""
        self.autocast: str | None = None
        self._names = names
        self._storages: dict[int, list[Slot]] = {}
        self._stand_ins: dict[int, Expr] = {}
        self._stand_in_site: Hashable = None
        self._interception: Any = None

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        dispatch_mode, function_mode = _DispatchMode(self), _FunctionMode(self)
        with torch.no_grad(), torch_private.below_autograd(), function_mode, dispatch_mode:
            self._interception = torch_private.Interception.now(dispatch_mode, function_mode)
            active.tracer = self
            try:
                yield
            finally:
                active.tracer = self._interception = None

    def handle(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call one of the tracer's own functions, whose PyTorch calls are real."""
        with torch_private.dispatch_off(), torch_private.torch_function_off():
            return function(self, *args, **kwargs)

    def resume(self, function: Callable[[], Any], native: bool = False) -> Any:
        """From one of the tracer's own functions, call code whose PyTorch calls are traced."""
        outer, self.is_native = self.is_native, native
        try:
            with self._interception.resumed():
                return function()
        finally:
            self.is_native = outer

    def call(self, op: Any, *args: Any) -> Any:
        """Trace an operator on slots and expressions."""
        return routing.route(self, op, in_schema_order(op, args))

    def record(self, op: Any, *args: Any) -> Slot:
        """A node for exactly this operator, whose result aliases nothing."""
        return routing.record(self, op, args, links=False)

    def decide(self, condition: Truth, asker: Any = None) -> bool:
        return self.conditions.decide(condition, asker)

    def pin(self, x: Number, why: str, liftable: bool = False) -> Any:
        return self.conditions.pin(x, why, liftable)

    def site(self) -> Hashable:
        frame = next(frames.stack(self.recorder.root_frame), None)
        return frame and (frame.f_code.co_filename, frame.f_lineno)

    def tensor(self, slot: Slot) -> Traced:
        self.has_complex |= slot.held.value.dtype.is_complex
        return Traced(slot, self.token)

    def traced(self, tensor: torch.Tensor) -> Traced:
        if type(tensor) is Traced and tensor.token is self.token:
            return tensor
        if id(tensor) not in self.lifted:
            self.lifted[id(tensor)] = tensor, self.tensor(self._lift(tensor))
        return self.lifted[id(tensor)][1]

    def _lift(self, tensor: torch.Tensor) -> Slot:
        real = tensor.held.held.real if isinstance(tensor, Traced) else tensor
        name = self._names.get(id(tensor), "")
        if real.is_meta or real.is_quantized or real.is_nested or real.layout != torch.strided:
            raise UnsupportedError(
                f"{name or 'A tensor'} at {self.recorder.origin()} is sparse, nested, quantised or on the meta device. "
                "Load the weights into ordinary dense tensors before the export."
            )
        real = real.detach().resolve_conj()
        slot = Slot(
            Content(Value.of(real, name) if name else self.recorder.constant(real), real), views.real_layout(real)
        )
        slot.born = -1
        views.join_storage(self, slot, self._storages.setdefault(torch_private.storage_identity(real), []))
        return slot

    def slot(self, x: Any) -> Slot:
        """The slot of a tensor; a number gets a new one."""
        if isinstance(x, torch.Tensor):
            return self.traced(x).held
        if isinstance(x, Slot):
            return x
        number = numbers.expression(x)
        return self.call(aten.scalar_tensor.default, number, KIND_DTYPES[kind_of(number)])

    def filler(self, like: Any) -> Slot:
        """Something of the same type, for a path on which it is never read."""
        if not isinstance(like, torch.Tensor):
            return self.slot(like.__class__(0))
        value, real, *_ = self.slot(like).held
        if value.is_list:
            return self.list_op(Control.LIST, (), value)
        sizes = tuple(size if isinstance(size, int) else 0 for size in value.shape or ())
        return self.call(aten.full.default, sizes, 0, value.dtype, None, real.device)

    def list_op(self, op: Control, args: tuple[Any, ...], result: Any, real: Any = ()) -> Slot:
        """`result` is a list's value to take the type from, or a dtype and a shape."""
        values = tuple(self.memory.read(arg).value if isinstance(arg, Slot) else arg for arg in args)
        typed = (result.dtype, result) if isinstance(result, Value) else result
        key = (op, values, typed[0], type_key(typed[1]))
        node = self.recorder.add(self.recorder.find(key, lambda: self.recorder.typed(op, values, [typed])), [real])
        return Slot(Content(node.outputs[0], real))

    def item(self, slot: Slot) -> Any:
        value, real, *_ = self.memory.read(slot)
        number = real.item()
        if self.recorder.is_fixed(value):
            return number
        if value.dtype.is_complex:
            raise UnsupportedError(
                f"{self.recorder.origin()} takes a complex number out of a tensor. Keep it a tensor."
            )
        if value.node and value.node.op is aten.scalar_tensor.default and value.dtype == torch.int64:
            return algebra.to_int(value.node.args[0])
        return self.recorder.read_symbol(value, real, "item")

    def sizes(self, slot: Slot) -> tuple[Any, ...]:
        """The shape, with the rank made a condition if need be."""
        value = self.memory.read(slot).value
        if value.shape is None:
            rank = self.pin(value.rank, "this needs a tensor's rank")
            if self.recorder.facts.bounds(value.rank) != (rank, rank):
                self.recorder.assume(algebra.eq(value.rank, rank), True)
            value = self.memory.read(slot).value
            if value.shape is None:
                raise UnsupportedError("no tensor of that rank could be made to trace it with")
        return value.shape

    def repeated(self, item: Any, count: Expr) -> Sequence:
        return Sequence(algebra.maximum(count, 0), lambda _: item)

    def each(self, items: Any, visit: Callable[[Any], None]) -> None:
        control.each(items, visit)

    def subscript(self, container: Any, index: Any) -> Any:
        return control.subscript(container, index)

    def joined(self, first: Any, second: Any) -> Any:
        return control.collected(first, second)

    def stand_in(self, x: Any) -> Any:
        """PyTorch's argument parser wants a plain number: give it a recognisable one, to swap back at dispatch."""
        if not isinstance(x, Expr) or self.is_native or self.site() in self.lessons.plain_reads:
            return self.pin(x, "PyTorch needs a plain number here", liftable=not self.is_native)
        self._stand_in_site = self.site()
        number = _FIRST_STAND_IN - len(self._stand_ins)
        self._stand_ins[number] = x
        return x.kind(number)

    def require_stand_ins_used(self) -> None:
        if self._stand_ins:
            self.lessons.plain_reads.add(self._stand_in_site)
            raise Restart

    def inward(self, x: Any) -> Any:
        """A PyTorch argument with slots, expressions and tuples for its tensors, symbolic numbers and lists."""
        kind = type(x)
        if kind is int or kind is float:
            if self._stand_ins and x in self._stand_ins:
                return algebra.to_float(self._stand_ins.pop(x)) if kind is float else self._stand_ins.pop(x)
            return x
        if isinstance(x, torch.Tensor):
            return self.traced(x).held
        if kind is list or kind is tuple or kind is torch.Size:
            return tuple(map(self.inward, x))
        if kind is complex or (kind is torch.dtype and x.is_complex):
            self.has_complex = True
        return numbers.expression(x)

    def outward(self, x: Any) -> Any:
        if type(x) is Slot:
            return self.tensor(x)
        if isinstance(x, tuple | list):
            return [self.outward(item) for item in x]
        return numbers.wrap(x)


class _DispatchMode(torch_private.DispatchMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer = self._tracer
        with torch_private.dispatch_off(), torch_private.torch_function_off():
            if op in metadata.QUERIES:
                return metadata.QUERIES[op](tracer, *args, **(kwargs or {}))
            return torch_private.with_conjugates(routing.dispatch, tracer, op, in_schema_order(op, args, kwargs))


class _FunctionMode(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer
        self._handlers = functions.handlers()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer, kwargs = self._tracer, kwargs or {}
        if torch_private.any_autocast_enabled() or tracer.autocast:
            tracer.autocast = next(filter(torch.is_autocast_enabled, ("cpu", "cuda")), None)
        try:
            if (handler := self._handlers.get(function)) is not None:
                result = tracer.handle(handler, *args, **kwargs)
                if result is not NotImplemented:
                    return result
            return function(*args, **kwargs)
        except Unmaterialized:
            plain = [list(arg) if isinstance(arg, Sequence) else arg for arg in (*args, *kwargs.values())]
            return function(*plain[: len(args)], **dict(zip(kwargs, plain[len(args) :])))
        finally:
            tracer.require_stand_ins_used()
