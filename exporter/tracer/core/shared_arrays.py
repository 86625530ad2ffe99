"""Tensors that share memory with plain NumPy arrays. A traced write changes no memory, so the arrays would miss it."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterator
from typing import NoReturn

import numpy
import torch

from exporter.errors import UnsupportedError
from exporter.python import bytecode, frames
from exporter.python.snapshot import Snapshot
from exporter.tracer.core.context import Context, current
from exporter.tracer.core.slots import Content, Slot, add_alias_pair, real_layout

ARRAYS_OF_CONSTANTS = "the model puts traced values into an array"
"""Among the plain lines if every array that rewritten code makes has to be traced."""


def trace_arrays_of_constants() -> None:
    """Traces again, if that has not been tried, with the running function's new arrays traced."""
    ctx = current()
    is_new = ctx.session.lines.mark(ctx.recorder.root_frame, outwards=False, is_dry_run=ctx.retracer.is_dry_run)
    if not is_new and ARRAYS_OF_CONSTANTS in ctx.plan.plain_lines:
        return
    if not is_new:
        ctx.plan.plain_lines.add(ARRAYS_OF_CONSTANTS)
    ctx.retracer.now("NumPy needs a plain array here")


def has_foreign_memory(tensor: torch.Tensor) -> bool:
    """Whether an array or a buffer may have the same memory, which PyTorch then cannot resize."""
    return type(tensor) is torch.Tensor and tensor.is_cpu and not tensor.untyped_storage().resizable()


def fresh_constant(ctx: Context, tensor: torch.Tensor) -> Slot:
    """The slot of a tensor that the model has just made from data. It follows writes to the array that it is over."""
    real = tensor.clone() if has_foreign_memory(tensor) else tensor
    slot = Slot(Content(ctx.recorder.constant(real), real), real_layout(real))
    if real is not tensor:
        ctx.memory.numpy_backed[slot] = tensor
        watch(ctx, slot, tensor)
    return slot


def may_be_lent(ctx: Context) -> bool:
    """Whether the running line may get a plain array of a constant."""
    return ctx.plan.plain_lines.isdisjoint((ARRAYS_OF_CONSTANTS, _place(ctx)))


def lend(ctx: Context, slot: Slot, real: torch.Tensor) -> numpy.ndarray:
    """The array of a constant. It is read-only, since a write to it would go unseen."""
    owner = real.numpy(force=True)  # every view keeps this one alive
    ctx.lent_arrays.append((weakref.ref(owner), _place(ctx)))
    for each in slot.owners() if real.is_cpu else ():
        watch(ctx, each, real)
    array = owner.view()
    array.flags.writeable = False
    return array


def stop_lending(ctx: Context) -> None:
    """Traces again, if that has not been tried, with traced arrays in place of those that were lent."""
    if places := {place for _, place in ctx.lent_arrays} - ctx.plan.plain_lines:
        ctx.plan.plain_lines |= places
        ctx.retracer.now("the model may write to the array of a constant")


def watch(ctx: Context, slot: Slot, memory: torch.Tensor) -> None:
    """For a tensor whose memory may be an array's: it can be written only if the model is done with the array."""
    checked: set[Hashable] = set()

    def before_write() -> None:
        if (line := ctx.line) not in checked:
            _require_only_user(ctx, slot, memory)
            checked.add(line)

    ctx.memory.before_write.setdefault(slot, []).append(before_write)


def shares_memory(tensor: torch.Tensor, array: numpy.ndarray) -> bool:
    """Whether the array may overlap the storage of a tensor on the CPU."""
    return numpy.may_share_memory(array, _bytes_of(tensor))


def _bytes_of(tensor: torch.Tensor) -> numpy.ndarray:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()


def _place(ctx: Context) -> Hashable:
    return ctx.origin, "array of a constant"


def _require_only_user(ctx: Context, slot: Slot, memory: torch.Tensor) -> None:
    origin = ctx.origin

    def refuse() -> NoReturn:
        raise UnsupportedError(
            f"{origin} writes to a tensor that shares its memory with a NumPy array, which is still in use and would "
            "miss the write. Give each its own memory, with torch.tensor(array) or array.copy()."
        )

    for lent, place in ctx.lent_arrays:
        if place not in ctx.plan.plain_lines and (array := lent()) is not None and shares_memory(memory, array):
            ctx.plan.plain_lines.add(place)
            ctx.retracer.now("a tensor is written while NumPy has an array of it")
    in_use = Snapshot(*_live_variables(ctx), within=ctx.session.snapshot).arrays()
    if any(shares_memory(memory, array) for array in in_use):
        trace_arrays_of_constants()
        refuse()
    for other, twin in ctx.memory.numpy_backed.items():
        if other is not slot and shares_memory(memory, _bytes_of(twin)):
            add_alias_pair(slot, other, refuse)


def _live_variables(ctx: Context) -> Iterator[object]:
    for frame in frames.stack(ctx.recorder.root_frame):
        yield from (value for name, value in frame.f_locals.items() if bytecode.may_be_read(frame, name))
