"""Views: how each is undone for a write, and the layouts that decide when a reshape is one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Value
from exporter.tracer.core import twins, values
from exporter.tracer.core.context import Context
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.slots import DENSE, Content, Link, Slot, Twin, layout_of
from exporter.tracer.proxies import metadata
from shape_inference import Expr, Shape, Size, Truth, algebra, layouts, strides
from shape_inference.axes import wrap_axis, wrap_index
from shape_inference.strides import Layout
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten


def fresh_layout(value: Value, real: torch.Tensor, inputs: Sequence[Slot], follows_input: bool) -> Layout | None:
    """The layout of a new tensor: the first likely order of axes that the real strides do not contradict."""
    if real.is_contiguous() and all(slot.layout is DENSE for slot in inputs):
        return DENSE
    peers = [slot.layout for slot in inputs if slot.value.shape is not None and slot.value.rank == real.dim()]
    if value.shape is None or (follows_input and None in peers):
        return None
    if follows_input and any(map(_has_varying_order, inputs)):
        return _following_at_run_time(value.shape, inputs[0])
    natural = tuple(range(real.dim()))
    orders = [natural if peer is None or peer == DENSE else layouts.axis_order(peer.strides) for peer in peers]
    if not follows_input:
        orders = [order for order in orders[:1] if real.dim() > 3 and order == strides.channels_last_order(real.dim())]
    if real.stride() == layouts.dense(value.shape).strides:  # with fixed sizes, the real strides are the answer
        return DENSE
    likely = next((order for order in (*orders, natural) if real.permute(order).is_contiguous()), None)
    order = likely or layouts.real_order(real.stride())
    return DENSE if order == natural else layouts.dense(value.shape, order)


def _has_varying_order(slot: Slot) -> bool:
    shape, layout = slot.value.shape, slot.layout
    if layout is DENSE or layout is None or shape is None:
        return False
    return not layouts.has_fixed_order(shape, layout.strides)


def _following_at_run_time(shape: Shape, first: Slot) -> Layout | None:
    """The first operand decides, unless it is broadcast."""
    layout = layout_of(first)
    if layout is None or first.value.shape != shape:
        return None
    return DENSE if first.layout is DENSE else layouts.dense_like(shape, layout.strides)


def link(ctx: Context, op: OpOverload, args: tuple[Any, ...], position: int, result: Slot) -> None:
    """Makes `result` a view of the argument at `position`."""
    base, rest, packet = args[position], args[1:], op.overloadpacket

    def view(new_base: Slot) -> Slot:
        return ctx.ops.call(op, *args[:position], new_base, *args[position + 1 :])

    scatter = _SCATTERS.get(packet)
    undo = functools.partial(scatter, ctx, *rest) if scatter else functools.partial(_scatter_anywhere, ctx, view)
    base_layout, layout = layout_of(base), None
    if base.layout is DENSE and packet in _RESHAPES:
        layout = DENSE
    elif base_layout is not None and result.value.shape is not None:
        layout = layouts.viewed(packet.__name__, base.value.shape, base_layout, rest)
    _attach(result, Link(base, view, undo), layout)


def _attach(slot: Slot, to: Link, layout: Layout | None) -> Slot:
    shape = slot.value.shape
    slot.layout = DENSE if layout is not None and shape is not None and layout == layouts.dense(shape) else layout
    if to.condition is not False:
        slot.link, slot.content = to, slot.content._replace(base_value=to.base.value)
    return slot


def _scatter_anywhere(ctx: Context, view: Callable[[Slot], Slot], base: Slot, new: Slot) -> Slot:
    """Any view, applied to a tensor of positions, says where each of its elements lives."""
    call, shape = ctx.ops.call, values.sizes(ctx, base)
    count = call(aten.arange.start_step, 0, algebra.prod(shape), 1, torch.int64, None, base.content.real.device)
    return call(aten.put.default, base, view(call(aten.reshape.default, count, shape)), new)


def _scatter_reshaped(ctx: Context, *args: Slot) -> Slot:
    base, new = args[-2:]
    if base.value.shape is not None and base.value.shape == new.value.shape:
        return new
    return reshape(ctx, new, values.sizes(ctx, base))


def _scatter_permuted(ctx: Context, dims: Sequence[int], base: Slot, new: Slot) -> Slot:
    inverse = sorted(range(len(dims)), key=lambda axis: wrap_axis(dims[axis], len(dims)))
    return ctx.ops.call(aten.permute.default, new, tuple(inverse))


def _scatter_narrowed(ctx: Context, dim: int, start: Size, length: Size, base: Slot, new: Slot) -> Slot:
    first = wrap_index(start, values.sizes(ctx, base)[dim])
    return ctx.ops.call(aten.slice_scatter.default, base, new, dim, first, algebra.add(first, length), 1)


_RESHAPES = (aten.squeeze, aten.unsqueeze, aten.flatten)
_SCATTERS: dict[object, Callable[..., Slot]] = {
    **dict.fromkeys(_RESHAPES, _scatter_reshaped),
    aten.permute: _scatter_permuted,
    aten.narrow: _scatter_narrowed,
    aten.transpose: lambda ctx, a, b, base, new: ctx.ops.call(aten.transpose.int, new, a, b),
    aten.select: lambda ctx, dim, i, base, new: ctx.ops.call(aten.select_scatter.default, base, new, dim, i),
    aten.slice: lambda ctx, *args: ctx.ops.call(aten.slice_scatter.default, *args[-2:], *args[:-2]),
    aten.real: lambda ctx, base, new: ctx.ops.call(aten.complex.default, new, ctx.ops.call(aten.imag.default, base)),
    aten.imag: lambda ctx, base, new: ctx.ops.call(aten.complex.default, ctx.ops.call(aten.real.default, base), new),
    aten._conj: lambda ctx, base, new: ctx.ops.call(aten._conj.default, new),
    aten.view: lambda ctx, dtype, base, new: ctx.ops.call(aten.view.dtype, contiguous(ctx, new), base.value.dtype),
    aten.view_as_real: lambda ctx, base, new: ctx.ops.call(aten.view_as_complex.default, contiguous(ctx, new)),
    aten.view_as_complex: lambda ctx, base, new: ctx.ops.call(aten.view_as_real.default, new),
}
"""For each view: `scatter(ctx, *its other arguments, base, new view)` gives the new base."""


def alias(ctx: Context, x: Slot, condition: Truth | None = True) -> Slot:
    """Another tensor on the same memory, where the condition holds."""
    return _attach(ctx.memory.copy_of(x), Link(x, lambda base: base, lambda base, new: new, condition), x.layout)


def _reshaped_layout(x: Slot, target: Shape | None) -> tuple[Truth | None, Layout | None]:
    """When the reshape is a view, and its layout."""
    if x.layout is DENSE:
        return True, DENSE
    shape, layout = x.value.shape, layout_of(x)
    if shape is None or layout is None or target is None:
        return None, None
    return layouts.reshaped(shape, layout, target) or (None, None)


def reshape(ctx: Context, x: Slot, sizes: Sequence[Size], always_view: bool = False) -> Slot:
    if ctx.memory.read(x).value.shape == tuple(sizes):
        return alias(ctx, x)
    result = ctx.ops.record(aten.reshape.default, x, tuple(sizes))
    is_view, layout = _reshaped_layout(x, result.value.shape)
    if always_view and is_view is not None and not ctx.conditions.expects(is_view, RuntimeError):
        raise RuntimeError(
            "view size is not compatible with input tensor's size and stride. Use .reshape(...) instead."
        )
    to = Link(x, lambda base: reshape(ctx, base, sizes), functools.partial(_scatter_reshaped, ctx))
    return _attach(result, to if always_view else to._replace(condition=is_view), layout)


@acts_for_model
def flatten(ctx: Context, x: Slot, start: int, end: int) -> Slot:
    """NotImplemented where the operator itself is the best way to flatten a tensor of unknown rank."""
    value, real, *_ = ctx.memory.read(x)
    if value.shape is None and (start < 0 or end != -1):
        values.sizes(ctx, x)
        value, real, *_ = ctx.memory.read(x)
    if value.shape is None:
        if start == 0:
            return reshape(ctx, x, (-1,))
        for axis in range(start):
            ctx.recorder.read_symbol(value, real, axis)
        return NotImplemented if x.layout is DENSE else flatten(ctx, contiguous(ctx, x), start, end)
    if not value.shape:
        return reshape(ctx, x, (1,))
    torch.empty(real.shape, device="meta").flatten(start, end)  # raises for bad axes
    stop = wrap_axis(end, len(value.shape)) + 1
    return reshape(ctx, x, (*value.shape[:start], algebra.prod(value.shape[start:stop]), *value.shape[stop:]))


def contiguous_or_itself(ctx: Context, x: Slot, memory_format: torch.memory_format = torch.contiguous_format) -> Slot:
    """The model's own `x.contiguous()`, which is the very object `x` for the sizes at which that is contiguous."""
    result, place = contiguous(ctx, x, memory_format), metadata.place_of_contiguity(ctx)

    def branch_on_it() -> NoReturn:
        ctx.plan.plain_lines.add(place)
        ctx.retracer.now("it matters whether `contiguous` gives the tensor itself")

    if result.link and isinstance(result.link.condition, Expr) and place not in ctx.plan.plain_lines:
        twins.mark_twins([result, x], Twin(branch_on_it, is_view=True))
    return result


def contiguous(ctx: Context, x: Slot, memory_format: torch.memory_format = torch.contiguous_format) -> Slot:
    value, real, *_ = ctx.memory.read(x)
    layout, is_row_major = layout_of(x), memory_format == torch.contiguous_format
    is_alias: Truth | None = None
    if is_row_major and x.layout is DENSE:
        is_alias = True
    elif layout is not None and value.shape is not None:
        is_alias = metadata.contiguity(value.shape, layout, memory_format)
    result = alias(ctx, x, is_alias)
    if is_alias is True:
        return result
    result.content = result.content._replace(real=real.contiguous(memory_format=memory_format))
    if is_row_major:
        result.layout = DENSE
    else:
        result.layout = layouts.dense(value.shape, strides.channels_last_order(real.dim())) if value.shape else None
    return result


def clone(ctx: Context, x: Slot, memory_format: torch.memory_format | None = None) -> Slot:
    value, real, *_ = ctx.memory.read(x)
    preserves = memory_format in (None, torch.preserve_format)
    if not (real.is_contiguous() and (preserves or memory_format == torch.contiguous_format)):
        real = real.clone(memory_format=memory_format)
    return Slot(Content(value, real), fresh_layout(value, real, [x] if preserves else [], follows_input=True))


def as_strided(ctx: Context, x: Slot, sizes: Sequence[Size], steps: Sequence[Size], offset: Size | None) -> Slot:
    """Reads the storage in its own order, wherever in it `x` lies."""
    call = ctx.ops.call
    offset = metadata.known_layout(ctx, x).offset if offset is None else offset
    owner = x
    while owner.link is not None and owner.link.condition is not None and ctx.conditions.decide(owner.link.condition):
        owner = owner.link.base
    shape, layout = values.sizes(ctx, owner), metadata.known_layout(ctx, owner)
    order = layouts.axis_order(layout.strides)
    if owner.link is not None and owner.link.condition is None:
        raise UnsupportedError(f"{ctx.origin} calls as_strided on a tensor whose strides are not known.")
    ctx.conditions.check(strides.is_contiguous(shape, layout.strides, order), "as_strided needs a storage without gaps")
    storage = reshape(ctx, call(aten.permute.default, owner, order), (algebra.prod(shape),))
    if storage.link is not None:
        storage.link = storage.link._replace(condition=True)
    device = owner.content.real.device
    positions = call(aten.scalar_tensor.default, algebra.sub(offset, layout.offset), torch.int64, None, device)
    for size, step in zip(sizes, steps, strict=True):
        along = call(aten.mul.Tensor, call(aten.arange.start_step, 0, size, 1, None, None, device), step)
        positions = call(aten.add.Tensor, call(aten.unsqueeze.default, positions, -1), along)

    def view(base: Slot) -> Slot:
        return call(aten.take.default, base, positions)

    to = Link(storage, view, lambda base, new: call(aten.put.default, base, positions, new))
    return _attach(view(storage), to, Layout(tuple(steps), offset))
