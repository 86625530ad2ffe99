"""`x[...]` and `x[...] = y`, done here so that sizes stay symbolic and errors name the axis that the user meant."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy
import torch

from exporter.tracer import functions, numbers, views
from exporter.tracer.memory import Slot
from exporter.tracer.sequences import Sequence
from exporter.tracer.tensor import method
from shape_inference import Expr, kind_of
from shape_inference.subscripts import Advanced, IndexOutOfRange, axes_used, in_range, locate

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

aten = torch.ops.aten
_MASKS = (torch.bool, torch.uint8)
_LONGEST_LIST_AS_TUPLE = 32


def _parts(tracer: Tracer, index: Any, device: torch.device) -> list[Any]:
    # PyTorch reads a short list as a tuple if it holds anything but numbers.
    nested = torch.Tensor | list | tuple | slice | type(None) | type(Ellipsis)
    as_tuple = type(index) is list and len(index) < _LONGEST_LIST_AS_TUPLE and any(isinstance(i, nested) for i in index)
    given = index if as_tuple or isinstance(index, tuple) else (index,)
    if sum(isinstance(part, torch.Tensor | list) for part in given) > 1:
        # A scalar among several indices counts as an integer, which decides where the others' axes go.
        for part in given:
            if isinstance(part, torch.Tensor):
                tracer.sizes(tracer.slot(part))
    return [_part(tracer, part, device) for part in given]


def _is_unranked_mask_of(tracer: Tracer, x: Slot, index: Any) -> bool:
    """`x[x > 0]` picks single elements whatever the rank is."""
    if not isinstance(index, torch.Tensor):
        return False
    mask = tracer.memory.read(tracer.slot(index)).value
    return mask.dtype == torch.bool and mask.shape is None and mask.rank == tracer.memory.read(x).value.rank


def _bound(tracer: Tracer, bound: Any) -> Any:
    if isinstance(bound, torch.Tensor) and not bound.is_floating_point():
        return tracer.item(tracer.slot(bound))
    bound = numbers.expression(bound)
    if bound is None or (isinstance(bound, Expr) and bound.kind is int):
        return bound
    return operator.index(numbers.wrap(bound))


def _part(tracer: Tracer, part: Any, device: torch.device) -> Any:
    if part is None or part is Ellipsis or type(part) is int:
        return part
    if isinstance(part, slice):
        return slice(*(_bound(tracer, bound) for bound in (part.start, part.stop, part.step)))
    if isinstance(part, list | tuple | range | numpy.ndarray):
        empty = not isinstance(part, Sequence) and not len(part)
        slot = functions.from_data(tracer, part, torch.int64 if empty else None, device)
    elif isinstance(part, torch.Tensor):
        slot = tracer.slot(part)
    elif kind_of(number := numbers.expression(part)) is bool:
        slot = tracer.slot(number)
    elif kind_of(number) is float:
        raise IndexError("only integers, slices, ellipsis, None and integer or boolean tensors are valid indices")
    else:
        return _bound(tracer, part)
    value = tracer.memory.read(slot).value
    if value.dtype in _MASKS:
        return Advanced(slot, len(tracer.sizes(slot)))
    if value.shape == () and not value.dtype.is_floating_point:
        return tracer.item(slot)
    return Advanced(
        slot
        if value.dtype == torch.int64 or value.dtype.is_floating_point
        else tracer.call(aten._to_copy.default, slot, torch.int64)
    )


def _apply_basic(tracer: Tracer, x: Slot, parts: list[Any]) -> tuple[Slot, tuple[Slot | None, ...]]:
    """The view that the integers, slices and `None`s select, and the tensor indices that are left to apply to it."""
    after_ellipsis = parts[parts.index(Ellipsis) :] if Ellipsis in parts else []
    advanced = any(isinstance(part, Advanced) for part in after_ellipsis)
    shape = tracer.sizes(x) if advanced else tracer.memory.read(x).value.shape
    axis, from_end = 0, False
    indices: list[Slot | None] = []
    for part, written in zip(parts, locate(parts, shape)):
        if part is Ellipsis:
            rest = sum(map(axes_used, after_ellipsis))
            skipped = 0 if shape is None else len(shape) - rest - written
            axis, from_end = (-rest, True) if shape is None else (axis + skipped, False)
            indices += [None] * skipped
        elif part is None or (isinstance(part, Advanced) and not part.axes):
            x = tracer.call(aten.unsqueeze.default, x, axis - from_end)
            indices.append(part and views.reshape(tracer, part.tensor, (1,)))
            axis += not from_end
        elif isinstance(part, Advanced):
            indices.append(part.tensor)
            axis += part.axes
        elif isinstance(part, slice):
            if part != slice(None):
                if isinstance(part.step, int) and part.step <= 0:
                    raise ValueError("step must be greater than zero")
                x = tracer.call(
                    aten.slice.Tensor, x, axis, part.start, part.stop, 1 if part.step is None else part.step
                )
            indices.append(None)
            axis += 1
        else:
            size = None if shape is None else shape[written]
            if size is not None and not tracer.conditions.expects(in_range(part, size), IndexError):
                raise IndexOutOfRange(tracer.recorder.number(part), written, tracer.recorder.number(size))
            x = tracer.call(aten.select.int, x, axis, part)
            axis += from_end
    while indices and indices[-1] is None:
        indices.pop()
    return x, tuple(indices)


@contextlib.contextmanager
def _naming_axes(tracer: Tracer, x: Slot, parts: list[Any]) -> Iterator[None]:
    """PyTorch counts axes after the integers before them are gone; find the index at fault in the tensor as written."""
    try:
        yield
    except (IndexError, RuntimeError):
        sizes = tuple(tracer.memory.read(x).real.shape)
        concrete = [tracer.recorder.number(part) for part in parts]
        for part, axis in zip(parts, locate(concrete, sizes)):
            if isinstance(part, Advanced) and (real := tracer.memory.read(part.tensor).real).dtype == torch.int64:
                outside = real[(real >= sizes[axis]) | (real < -sizes[axis])]
                if outside.numel():
                    raise IndexOutOfRange(int(outside[0]), axis, sizes[axis]) from None
        raise


@method("__getitem__")
def get_item(tracer: Tracer, tensor: torch.Tensor, index: Any) -> torch.Tensor:
    x = tracer.slot(tensor)
    if _is_unranked_mask_of(tracer, x, index):
        return tracer.tensor(tracer.call(aten.masked_select.default, x, tracer.slot(index)))
    parts = _parts(tracer, index, x.held.real.device)
    with _naming_axes(tracer, x, parts):
        view, indices = _apply_basic(tracer, x, parts)
        if indices:
            return tracer.tensor(tracer.call(aten.index.Tensor, view, indices))
    return tracer.tensor(views.alias(tracer, x) if view is x else view)


@method("__setitem__")
def set_item(tracer: Tracer, tensor: torch.Tensor, index: Any, new: Any) -> None:
    x = tracer.slot(tensor)
    dtype, device = x.held.value.dtype, x.held.real.device
    source = tracer.slot(new) if isinstance(new, torch.Tensor) else functions.from_data(tracer, new, dtype, device)
    if _is_unranked_mask_of(tracer, x, index):
        mask = tracer.slot(index)
        values = tracer.call(aten.expand_as.default, source, tracer.call(aten.masked_select.default, x, mask))
        return tracer.memory.write(x, tracer.call(aten.masked_scatter.default, x, mask, values))
    parts = _parts(tracer, index, device)
    with _naming_axes(tracer, x, parts):
        view, indices = _apply_basic(tracer, x, parts)
        if indices:
            if tracer.memory.read(source).real.shape[:1] == (1,):
                source = _without_leading_ones(tracer, source, tracer.call(aten.index.Tensor, view, indices))
            result = tracer.call(aten.index_put.default, view, indices, source)
        elif _is_same_view(tracer, view, source):
            return None  # the second half of `x[i] += y`, whose first has already written through the view
        else:
            result = tracer.call(aten.copy.default, view, _without_leading_ones(tracer, source, view))
    return tracer.memory.write(view, result)


def _is_same_view(tracer: Tracer, a: Slot, b: Slot) -> bool:
    layout = tracer.memory.layout(a)
    same_place = layout is not None and layout == tracer.memory.layout(b) and list(a.owners()) == list(b.owners())
    return same_place and a.held.value.shape == b.held.value.shape


def _without_leading_ones(tracer: Tracer, source: Slot, target: Slot) -> Slot:
    for _ in range(tracer.memory.read(source).real.dim() - tracer.memory.read(target).real.dim()):
        source = views.reshape(tracer, source, tracer.sizes(source)[1:])
    return source
