"""What becomes of an operator call: a node, a constant, a write, or the operators that it decomposes into."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from exporter.errors import UnsupportedError
from exporter.ir.operators import invoke, signature
from exporter.lowering.translate import COMPLEX_PRIMITIVES
from exporter.python import frames
from exporter.tracer import numbers, regions, sequences, views, writes
from exporter.tracer.calls import Call, traits
from exporter.tracer.memory import Content, Slot
from shape_inference import Expr, algebra, torch_private
from shape_inference.registry import Rule
from symbolic import registry

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

aten = torch.ops.aten


def dispatch(tracer: Tracer, op: Any, given: tuple[Any, ...]) -> Any:
    """Trace a call that has come through PyTorch's dispatcher."""
    if op is aten.lift_fresh.default:
        return tracer.tensor(_fresh_constant(tracer, given[0]))
    args = tuple(map(tracer.inward, given))
    if frames.is_inside_try(tracer.recorder.root_frame):
        _explore_failures(tracer, op, args)
    if traits(op).is_mutable:
        return writes.mutate(tracer, op, given, args)
    result = route(tracer, op, args)
    if type(result) is Slot:
        return tracer.tensor(result)
    if isinstance(result, Expr):
        return tracer.pin(result, f"{op} gives a plain number")
    several = len(torch_private.schema(op).returns) > 1
    return tuple(tracer.outward(result)) if several else tracer.outward(result)


def _explore_failures(tracer: Tracer, op: Any, args: tuple[Any, ...]) -> None:
    """The model catches this op's errors, so the sizes that commonly cause one are branches."""
    shapes = [tracer.sizes(arg) for arg in args if type(arg) is Slot]
    for shape in shapes:
        tracer.decide(algebra.eq(algebra.prod(shape), 0))
    if op in (aten.view.default, aten.reshape.default):
        count, given = algebra.prod(shapes[0]), algebra.prod(size for size in args[1] if size != -1)
        tracer.decide(algebra.eq(count % algebra.maximum(given, 1), 0) if -1 in args[1] else algebra.eq(count, given))


def _fresh_constant(tracer: Tracer, tensor: torch.Tensor) -> Slot:
    real = tensor if tensor.untyped_storage().resizable() else tensor.clone()
    slot = Slot(Content(tracer.recorder.constant(real), real), views.real_layout(real))
    if real is not tensor:
        tracer.memory.watched[slot] = tensor
    return slot


def route(tracer: Tracer, op: Any, args: tuple[Any, ...]) -> Any:
    for step in _COMPLEX_STEPS if _needs_parts(tracer, op, args) else _STEPS:
        result = step(tracer, op, args)
        if result is not NotImplemented:
            return result
    return record(tracer, op, args)  # lowering reports all such nodes together


def _needs_parts(tracer: Tracer, op: Any, args: tuple[Any, ...]) -> bool:
    """Whether the call must be taken apart into operators on real tensors."""
    return tracer.has_complex and op not in COMPLEX_PRIMITIVES and _involves_complex(args)


def _involves_complex(args: tuple[Any, ...]) -> bool:
    return any(
        _involves_complex(arg)
        if type(arg) is tuple
        else type(arg) is complex
        or getattr(arg.held.value.dtype if type(arg) is Slot else arg, "is_complex", 0) is True
        for arg in args
    )


def _handled(tracer: Tracer, op: Any, args: tuple[Any, ...]) -> Any:
    handler = _HANDLERS.get(op)
    return handler(tracer, *args) if handler else NotImplemented


def _by_rule(tracer: Tracer, op: Any, args: tuple[Any, ...], rule: Rule | None) -> Any:
    if rule is None:
        return NotImplemented
    return decompose(tracer, op, args, lambda given: rule.function(*given[: rule.arity]))


def _by_decomposition(tracer: Tracer, op: Any, args: tuple[Any, ...]) -> Any:
    return _by_rule(tracer, op, args, registry.find_decomposition(op))


def _by_complex_decomposition(tracer: Tracer, op: Any, args: tuple[Any, ...], links: bool = True) -> Any:
    result = _by_rule(tracer, op, args, registry.find_complex_decomposition(op))
    if type(result) is not Slot or not traits(op).is_view:
        return result
    # Its value was put together from parts, but to the model it is a view like any other.
    view = Slot(Content(tracer.memory.read(result).value, Call(tracer, op, args).result()))
    if links:
        views.link(tracer, op, args, 0, view)
    return view


def _by_symbolic_function(tracer: Tracer, op: Any, args: tuple[Any, ...]) -> Any:
    rule = registry.find_symbolic(op)
    if rule is None:
        return NotImplemented
    varying = [i for i in registry.constant_positions(rule) if i < len(args) and _varies(args[i])]
    if not varying:
        return record(tracer, op, args)
    return _explored(tracer, op, lambda: tracer.outward(record(tracer, op, _pinned(tracer, op, args, varying))))


def _explored(tracer: Tracer, op: Any, run: Callable[[], Any]) -> Any:
    """`run` gives tensors, as a model's code would, and this gives their slots."""
    result = regions.explore(tracer, (op, tracer.site()), run)
    return tracer.inward(tuple(result) if isinstance(result, tuple) else result)


def _under_autocast(tracer: Tracer, op: Any, args: tuple[Any, ...]) -> Any:
    """Autocast casts the operands of the products inside a composite, so those must be seen one by one."""
    if tracer.autocast is None or not traits(op).is_composite or traits(op).follows_input or traits(op).is_view:
        return NotImplemented
    operands = [arg for arg in torch_private.tree_flatten(args)[0] if type(arg) is Slot]
    if sum(operand.held.value.dtype.is_floating_point for operand in operands) < 2:
        return NotImplemented
    return NotImplemented if torch_private.is_autocast_aware(op, tracer.autocast) else _by_pytorch(tracer, op, args)


def _varies(arg: Any) -> bool:
    return isinstance(arg, Expr) or (type(arg) is tuple and any(map(_varies, arg)))


def _pinned(tracer: Tracer, op: Any, args: tuple[Any, ...], positions: list[int]) -> tuple[Any, ...]:
    def pin(arg: Any, name: str) -> Any:
        why = f"`{name}` of {op.overloadpacket.__name__} must be a constant"
        return tuple(pin(item, name) for item in arg) if type(arg) is tuple else tracer.pin(arg, why)

    return tuple(pin(arg, signature(op).names[i]) if i in positions else arg for i, arg in enumerate(args))


def _by_pytorch(tracer: Tracer, op: Any, args: tuple[Any, ...]) -> Any:
    """Trace the op's composite kernel, PyTorch's decomposition of it, or a custom op's Python kernel."""
    if traits(op).is_composite:
        kernel = torch_private.composite_kernel(op)

        def run() -> Any:
            given = tracer.outward(args)
            return _resume(tracer, lambda: invoke(kernel, op, given), native=True)

        try:
            return _explored(tracer, op, run)
        except RuntimeError as error:
            Call(tracer, op, args).result()  # raises if PyTorch rejects the call itself
            raise UnsupportedError(
                f"{op} at {tracer.recorder.origin()} cannot be traced, as its kernel reads a tensor's memory or "
                "needs what a traced tensor lacks. Write that step with other operators, or register a decomposition."
            ) from error
    function = torch_private.torch_decomposition(op)
    if function is not None:
        return decompose(tracer, op, args, functools.partial(invoke, function, op))
    if op.namespace not in ("aten", "prims") and (function := torch_private.python_kernel(op, "cpu")):
        try:
            return decompose(tracer, op, args, functools.partial(invoke, function, op))
        except UnsupportedError:
            return NotImplemented
    return NotImplemented


_STEPS = (_handled, _under_autocast, _by_decomposition, _by_symbolic_function, _by_pytorch)
_COMPLEX_STEPS = (_handled, _by_complex_decomposition, _by_decomposition, _by_pytorch)


def _resume(tracer: Tracer, function: Callable[[], Any], native: bool) -> Any:
    """A composite's inner operators are autocast one by one, as they are in eager mode."""
    if not (native and tracer.autocast):
        return tracer.resume(function, native)
    context = functools.partial(torch.autocast, tracer.autocast, torch.get_autocast_dtype(tracer.autocast))
    return tracer.resume(lambda: context()(function)(), native)


def decompose(tracer: Tracer, op: Any, args: tuple[Any, ...], function: Callable[[list[Any]], Any]) -> Any:
    """Trace `function` in the op's place. PyTorch's own kernel still gives the dtypes, strides, aliases and errors."""
    about = traits(op)
    call = None if about.is_view or about.is_mutable else Call(tracer, op, args)
    if call and call.is_fixed and call.is_small() and not call.aliases():
        return call.constants()

    def run() -> Any:
        given = tracer.outward(args)
        return tracer.resume(lambda: function(given))

    try:
        result = _explored(tracer, op, run)
    except Exception:
        if call:
            call.result()  # if PyTorch rejects the call too, its message is the better one
        raise
    return call.adopt(result) if result is not NotImplemented and call and call.reals() else result


def record(tracer: Tracer, op: Any, args: tuple[Any, ...], links: bool = True) -> Any:
    """Run the op for real, and make it a node or, if it depends on no input, a constant."""
    needs_parts = _needs_parts(tracer, op, args)
    if needs_parts and (result := _by_complex_decomposition(tracer, op, args, links)) is not NotImplemented:
        return result
    call, about = Call(tracer, op, args), traits(op)
    if call.is_fixed and (call.is_small() or registry.find_symbolic(op) is None or needs_parts):
        result = call.constants()
    elif not call.reals():
        raise UnsupportedError(f"{op} at {tracer.recorder.origin()} gives no tensor, and cannot be exported.")
    elif (result := call.node()) is None:
        return _explored(tracer, op, lambda: _with_ranks(tracer, op, args, call))
    if links and (about.is_view or about.is_composite) and type(result) is Slot:
        for position, (arg, real) in enumerate(zip(args, call.real_args)):
            if type(arg) is Slot and torch_private.shares_storage(real, result.held.real):
                views.link(tracer, op, args, position, result)
                break
    return result


def _with_ranks(tracer: Tracer, op: Any, args: tuple[Any, ...], call: Call) -> Any:
    for slot in call.inputs:
        tracer.sizes(slot)
    return tracer.outward(record(tracer, op, args))


def _to_copy(tracer: Tracer, x: Slot, dtype: Any, layout: Any, device: Any, *rest: Any) -> Any:
    real = x.held.real
    unchanged = dtype in (None, real.dtype) and device in (None, real.device) and layout in (None, real.layout)
    return views.clone(tracer, x, rest[-1]) if unchanged else NotImplemented


def _to_dtype(tracer: Tracer, x: Slot, dtype: Any, non_blocking: bool, copy: bool, memory_format: Any) -> Any:
    if copy or memory_format is not None:
        return NotImplemented
    return x if dtype == x.held.value.dtype else tracer.call(aten._to_copy.default, x, dtype)


def _parts(cut: Callable[..., Any]) -> Callable[..., Any]:
    def handler(tracer: Tracer, x: Slot, *args: Any) -> Any:
        parts = cut(tracer, tracer.tensor(x), *map(numbers.wrap, args))
        return tracer.inward(tracer.resume(lambda: list(parts)))

    return handler


_HANDLERS: dict[Any, Callable[..., Any]] = {
    aten.reshape.default: views.reshape,
    aten.view.default: functools.partial(views.reshape, always_view=True),
    aten._unsafe_view.default: views.reshape,
    aten._reshape_alias.default: lambda tracer, x, sizes, _: views.reshape(tracer, x, sizes, always_view=True),
    aten.flatten.using_ints: views.flatten,
    aten.contiguous.default: views.contiguous,
    aten.clone.default: views.clone,
    aten.lift_fresh_copy.default: views.clone,
    aten.alias.default: views.alias,
    aten.detach.default: views.alias,
    aten.as_strided.default: views.as_strided,
    aten._to_copy.default: _to_copy,
    aten.to.dtype: _to_dtype,
    aten.unbind.int: _parts(sequences.unbind),
    aten.split.Tensor: _parts(sequences.split),
    aten.unsafe_split.Tensor: _parts(sequences.split),
    aten.chunk.default: _parts(sequences.chunk),
    aten.unsafe_chunk.default: _parts(sequences.chunk),
}
