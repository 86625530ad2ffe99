"""Questions about a slot, and slots for what is not a tensor: numbers, lists and placeholders."""

from __future__ import annotations

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Arg, Control, Real
from exporter.ir.uniform import only_element
from exporter.tracer.core.context import Context
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.recorder import ResultType, type_key
from exporter.tracer.core.slots import Content, Slot
from shape_inference import Expr, Number, Shape, algebra, kind_of
from symbolic.scalars import KIND_DTYPES

aten = torch.ops.aten


def sizes(ctx: Context, slot: Slot) -> Shape:
    """The shape, with the rank made a condition if need be."""
    value = ctx.memory.read(slot).value
    if value.shape is None:
        rank = ctx.conditions.pin(value.rank, "this needs a tensor's rank")
        if ctx.recorder.facts.bounds(value.rank) != (rank, rank):
            ctx.recorder.assume(algebra.eq(value.rank, rank), True)
        value = ctx.memory.read(slot).value
        if value.shape is None:
            raise UnsupportedError("no tensor of that rank could be made to trace it with")
    return value.shape


@acts_for_model
def item(ctx: Context, slot: Slot) -> Number:
    """The only element: a plain number if it depends on no input."""
    value, real, *_ = ctx.memory.read(slot)
    if value.shape != () and ctx.catching.has_handler([RuntimeError]):
        if not ctx.conditions.expects(algebra.eq(algebra.prod(sizes(ctx, slot)), 1), RuntimeError):
            raise RuntimeError("a Tensor with other than one element cannot be converted to Scalar")
        value, real, *_ = ctx.memory.read(slot)
    number = real.item()
    if ctx.recorder.is_constant(value):
        return number
    if value.dtype.is_complex:
        raise UnsupportedError(f"{ctx.origin} takes a complex number out of a tensor. Keep it a tensor.")
    if value.node and value.node.op is aten.scalar_tensor.default and value.dtype == torch.int64:
        given = value.node.args[0]
        assert isinstance(given, Expr | int | float)
        return algebra.to_int(given)
    if value.shape == () and (element := only_element(value)) is not None:
        return element.item()
    return ctx.recorder.read_symbol(value, real, "item")


def scalar(ctx: Context, number: Number) -> Slot:
    """A number as a tensor without axes, of the dtype that holds it exactly."""
    return ctx.ops.call(aten.scalar_tensor.default, number, KIND_DTYPES[kind_of(number)])


def placeholder(ctx: Context, like: Slot) -> Slot:
    """Something of the same type, for a path on which it is never read."""
    value, real, *_ = like.content
    if value.is_list:
        return list_op(ctx, Control.LIST, (), (value.dtype, value))
    shape = tuple(size if isinstance(size, int) else 0 for size in value.shape or ())
    return ctx.ops.call(aten.full.default, shape, 0, value.dtype, None, real.device)


def list_op(ctx: Context, op: Control, args: tuple[Slot | Arg, ...], result: ResultType, real: Real = ()) -> Slot:
    """A node that makes, extends, indexes or joins a list of tensors."""
    recorder = ctx.recorder
    values = tuple(ctx.memory.read(arg).value if isinstance(arg, Slot) else arg for arg in args)
    key = (op, values, result[0], type_key(result[1]))
    node = recorder.add(recorder.find(key, lambda: recorder.typed(op, values, [result])), [real])
    return Slot(Content(node.outputs[0], real))
