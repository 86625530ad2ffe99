"""`x[...]` and `x[...] = y`, done here so that sizes stay symbolic and errors name the axis that the user meant."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias, TypeGuard

import numpy
import torch

from exporter.tracer.aliasing import views
from exporter.tracer.core import values
from exporter.tracer.core.context import Context
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.core.slots import Slot, add_may_alias, layout_of
from exporter.tracer.dispatch import caught_errors
from exporter.tracer.dispatch.torch_functions import from_data
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import read, to_slot, to_tensor
from exporter.tracer.proxies.holder import held
from exporter.tracer.proxies.sequences import SymbolicList
from exporter.tracer.proxies.tensor import method
from shape_inference import Expr, Size, algebra, kind_of
from shape_inference.subscripts import Advanced, IndexOutOfRange, axes_used, in_range, locate

aten = torch.ops.aten

Part: TypeAlias = "Size | slice | Advanced[Slot] | EllipsisType | None"
"""One of the subscripts between the commas."""

_MASKS = (torch.bool, torch.uint8)
_LONGEST_LIST_AS_TUPLE = 32


def _parts(ctx: Context, index: Any, device: torch.device) -> list[Part]:
    # PyTorch reads a short list as a tuple if it holds anything but numbers.
    nested = torch.Tensor | list | tuple | slice | type(None) | type(Ellipsis)
    as_tuple = type(index) is list and len(index) < _LONGEST_LIST_AS_TUPLE and any(isinstance(i, nested) for i in index)
    given = list(map(held, index if as_tuple or isinstance(index, tuple) else (index,)))
    if len([part for part in given if isinstance(part, torch.Tensor | list)]) > 1:
        # A scalar among several indices counts as an integer, which decides where the others' axes go.
        for part in given:
            if isinstance(part, torch.Tensor):
                values.sizes(ctx, to_slot(ctx, part))
    return [_part(ctx, part, device) for part in given]


def _is_unranked_mask_of(index: object, ctx: Context, x: Slot) -> TypeGuard[torch.Tensor]:
    """`x[x > 0]` picks single elements whatever the rank is."""
    if not isinstance(index, torch.Tensor):
        return False
    mask = read(ctx, index).value
    return mask.dtype == torch.bool and mask.shape is None and mask.rank == ctx.memory.read(x).value.rank


@acts_for_model
def _bound(ctx: Context, bound: Any) -> Any:
    """An index, or the start, stop or step of a slice."""
    if isinstance(bound, torch.Tensor) and not bound.is_floating_point():
        return values.item(ctx, to_slot(ctx, bound))
    bound = numbers.expression(bound)
    if bound is None or (isinstance(bound, Expr) and bound.kind is int):
        return bound
    return operator.index(numbers.wrap(bound))


def _part(ctx: Context, part: Any, device: torch.device) -> Part:
    if part is None or part is Ellipsis or type(part) is int:
        return part
    if isinstance(part, slice):
        return slice(*(_bound(ctx, bound) for bound in (part.start, part.stop, part.step)))
    if isinstance(part, list | tuple | range | numpy.ndarray):
        empty = not isinstance(part, SymbolicList) and not len(part)
        slot = from_data(ctx, part, torch.int64 if empty else None, device)
    elif isinstance(part, torch.Tensor):
        slot = to_slot(ctx, part)
    elif kind_of(number := numbers.expression(part)) is bool:
        slot = to_slot(ctx, number)
    elif kind_of(number) is float:
        raise IndexError("only integers, slices, ellipsis, None and integer or boolean tensors are valid indices")
    else:
        return _bound(ctx, part)
    value = ctx.memory.read(slot).value
    if value.dtype in _MASKS:
        return Advanced(slot, len(values.sizes(ctx, slot)))
    if value.shape is None and _place_of_index(ctx) in ctx.plan.plain_lines:
        ctx.conditions.decide(algebra.eq(value.rank, 0))
        value = ctx.memory.read(slot).value
    if value.shape == () and not value.dtype.is_floating_point:
        return algebra.to_int(values.item(ctx, slot))
    if value.dtype != torch.int64 and not value.dtype.is_floating_point:
        slot = ctx.ops.call(aten._to_copy.default, slot, torch.int64)
    return Advanced(slot)


def _place_of_index(ctx: Context) -> Site:
    return ctx.line, "index"


def _note_possible_view(ctx: Context, result: Slot, source: Slot) -> None:
    """An index of unknown rank selects a view if it has no axes."""
    place = _place_of_index(ctx)

    def branch_on_it() -> NoReturn:
        ctx.plan.plain_lines.add(place)
        ctx.retracer.now("it matters whether an index has axes")

    if place not in ctx.plan.plain_lines:
        add_may_alias(result, [source], branch_on_it)


def _apply_basic(ctx: Context, x: Slot, parts: list[Part]) -> tuple[Slot, tuple[Slot | None, ...]]:
    """The view that the integers, slices and `None`s select, and the tensor indices that are left to apply to it."""
    after_ellipsis = parts[parts.index(Ellipsis) :] if Ellipsis in parts else []
    advanced = any(isinstance(part, Advanced) for part in after_ellipsis)
    shape = values.sizes(ctx, x) if advanced else ctx.memory.read(x).value.shape
    axis, from_end = 0, False
    indices: list[Slot | None] = []
    for part, written in zip(parts, locate(parts, shape)):
        if isinstance(part, EllipsisType):
            rest = sum(map(axes_used, after_ellipsis))
            skipped = 0 if shape is None else len(shape) - rest - written
            axis, from_end = (-rest, True) if shape is None else (axis + skipped, False)
            indices += [None] * skipped
        elif part is None or (isinstance(part, Advanced) and not part.axes):
            x = ctx.ops.call(aten.unsqueeze.default, x, axis - 1 if from_end else axis)
            indices.append(None if part is None else views.reshape(ctx, part.tensor, (1,)))
            if not from_end:
                axis += 1
        elif isinstance(part, Advanced):
            indices.append(part.tensor)
            axis += part.axes
        elif isinstance(part, slice):
            if part != slice(None):
                if isinstance(part.step, int) and part.step <= 0:
                    raise ValueError("step must be greater than zero")
                x = ctx.ops.call(
                    aten.slice.Tensor, x, axis, part.start, part.stop, 1 if part.step is None else part.step
                )
            indices.append(None)
            axis += 1
        else:
            size = None if shape is None else shape[written]
            if size is not None and not ctx.conditions.expects(in_range(part, size), IndexError):
                raise IndexOutOfRange(ctx.recorder.number(part), written, ctx.recorder.number(size))
            x = ctx.ops.call(aten.select.int, x, axis, part)
            if from_end:
                axis += 1
    while indices and indices[-1] is None:
        indices.pop()
    return x, tuple(indices)


@contextlib.contextmanager
def _naming_axes(ctx: Context, x: Slot, parts: list[Part]) -> Iterator[None]:
    """PyTorch counts axes after the integers before them are gone; find the index at fault in the tensor as written."""
    try:
        yield
    except (IndexError, RuntimeError):
        sizes = tuple(ctx.memory.read(x).real.shape)
        concrete = [ctx.recorder.number(part) if isinstance(part, Expr) else part for part in parts]
        for part, axis in zip(parts, locate(concrete, sizes)):
            if isinstance(part, Advanced) and (real := ctx.memory.read(part.tensor).real).dtype == torch.int64:
                outside = real[(real >= sizes[axis]) | (real < -sizes[axis])]
                if outside.numel():
                    raise IndexOutOfRange(int(outside[0]), axis, sizes[axis]) from None
        raise


@method("__getitem__")
def get_item(ctx: Context, tensor: torch.Tensor, index: object) -> torch.Tensor:
    x = to_slot(ctx, tensor)
    if _is_unranked_mask_of(index, ctx, x):
        return to_tensor(ctx, ctx.ops.call(aten.masked_select.default, x, to_slot(ctx, index)))
    parts = _parts(ctx, index, x.content.real.device)
    with _naming_axes(ctx, x, parts):
        view, indices = _apply_basic(ctx, x, parts)
        if indices:
            caught_errors.explore(ctx, aten.index.Tensor, (view, indices))
            result = ctx.ops.call(aten.index.Tensor, view, indices)
            if any(each is not None and each.value.shape is None for each in indices):
                _note_possible_view(ctx, result, view)
            return to_tensor(ctx, result)
    return to_tensor(ctx, views.alias(ctx, x) if view is x else view)


@method("__setitem__")
def set_item(ctx: Context, tensor: torch.Tensor, index: Any, new: torch.Tensor | float) -> None:
    x = to_slot(ctx, tensor)
    dtype, device = x.value.dtype, x.content.real.device
    source = to_slot(ctx, new) if isinstance(new, torch.Tensor) else from_data(ctx, new, dtype, device)
    if _is_unranked_mask_of(index, ctx, x):
        mask = to_slot(ctx, index)
        values = ctx.ops.call(aten.expand_as.default, source, ctx.ops.call(aten.masked_select.default, x, mask))
        return ctx.memory.write(x, ctx.ops.call(aten.masked_scatter.default, x, mask, values))
    parts = _parts(ctx, index, device)
    with _naming_axes(ctx, x, parts):
        view, indices = _apply_basic(ctx, x, parts)
        if indices:
            caught_errors.explore(ctx, aten.index.Tensor, (view, indices))
            if ctx.memory.read(source).real.shape[:1] == (1,):
                source = _without_leading_ones(ctx, source, ctx.ops.call(aten.index.Tensor, view, indices))
            if ctx.catching.has_handler([RuntimeError]):
                caught_errors.explore(ctx, aten.copy.default, (ctx.ops.call(aten.index.Tensor, view, indices), source))
            result = ctx.ops.call(aten.index_put.default, view, indices, source)
        elif _is_same_view(ctx, view, source):
            return None  # the second half of `x[i] += y`, whose first has already written through the view
        else:
            source = _without_leading_ones(ctx, source, view)
            caught_errors.explore(ctx, aten.copy.default, (view, source))
            result = ctx.ops.call(aten.copy.default, view, source)
    return ctx.memory.write(view, result)


def _is_same_view(ctx: Context, a: Slot, b: Slot) -> bool:
    layout = layout_of(a)
    same_place = layout is not None and layout == layout_of(b) and list(a.owners()) == list(b.owners())
    return same_place and a.value.shape == b.value.shape


def _without_leading_ones(ctx: Context, source: Slot, target: Slot) -> Slot:
    for _ in range(ctx.memory.read(source).real.dim() - ctx.memory.read(target).real.dim()):
        source = views.reshape(ctx, source, values.sizes(ctx, source)[1:])
    return source
