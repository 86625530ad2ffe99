"""In-place and `out=` operators, as their functional twins followed by a write."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from exporter.errors import UnsupportedError
from exporter.ir.operators import in_schema_order, invoke, signature
from exporter.tracer.memory import Slot
from exporter.tracer.tensor import method
from shape_inference import torch_private
from symbolic import registry

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

aten = torch.ops.aten


class Twin(NamedTuple):
    op: Any
    written: tuple[int, ...]
    inputs: int
    """How many of the leading arguments the twin takes."""


@functools.cache
def _twin(op: Any) -> Twin:
    arguments = torch_private.schema(op).arguments
    written = tuple(i for i, argument in enumerate(arguments) if argument.alias_info and argument.alias_info.is_write)
    inputs = sum(not (i in written and argument.kwarg_only) for i, argument in enumerate(arguments))
    name = op.overloadpacket.__name__
    plain = f"__{name[3:]}" if name.startswith("__i") else name if name.endswith("__") else name.removesuffix("_")
    packets = [getattr(getattr(torch.ops, op.namespace), each, None) for each in (plain, f"{plain}_functional")]
    overloads = [getattr(packet, each) for packet in packets if packet is not None for each in packet.overloads()]
    wanted = [kind.replace("SymInt", "int") for kind in signature(op).types[:inputs]]
    for twin in sorted(overloads, key=lambda twin: len(signature(twin).types)):
        own, schema = [kind.replace("SymInt", "int") for kind in signature(twin).types], torch_private.schema(twin)
        optional = all(argument.kwarg_only for argument in schema.arguments[inputs:])
        if own[:inputs] == wanted and optional and not schema.is_mutable and len(schema.returns) >= len(written):
            return Twin(twin, written, inputs)
    return Twin(None, written, inputs)


def mutate(tracer: Tracer, op: Any, given: tuple[Any, ...], args: tuple[Any, ...]) -> Any:
    """`given` are PyTorch's arguments and `args` the same as slots; the written tensors are returned as given."""
    if op is aten.set_.source_Tensor:
        set_data(tracer, *given)
        return given[0]
    twin = _twin(op)
    if twin.op is None:
        return _trace_kernel(tracer, op, given)
    inputs = in_schema_order(twin.op, args[: twin.inputs])
    if "dtype" in signature(twin.op).names[twin.inputs :]:
        at = signature(twin.op).names.index("dtype")
        inputs = (*inputs[:at], given[twin.written[0]].dtype, *inputs[at + 1 :])
    results = tracer.call(twin.op, *inputs)
    results = (results,) if len(torch_private.schema(twin.op).returns) == 1 else results
    for position, result in zip(twin.written, results[-len(twin.written) :]):
        several = isinstance(result, tuple)
        for target, source in zip(given[position], result) if several else [(given[position], result)]:
            _store(tracer, op, target, source, is_out=position >= twin.inputs)
    returned = [given[position] for position in twin.written] if len(results) == len(twin.written) else None
    count = len(torch_private.schema(op).returns)
    returned = (returned or tracer.outward(results))[:count]
    return tuple(returned) if count > 1 else returned[0] if count else None


def _store(tracer: Tracer, op: Any, target: torch.Tensor, source: Slot, is_out: bool) -> None:
    slot = tracer.slot(target)
    if torch.Tag.inplace_view in op.tags:
        return tracer.memory.put(tracer.traced(target), source)
    old, new = tracer.memory.read(slot).real, tracer.memory.read(source).real
    if new.dtype != old.dtype:
        if not torch.can_cast(new.dtype, old.dtype):
            raise RuntimeError(f"result type {new.dtype} can't be cast to the desired output type {old.dtype}")
        source = tracer.call(aten._to_copy.default, source, old.dtype)
    if new.shape == old.shape:
        return tracer.memory.write(slot, source)
    if not is_out:
        raise RuntimeError(f"output with shape {list(old.shape)} doesn't match the broadcast shape {list(new.shape)}")
    return tracer.memory.put(tracer.traced(target), source)


def _trace_kernel(tracer: Tracer, op: Any, given: tuple[Any, ...]) -> Any:
    if rule := registry.find_decomposition(op):
        return tracer.resume(lambda: rule.function(*given[: rule.arity]))
    native = torch_private.is_composite(op)
    kernel = torch_private.composite_kernel(op) if native else torch_private.torch_decomposition(op)
    if kernel is None and op.namespace != "aten":
        kernel = torch_private.python_kernel(op, "cpu")
    if kernel is None:
        raise UnsupportedError(
            f"{op} at {tracer.recorder.origin()} writes in place, and has no functional form to export."
        )
    return tracer.resume(lambda: invoke(kernel, op, given), native)


@method("set_data")
def set_data(tracer: Tracer, target: torch.Tensor, source: torch.Tensor) -> None:
    """`target.data = source`."""
    tracer.memory.put(tracer.traced(target), tracer.slot(source))


@functools.cache
def _statistics(op: Any) -> tuple[int, ...]:
    return tuple(i for i, name in enumerate(signature(op).names) if name.startswith("running_"))


def shielded(op: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Batch and instance norm update their running statistics without declaring it, so they get copies."""
    positions = _statistics(op)
    if not positions:
        return args
    return tuple(arg.clone() if i in positions and arg is not None else arg for i, arg in enumerate(args))
