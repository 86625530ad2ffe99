"""In-place and `out=` operators, as their functional variants followed by a write."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Origin
from exporter.ir.operators import in_schema_order, signature
from exporter.python.mutation import declared_writes, undeclared_writes
from exporter.tracer.core import twins, values
from exporter.tracer.core.context import Context, current
from exporter.tracer.core.slots import Slot, add_may_alias
from exporter.tracer.proxies.convert import proxy_of, slot_of, to_model
from exporter.tracer.proxies.tensor import method
from shape_inference import algebra, torch_private
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten


class Functional(NamedTuple):
    """The operator that returns what a mutating one writes."""

    op: OpOverload
    inputs: int
    """How many of the leading arguments it takes."""


def _functional_name(name: str) -> str:
    if name.startswith("__i"):  # `__iand__`
        return f"__{name[3:]}"
    return name if name.endswith("__") else name.removesuffix("_")


def _argument_types(op: OpOverload) -> list[str]:
    return [kind.replace("SymInt", "int") for kind in signature(op).types]


@functools.cache
def functional_variant(op: OpOverload) -> Functional | None:
    written, arguments = declared_writes(op), torch_private.schema(op).arguments
    inputs = len(arguments) - sum(1 for position in written if arguments[position].kwarg_only)
    name, namespace = _functional_name(op.overloadpacket.__name__), getattr(torch.ops, op.namespace)
    packets = [getattr(namespace, each, None) for each in (name, f"{name}_functional")]
    overloads = [getattr(packet, each) for packet in packets if packet is not None for each in packet.overloads()]
    for candidate in sorted(overloads, key=lambda each: len(signature(each).types)):
        schema = torch_private.schema(candidate)
        takes_same = _argument_types(candidate)[:inputs] == _argument_types(op)[:inputs]
        rest_is_optional = all(argument.kwarg_only for argument in schema.arguments[inputs:])
        if takes_same and rest_is_optional and not schema.is_mutable and len(schema.returns) >= len(written):
            return Functional(candidate, inputs)
    return None


def mutate(ctx: Context, op: OpOverload, variant: Functional, given: Sequence[Any], args: tuple[object, ...]) -> object:
    """`given` are PyTorch's arguments and `args` the same as slots; the written tensors are returned as given."""
    written, names = declared_writes(op), signature(variant.op).names
    inputs = list(in_schema_order(variant.op, args[: variant.inputs]))
    if "dtype" in names[variant.inputs :]:
        inputs[names.index("dtype")] = given[written[0]].dtype
    results = ctx.ops.call_many(variant.op, *inputs)
    for position, result in zip(written, results[-len(written) :]):
        pairs = zip(given[position], result) if isinstance(result, tuple) else [(given[position], result)]
        for target, source in pairs:
            _store(ctx, op, target, source, is_out=position >= variant.inputs)
    count = len(torch_private.schema(op).returns)
    if count == 0:
        return None
    returned = [given[position] for position in written] if len(results) == len(written) else to_model(ctx, results)
    return returned[0] if count == 1 else tuple(returned[:count])


def _store(ctx: Context, op: OpOverload, target: torch.Tensor, source: Slot, is_out: bool) -> None:
    memory, slot = ctx.memory, slot_of(ctx, target)
    if torch.Tag.inplace_view in op.tags:
        if source.link is None:
            add_may_alias(source, [slot], functools.partial(_refuse_shared_memory, op, ctx.origin))
        return _rebind(ctx, target, source)
    if not is_out:
        _expect_same_shape(ctx, slot, source)
    old, new = memory.read(slot).real, memory.read(source).real
    if new.dtype != old.dtype:
        if not torch.can_cast(new.dtype, old.dtype):
            raise RuntimeError(f"result type {new.dtype} can't be cast to the desired output type {old.dtype}")
        source = ctx.ops.call(aten._to_copy.default, source, old.dtype)
    if new.shape == old.shape:
        return memory.write(slot, source)
    if not is_out:
        raise RuntimeError(f"output with shape {list(old.shape)} doesn't match the broadcast shape {list(new.shape)}")
    return _rebind(ctx, target, source)


def _refuse_shared_memory(op: OpOverload, origin: Origin) -> NoReturn:
    raise UnsupportedError(
        f"After {op} at {origin}, a tensor may still share memory with another, and one of them is read after a write "
        "to the other. Call .clone() before it."
    )


def _rebind(ctx: Context, target: torch.Tensor, source: Slot) -> None:
    proxy = proxy_of(ctx, target)
    if proxy.slot is not source:  # as it is for each weight of `module.to(dtype)`, if that has the dtype
        twins.require_own_object(proxy.slot)
        ctx.memory.rebind(proxy, source)


def _expect_same_shape(ctx: Context, target: Slot, source: Slot) -> None:
    """An operand may broadcast the result beyond the target, which is a branch if the model catches the error."""
    old, new = (ctx.memory.read(slot).value for slot in (target, source))
    if (old.shape, old.rank) != (new.shape, new.rank) and ctx.catching.is_caught(RuntimeError):
        a, b = values.sizes(ctx, target), values.sizes(ctx, source)
        if len(a) != len(b) or not ctx.conditions.decide(algebra.all_of(*map(algebra.eq, a, b))):
            raise RuntimeError(f"output with shape {list(a)} doesn't match the broadcast shape {list(b)}")


@method("set_data")
def set_data(ctx: Context, target: torch.Tensor, source: torch.Tensor) -> None:
    """`target.data = source`."""
    _rebind(ctx, target, slot_of(ctx, source))


def refuse_swap(*_: torch.Tensor) -> NoReturn:
    """`torch.utils.swap_tensors`, which exchanges what no mode sees."""
    ctx = current()
    ctx.failures.throw(
        UnsupportedError(f"{ctx.origin} calls swap_tensors, which cannot be traced. Swap the variables.")
    )


def shield_undeclared_writes(op: OpOverload, args: tuple[Any, ...]) -> tuple[object, ...]:
    """Real arguments, with copies of those that the operator writes without saying so."""
    positions = undeclared_writes(op)
    if not positions:
        return args
    return tuple(arg.clone() if i in positions and arg is not None else arg for i, arg in enumerate(args))
