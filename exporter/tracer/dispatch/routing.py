"""What becomes of an operator call: a node, a constant, a write, or the operators that it decomposes into."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from exporter.errors import ExportError, UnsupportedError
from exporter.ir.operators import in_schema_order, invoke, signature
from exporter.python import frames
from exporter.tracer.aliasing import inplace, views
from exporter.tracer.control_flow.regions import explore_operator
from exporter.tracer.core import shared_arrays, values
from exporter.tracer.core.context import Context
from exporter.tracer.core.failures import is_deliberate
from exporter.tracer.core.slots import Content, Slot
from exporter.tracer.dispatch import caught_errors, seeded_draws
from exporter.tracer.dispatch.calls import Args, Call, traits
from exporter.tracer.dispatch.kernels import Kernel, find_kernel
from exporter.tracer.proxies import numbers, splitting
from exporter.tracer.proxies.convert import from_model, to_model, to_tensor
from shape_inference import Expr, algebra, torch_private
from shape_inference.registry import Rule
from shape_inference.torch_private import OpOverload
from symbolic import registry
from symbolic.complex_pairs import COMPLEX_PRIMITIVES
from symbolic.ops.quantization import UNFOLDED

aten = torch.ops.aten

Step = Callable[[Context, OpOverload, Args], object]
"""One way to trace a call. It gives the results as slots, or NotImplemented to leave the call to the next."""


class Router:
    """The `Operators` through which the tracer's own code emits operators."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def call(self, op: OpOverload, *args: object) -> Slot:
        return _route(self._ctx, op, in_schema_order(op, args))

    def call_many(self, op: OpOverload, *args: object) -> tuple[Slot | tuple[Slot, ...], ...]:
        results = _route(self._ctx, op, in_schema_order(op, args))
        return (results,) if len(torch_private.schema(op).returns) == 1 else results

    def record(self, op: OpOverload, *args: object) -> Slot:
        return _record(self._ctx, op, args, links=False)


_CUDNN_LAYERS = (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
_AUTOCAST_TO_FLOAT16 = (torch.float32, torch.bfloat16)


def dispatch(ctx: Context, op: OpOverload, given: Args) -> object:
    """Traces a call that has come through PyTorch's dispatcher, and gives what the model is to get."""
    if op is aten.lift_fresh.default:
        return to_tensor(ctx, shared_arrays.fresh_constant(ctx, given[0]))
    args = from_model(ctx, given)
    _settle_promotion(ctx, args)
    caught_errors.explore(ctx, op, args)
    if traits(op).is_mutable:
        return _mutate(ctx, op, given, args)
    result = _route(ctx, op, args)
    if type(result) is Slot:
        return to_tensor(ctx, result)
    if isinstance(result, Expr):
        return ctx.conditions.pin(result, f"{op} gives a plain number")
    has_several = len(torch_private.schema(op).returns) > 1
    return tuple(to_model(ctx, result)) if has_several else to_model(ctx, result)


def _settle_promotion(ctx: Context, args: Args) -> None:
    """A tensor without axes does not widen the result, so it matters whether one of unknown rank has any."""
    operands = [arg.value for arg in args if type(arg) is Slot]
    if all(each.shape is not None for each in operands):
        return
    dtypes = {each.dtype for each in operands} - {torch.bool}
    if len(dtypes) > len({dtype.is_floating_point or dtype.is_complex for dtype in dtypes}):
        for each in operands:
            ctx.conditions.decide(algebra.eq(each.rank, 0))


def _mutate(ctx: Context, op: OpOverload, given: Args, args: Args) -> object:
    if op is aten.set_.source_Tensor:
        inplace.set_data(ctx, *given)
        return given[0]
    if op in (aten.set_.source_Storage, aten.set_.source_Storage_storage_offset):  # as in `copy.copy` of a buffer
        inplace.set_data(ctx, given[0], op(args[0].content.real.new_empty(0), *given[1:]))
        return given[0]
    rule = registry.find_decomposition(op)
    if (rule is None or op.namespace == "aten") and (variant := inplace.functional_variant(op)):
        return inplace.mutate(ctx, op, variant, given, args)
    if rule:
        return ctx.interception.resume(lambda: rule.function(*given[: rule.arity]))
    if kernel := find_kernel(op):
        return ctx.interception.resume(lambda: invoke(kernel.function, op, given), kernel.is_native)
    raise UnsupportedError(
        f"{op} at {ctx.origin} writes in place, and has no functional form to export. "
        "Register a function that makes the same writes with exporter.decomposition."
    )


def _route(ctx: Context, op: OpOverload, args: Args) -> Any:
    ctx.count_operator()
    for step in _COMPLEX_STEPS if _needs_real_parts(ctx, op, args) else _STEPS:
        result = step(ctx, op, args)
        if result is not NotImplemented:
            return result
    return _record(ctx, op, args)  # lowering reports all such nodes together


def _needs_real_parts(ctx: Context, op: OpOverload, args: Args) -> bool:
    """Whether the call must be taken apart into operators on real tensors."""
    return ctx.has_complex and op not in COMPLEX_PRIMITIVES and _is_complex(args)


def _is_complex(arg: object) -> bool:
    if type(arg) is tuple:
        return any(map(_is_complex, arg))
    dtype = arg.value.dtype if type(arg) is Slot else arg
    return type(arg) is complex or (isinstance(dtype, torch.dtype) and dtype.is_complex)


def _by_handler(ctx: Context, op: OpOverload, args: Args) -> object:
    handler = _HANDLERS.get(op)
    return handler(ctx, *args) if handler else NotImplemented


def _by_rule(ctx: Context, op: OpOverload, args: Args, rule: Rule | None) -> object:
    if rule is None:
        return NotImplemented
    return _decompose(ctx, op, args, lambda given: rule.function(*given[: rule.arity]))


def _by_decomposition(ctx: Context, op: OpOverload, args: Args) -> object:
    return _by_rule(ctx, op, args, registry.find_decomposition(op))


def _by_complex_decomposition(ctx: Context, op: OpOverload, args: Args, links: bool = True) -> object:
    result = _by_rule(ctx, op, args, registry.find_complex_decomposition(op))
    if type(result) is not Slot or not traits(op).is_view or type(args[0]) is not Slot:
        return result
    # Its value was put together from parts, but to the model it is a view like any other.
    content, call = ctx.memory.read(result), Call(ctx, op, args)
    view = Slot(
        Content(content.value, call.real_result() if call.is_constant else call.laid_out(content, *call.reals()))
    )
    if links:
        views.link(ctx, op, args, 0, view)
    return view


def _by_symbolic_function(ctx: Context, op: OpOverload, args: Args) -> object:
    rule = registry.find_symbolic(op)
    if rule is None:
        return NotImplemented
    varying = [i for i in registry.constant_positions(rule) if i < len(args) and _varies(args[i])]
    if not varying:
        return _record(ctx, op, args)
    return _explored(ctx, op, lambda: to_model(ctx, _record(ctx, op, _pinned(ctx, op, args, varying))))


def _varies(arg: object) -> bool:
    return isinstance(arg, Expr) or (type(arg) is tuple and any(map(_varies, arg)))


def _pinned(ctx: Context, op: OpOverload, args: Args, positions: list[int]) -> Args:
    def pin(arg: Any, name: str) -> object:
        if type(arg) is tuple:
            return tuple(pin(item, name) for item in arg)
        return ctx.conditions.pin(arg, f"`{name}` of {op.overloadpacket.__name__} must be a constant")

    return tuple(pin(arg, signature(op).names[i]) if i in positions else arg for i, arg in enumerate(args))


def _under_autocast(ctx: Context, op: OpOverload, args: Args) -> object:
    """Autocast casts the operands of the products inside a composite, so those must be seen one by one."""
    if ctx.autocast is None or not traits(op).is_composite or traits(op).follows_input or traits(op).is_view:
        return NotImplemented
    operands = [arg for arg in torch_private.tree_flatten(args)[0] if type(arg) is Slot]
    floats = [operand for operand in operands if operand.value.dtype.is_floating_point]
    if len(floats) < 2 or torch_private.is_autocast_aware(op, ctx.autocast):
        return NotImplemented
    if ctx.autocast == "cuda" and op.overloadpacket in _CUDNN_LAYERS and torch.backends.cudnn.enabled:
        return _in_float16(ctx, op, args, floats)
    return _by_kernel(ctx, op, args)


def _in_float16(ctx: Context, op: OpOverload, args: Args, floats: list[Slot]) -> object:
    """cuDNN's recurrent layers are autocast whole, and their kernel reads the weights' memory."""
    if not any(operand.value.dtype in _AUTOCAST_TO_FLOAT16 for operand in floats):
        return NotImplemented

    def halved(arg: object) -> object:
        if isinstance(arg, list | tuple):
            return list(map(halved, arg))
        return arg.half() if isinstance(arg, torch.Tensor) and arg.dtype in _AUTOCAST_TO_FLOAT16 else arg

    given = to_model(ctx, args)
    return _explored(ctx, op, lambda: ctx.interception.resume(lambda: op(*map(halved, given))))


def _by_kernel(ctx: Context, op: OpOverload, args: Args) -> object:
    kernel = find_kernel(op)
    if kernel is None:
        return NotImplemented
    if kernel.is_native:
        return _by_composite(ctx, op, args, kernel)
    try:
        return _decompose(ctx, op, args, functools.partial(invoke, kernel.function, op))
    except UnsupportedError as error:
        if kernel.is_custom:
            ctx.failures.forget(error)
            return NotImplemented
        raise


def _by_composite(ctx: Context, op: OpOverload, args: Args, kernel: Kernel) -> object:
    def run() -> object:
        traced = functools.partial(invoke, kernel.function, op, to_model(ctx, args))
        if ctx.autocast is None:
            return ctx.interception.resume(traced, native=True)
        # The inner operators are autocast one by one, as they are in eager mode.
        autocast = functools.partial(torch.autocast, ctx.autocast, torch.get_autocast_dtype(ctx.autocast))
        return ctx.interception.resume(lambda: autocast()(traced)(), native=True)

    try:
        return _explored(ctx, op, run)
    except RuntimeError as error:
        is_from_kernel = frames.traceback_of(error)[0].tb_frame.f_code is kernel.function.__code__
        if not is_from_kernel or not ctx.recorder.on_example:
            raise
        Call(ctx, op, args).raise_if_rejected()
        raise UnsupportedError(
            f"{op} at {ctx.origin} cannot be traced, as its kernel reads a tensor's memory or needs what a "
            "traced tensor lacks. Write that step with other operators, or register a decomposition."
        ) from error


_STEPS: tuple[Step, ...] = (
    _by_handler,
    seeded_draws.as_constant,
    _under_autocast,
    _by_decomposition,
    _by_symbolic_function,
    _by_kernel,
)
_COMPLEX_STEPS: tuple[Step, ...] = (
    _by_handler,
    seeded_draws.as_constant,
    _by_complex_decomposition,
    _by_decomposition,
    _by_kernel,
)


def _explored(ctx: Context, op: OpOverload, run: Callable[[], object]) -> object:
    """`run` gives tensors, as a model's code would, and this gives their slots."""
    result = explore_operator(ctx, (op, ctx.line), run)
    return from_model(ctx, tuple(result) if isinstance(result, tuple) else result)


def _decompose(ctx: Context, op: OpOverload, args: Args, function: Callable[[Sequence[object]], object]) -> object:
    """Traces `function` in the op's place. PyTorch's own kernel still gives the dtypes, strides, aliases and errors."""
    call = None if traits(op).is_view or traits(op).is_mutable else Call(ctx, op, args)
    if call and call.is_constant and call.is_small() and not any(map(call.aliases_input, call.reals())):
        return call.as_constants()

    def run() -> object:
        given = to_model(ctx, args)
        return ctx.interception.resume(lambda: function(given))

    try:
        result = _explored(ctx, op, run)
    except Exception as error:
        if call and not isinstance(error, ExportError) and not ctx.catching.is_probing:
            ctx.failures.forget(error)
            call.raise_if_rejected(is_decided=is_deliberate(error))  # PyTorch's message is the better one
        raise
    return call.from_decomposition(result) if result is not NotImplemented and call and call.reals() else result


def _record(ctx: Context, op: OpOverload, args: Args, links: bool = True) -> Any:
    """Runs the op for real, and makes it a node or, if it depends on no input, a constant."""
    needs_parts = _needs_real_parts(ctx, op, args)
    if needs_parts and (result := _by_complex_decomposition(ctx, op, args, links)) is not NotImplemented:
        return result
    call, about = Call(ctx, op, args), traits(op)
    if (
        call.is_constant
        and op not in UNFOLDED
        and (call.is_small() or registry.find_symbolic(op) is None or needs_parts)
    ):
        result = call.as_constants()
    elif not call.reals():
        raise UnsupportedError(f"{op} at {ctx.origin} gives no tensor, and cannot be exported.")
    elif (result := call.as_node()) is None:
        return _explored(ctx, op, lambda: _with_known_ranks(ctx, call, args))
    if links and (about.is_view or about.is_composite) and type(result) is Slot:
        for position, (arg, real) in enumerate(zip(args, call.real_args)):
            if type(arg) is Slot and torch_private.shares_storage(real, result.content.real):
                views.link(ctx, op, args, position, result)
                break
    return result


def _with_known_ranks(ctx: Context, call: Call, args: Args) -> object:
    for slot in call.inputs:
        values.sizes(ctx, slot)
    return to_model(ctx, _record(ctx, call.op, args))


def _to_copy(ctx: Context, x: Slot, dtype: object, layout: object, device: object, *rest: Any) -> Slot:
    real = x.content.real
    is_unchanged = dtype in (None, real.dtype) and device in (None, real.device) and layout in (None, real.layout)
    return views.clone(ctx, x, rest[-1]) if is_unchanged else NotImplemented


def _to_dtype(ctx: Context, x: Slot, dtype: torch.dtype, non_blocking: bool, copy: bool, memory_format: object) -> Slot:
    if copy or memory_format is not None:
        return NotImplemented
    return x if dtype == x.value.dtype else ctx.ops.call(aten._to_copy.default, x, dtype)


def _assert(ctx: Context, x: Slot, message: str = "Expected Tensor with single nonzero value, but got zero") -> None:
    """As any `raise` that leaves the model, it is a precondition."""
    if ctx.catching.is_caught(RuntimeError) and not ctx.conditions.decide(algebra.to_bool(values.item(ctx, x))):
        raise RuntimeError(message)


def _as_plain_list(cut: Callable[..., Sequence[torch.Tensor]]) -> Callable[..., object]:
    def handler(ctx: Context, x: Slot, *args: object) -> object:
        parts = cut(ctx, to_tensor(ctx, x), *(numbers.wrap(arg) for arg in args))
        return from_model(ctx, ctx.interception.resume(lambda: list(parts)))

    return handler


_HANDLERS: dict[OpOverload, Callable[..., object]] = {
    aten.reshape.default: views.reshape,
    aten.view.default: functools.partial(views.reshape, always_view=True),
    aten._unsafe_view.default: views.reshape,
    aten._reshape_alias.default: lambda ctx, x, sizes, _: views.reshape(ctx, x, sizes, always_view=True),
    aten.flatten.using_ints: views.flatten,
    aten.contiguous.default: views.contiguous_or_itself,
    aten.clone.default: views.clone,
    aten.lift_fresh_copy.default: views.clone,
    aten.alias.default: views.alias,
    aten.detach.default: views.alias,
    aten.as_strided.default: views.as_strided,
    aten._to_copy.default: _to_copy,
    aten.to.dtype: _to_dtype,
    aten._assert_async.default: _assert,
    aten._assert_async.msg: _assert,
    aten.unbind.int: _as_plain_list(splitting.unbind),
    aten.split.Tensor: _as_plain_list(splitting.split),
    aten.unsafe_split.Tensor: _as_plain_list(splitting.split),
    aten.chunk.default: _as_plain_list(splitting.chunk),
    aten.unsafe_chunk.default: _as_plain_list(splitting.chunk),
}
