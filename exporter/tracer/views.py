"""Views: how each is undone for a write, and the layouts that decide when a reshape is one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from exporter.errors import UnsupportedError
from exporter.tracer import metadata
from exporter.tracer.memory import DENSE, Content, Link, Slot, entangle
from shape_inference import Truth, algebra, layouts, strides
from shape_inference.strides import Layout

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

aten = torch.ops.aten


def real_layout(real: torch.Tensor) -> Layout:
    """The layout of one of the model's own tensors, whose sizes are constants."""
    return (
        DENSE
        if real.is_contiguous() and not real.storage_offset()
        else Layout(real.stride(), int(real.storage_offset()))
    )


def real_order(real: torch.Tensor) -> tuple[int, ...]:
    return tuple(sorted(range(real.dim()), key=lambda axis: -real.stride()[axis]))


def fresh_layout(value: Any, real: torch.Tensor, inputs: Sequence[Slot], follows_input: bool) -> Layout | None:
    """The layout of a new tensor: the first likely order of axes that the real strides do not contradict."""
    if real.is_contiguous() and all(slot.layout is DENSE for slot in inputs):
        return DENSE
    peers = [slot for slot in inputs if slot.held.value.shape is not None and slot.held.value.rank == real.dim()]
    if value.shape is None or (follows_input and any(slot.layout is None for slot in peers)):
        return None
    natural = tuple(range(real.dim()))
    orders = [natural if s.layout in (DENSE, None) else layouts.axis_order(s.layout.strides) for s in peers]
    if not follows_input:
        orders = [order for order in orders[:1] if real.dim() > 3 and order == strides.channels_last_order(real.dim())]
    order = next((o for o in (*orders, natural) if real.permute(o).is_contiguous()), None) or real_order(real)
    return DENSE if order == natural else layouts.dense(value.shape, order)


def join_storage(tracer: Tracer, slot: Slot, others: list[Slot]) -> None:
    """Tensors of the model that overlap are separate constants, which is right only until one is written."""

    def refuse() -> Any:
        raise UnsupportedError(
            f"{tracer.recorder.origin()} reads one of the model's tensors after a write to another that shares its "
            "memory. Give each its own memory with .clone(), or take the view inside forward."
        )

    if others:
        entangle(slot, others, refuse)
        if any(other in tracer.memory.journals[0].undo or other.held.value.constant is None for other in others):
            slot.held = slot.held._replace(stale=refuse)
    others.append(slot)


def link(tracer: Tracer, op: Any, args: tuple[Any, ...], position: int, result: Slot) -> None:
    """Make `result` a view of the argument at `position`."""
    base, rest = args[position], args[1:]
    name = op.overloadpacket.__name__

    def view(new_base: Slot) -> Slot:
        return tracer.call(op, *args[:position], new_base, *args[position + 1 :])

    scatter = _SCATTERS.get(name)
    undo = functools.partial(scatter, tracer, *rest) if scatter else functools.partial(_scatter_anywhere, tracer, view)
    own, shape = tracer.memory.layout(base), result.held.value.shape
    known = own is not None and shape is not None
    layout = layouts.viewed(name, base.held.value.shape, own, rest) if known else None
    if base.layout is DENSE and name in _RESHAPES:
        layout = DENSE
    _attach(result, Link(base, view, undo), layout)


def _attach(slot: Slot, to: Link, layout: Layout | None) -> Slot:
    shape = slot.held.value.shape
    slot.layout = DENSE if layout is not None and shape is not None and layout == layouts.dense(shape) else layout
    if to.condition is not False:
        slot.link, slot.held = to, slot.held._replace(seen=to.base.held.value)
    return slot


def _scatter_anywhere(tracer: Tracer, view: Callable[[Slot], Slot], base: Slot, new: Slot) -> Slot:
    """Any view, applied to a tensor of positions, says where each of its elements lives."""
    shape, device = tracer.sizes(base), base.held.real.device
    count = tracer.call(aten.arange.start_step, 0, algebra.prod(shape), 1, torch.int64, None, device)
    return tracer.call(aten.put.default, base, view(tracer.call(aten.reshape.default, count, shape)), new)


def _scatter_reshaped(tracer: Tracer, *args: Any) -> Slot:
    base, new = args[-2:]
    return (
        new if base.held.value.shape == new.held.value.shape is not None else reshape(tracer, new, tracer.sizes(base))
    )


def _scatter_permuted(tracer: Tracer, dims: Sequence[int], base: Slot, new: Slot) -> Slot:
    return tracer.call(aten.permute.default, new, tuple(sorted(range(len(dims)), key=lambda i: dims[i] % len(dims))))


def _scatter_narrowed(tracer: Tracer, dim: int, start: Any, length: Any, base: Slot, new: Slot) -> Slot:
    first = algebra.where(algebra.lt(start, 0), start + tracer.sizes(base)[dim], start)
    return tracer.call(aten.slice_scatter.default, base, new, dim, first, first + length, 1)


_RESHAPES = ("squeeze", "unsqueeze", "flatten")
_SCATTERS: dict[str, Callable[..., Slot]] = {
    **dict.fromkeys(_RESHAPES, _scatter_reshaped),
    "permute": _scatter_permuted,
    "narrow": _scatter_narrowed,
    "transpose": lambda tracer, a, b, base, new: tracer.call(aten.transpose.int, new, a, b),
    "select": lambda tracer, dim, i, base, new: tracer.call(aten.select_scatter.default, base, new, dim, i),
    "slice": lambda tracer, *args: tracer.call(aten.slice_scatter.default, *args[-2:], *args[:-2]),
    "real": lambda tracer, base, new: tracer.call(aten.complex.default, new, tracer.call(aten.imag.default, base)),
    "imag": lambda tracer, base, new: tracer.call(aten.complex.default, tracer.call(aten.real.default, base), new),
    "_conj": lambda tracer, base, new: tracer.call(aten._conj.default, new),
    "view": lambda tracer, dtype, base, new: tracer.call(
        aten.view.dtype, contiguous(tracer, new), base.held.value.dtype
    ),
    "view_as_real": lambda tracer, base, new: tracer.call(aten.view_as_complex.default, contiguous(tracer, new)),
    "view_as_complex": lambda tracer, base, new: tracer.call(aten.view_as_real.default, new),
}


def alias(tracer: Tracer, x: Slot, condition: Truth | None = True) -> Slot:
    result = tracer.memory.copy_of(x)
    return _attach(result, Link(x, lambda base: base, lambda base, new: new, condition), x.layout)


def _reshaped_layout(tracer: Tracer, x: Slot, target: Any) -> tuple[Truth | None, Layout | None]:
    if x.layout is DENSE:
        return True, DENSE
    own = tracer.memory.layout(x)
    return (own and target is not None and layouts.reshaped(x.held.value.shape, own, target)) or (None, None)


def reshape(tracer: Tracer, x: Slot, sizes: Sequence[Any], always_view: bool = False) -> Slot:
    if tracer.memory.read(x).value.shape == tuple(sizes):
        return alias(tracer, x)
    result = tracer.record(aten.reshape.default, x, tuple(sizes))
    condition, layout = _reshaped_layout(tracer, x, result.held.value.shape)
    if always_view and condition is not None and not tracer.conditions.expects(condition, RuntimeError):
        raise RuntimeError(
            "view size is not compatible with input tensor's size and stride. Use .reshape(...) instead."
        )
    to = Link(x, lambda base: reshape(tracer, base, sizes), functools.partial(_scatter_reshaped, tracer))
    return _attach(result, to if always_view else to._replace(condition=condition), layout)


def flatten(tracer: Tracer, x: Slot, start: int, end: int) -> Any:
    value, real, *_ = tracer.memory.read(x)
    if value.shape is None and (start < 0 or end != -1):
        tracer.sizes(x)
        value, real, *_ = tracer.memory.read(x)
    if value.shape is None:
        leading = [tracer.recorder.read_symbol(value, real, axis) for axis in range(start)]
        if not leading:
            return reshape(tracer, x, (-1,))
        return NotImplemented if x.layout is DENSE else flatten(tracer, contiguous(tracer, x), start, end)
    if not value.shape:
        return reshape(tracer, x, (1,))
    torch.empty(real.shape, device="meta").flatten(start, end)  # raises for bad axes
    stop = end % len(value.shape) + 1
    return reshape(tracer, x, (*value.shape[:start], algebra.prod(value.shape[start:stop]), *value.shape[stop:]))


def contiguous(tracer: Tracer, x: Slot, memory_format: torch.memory_format = torch.contiguous_format) -> Slot:
    value, real, *_ = tracer.memory.read(x)
    own, plain = tracer.memory.layout(x), memory_format == torch.contiguous_format
    condition = True if plain and x.layout is DENSE else own and metadata.contiguity(value.shape, own, memory_format)
    if condition is True:
        return alias(tracer, x)
    result = alias(tracer, x, condition)
    result.held = result.held._replace(real=real.contiguous(memory_format=memory_format))
    channels_last = value.shape and not plain and layouts.dense(value.shape, strides.channels_last_order(real.dim()))
    result.layout = DENSE if plain else channels_last or None
    return result


def clone(tracer: Tracer, x: Slot, memory_format: torch.memory_format | None = None) -> Slot:
    value, real, *_ = tracer.memory.read(x)
    preserves = memory_format in (None, torch.preserve_format)
    if not (real.is_contiguous() and (preserves or memory_format == torch.contiguous_format)):
        real = real.clone(memory_format=memory_format)
    return Slot(Content(value, real), fresh_layout(value, real, [x] * preserves, follows_input=True))


def as_strided(tracer: Tracer, x: Slot, sizes: Sequence[Any], steps: Sequence[Any], offset: Any) -> Slot:
    """Reads the storage in its own order, wherever in it `x` lies."""
    offset = metadata.layout(tracer, tracer.tensor(x)).offset if offset is None else offset
    owner = x
    while owner.link is not None and owner.link.condition is not None and tracer.decide(owner.link.condition):
        owner = owner.link.base
    shape, own = tracer.sizes(owner), metadata.layout(tracer, tracer.tensor(owner))
    order = layouts.axis_order(own.strides)
    if owner.link is not None and owner.link.condition is None:
        raise UnsupportedError(f"{tracer.recorder.origin()} calls as_strided on a tensor whose strides are not known.")
    tracer.conditions.check(strides.is_contiguous(shape, own.strides, order), "as_strided needs a storage without gaps")
    storage = reshape(
        tracer, tracer.call(aten.permute.default, owner, order), (algebra.prod(shape),), always_view=False
    )
    storage.link = storage.link and storage.link._replace(condition=True)
    device = owner.held.real.device
    positions = tracer.call(aten.scalar_tensor.default, offset - own.offset, torch.int64, None, device)
    for size, step in zip(sizes, steps, strict=True):
        along = tracer.call(aten.mul.Tensor, tracer.call(aten.arange.start_step, 0, size, 1, None, None, device), step)
        positions = tracer.call(aten.add.Tensor, tracer.call(aten.unsqueeze.default, positions, -1), along)

    def view(base: Slot) -> Slot:
        return tracer.call(aten.take.default, base, positions)

    to = Link(storage, view, lambda base, new: tracer.call(aten.put.default, base, positions, new))
    return _attach(view(storage), to, Layout(tuple(steps), offset))
