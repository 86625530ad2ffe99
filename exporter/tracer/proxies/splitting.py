"""The tensor methods that give a list, whose length may vary: `unbind`, `split`, `chunk` and `tolist`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import torch

from exporter.tracer.core import twins, values
from exporter.tracer.core.context import Context, current
from exporter.tracer.core.retrace import Site
from exporter.tracer.core.slots import Twin
from exporter.tracer.proxies import metadata, numbers
from exporter.tracer.proxies.convert import slot_of, to_tensor
from exporter.tracer.proxies.metadata import axis_size
from exporter.tracer.proxies.sequences import Row, SymbolicList, sequence
from exporter.tracer.proxies.tensor import TracedTensor, method
from shape_inference import Size, algebra

Tensors = Sequence[torch.Tensor]
Sections = int | torch.Tensor | Sequence[int] | None


def _as_size(ctx: Context, number: object) -> Size:
    if isinstance(number, torch.Tensor):
        return algebra.to_int(values.item(ctx, slot_of(ctx, number)))
    return numbers.expression(number)


@method("unbind")
def unbind(ctx: Context, input: torch.Tensor, dim: int = 0) -> Tensors:
    return _views_of(ctx, input, axis_size(ctx, input, dim), functools.partial(input.select, dim), are_rows=True)


@dataclasses.dataclass(frozen=True)
class _Views:
    """Makes the items of a split tensor. Each read makes a new object, where Python would give the same."""

    whole: torch.Tensor
    make: Callable[[int], torch.Tensor]
    twin: Twin
    are_rows: bool

    def get(self, index: int) -> torch.Tensor:
        view = self.make(index)
        if type(view) is TracedTensor:
            twins.mark_twins([view.slot], self.twin)
            current().copies.watch(vars(view), self.twin.on_conflict)
        return view


def _views_of(
    ctx: Context, x: torch.Tensor, count: Size, make: Callable[[int], torch.Tensor], are_rows: bool = False
) -> Tensors:
    place = (ctx.line, "views")

    def make_plain() -> NoReturn:
        ctx.plan.plain_lines.add(place)
        ctx.retracer.now("the model treats a piece of a tensor as an object")

    if place in ctx.plan.plain_lines:
        count = ctx.conditions.pin(count, "the model compares these pieces with `is`, or changes them as objects")
    lower, upper = ctx.recorder.facts.bounds(count)
    if lower == upper:
        return sequence(ctx, count, make)
    twin = Twin(make_plain, is_view=True)
    twins.mark_twins([slot_of(ctx, x)], twin)  # later pieces would follow a change of its shape
    return sequence(ctx, count, _Views(x, make, twin, are_rows).get)


def whole_of(rows: object) -> torch.Tensor | None:
    """The tensor that these are all the rows of, if they come from `unbind` and their number varies."""
    views = getattr(rows.get, "__self__", None) if isinstance(rows, SymbolicList) else None
    return views.whole if isinstance(views, _Views) and views.are_rows else None


@method("__iter__")
def iterate(ctx: Context, x: torch.Tensor) -> Iterator[torch.Tensor]:
    metadata.symbolic_length(ctx, x)
    rows = unbind(ctx, x)
    return ctx.interception.resume(lambda: iter(tuple(rows)))


@method("split")
def split(
    ctx: Context,
    tensor: torch.Tensor,
    split_size: Sections = None,
    dim: int = 0,
    split_size_or_sections: Sections = None,
) -> Tensors:
    sizes = split_size_or_sections if split_size is None else split_size
    resume = ctx.interception.resume
    if isinstance(sizes, SymbolicList):
        lengths = resume(lambda: torch.tensor(sizes))
        starts = resume(lambda: lengths.cumsum(0) - lengths)
        return _views_of(ctx, tensor, sizes.size, lambda i: tensor.narrow(dim, starts[i].item(), lengths[i].item()))  # type: ignore[arg-type]
    if isinstance(sizes, list | tuple):
        return resume(lambda: tuple(tensor.split_with_sizes(sizes, dim)))
    total, each = axis_size(ctx, tensor, dim), _as_size(ctx, sizes)
    if not ctx.conditions.demands(algebra.any_of(algebra.lt(0, each), algebra.eq(total, 0)), RuntimeError):
        raise RuntimeError("split_size can only be 0 if dimension size is 0")
    count = algebra.maximum(algebra.ceildiv(total, algebra.maximum(each, 1)), 1)
    return _pieces(ctx, tensor, dim, count, each)


@method("chunk")
def chunk(ctx: Context, input: torch.Tensor, chunks: int | torch.Tensor, dim: int = 0) -> Tensors:
    total, wanted = axis_size(ctx, input, dim), _as_size(ctx, chunks)
    if not ctx.conditions.demands(algebra.lt(0, wanted), RuntimeError):
        raise RuntimeError("chunk expects `chunks` to be greater than 0")
    if algebra.mod(total, wanted) == 0:
        return _pieces(ctx, input, dim, wanted, total // wanted)
    each = algebra.ceildiv(total, wanted)
    filled = algebra.minimum(algebra.ceildiv(total, algebra.maximum(each, 1)), wanted)
    return _pieces(ctx, input, dim, algebra.where(algebra.eq(total, 0), wanted, algebra.maximum(filled, 1)), each)


def _pieces(ctx: Context, x: torch.Tensor, dim: int, count: Size, each: Size) -> Tensors:
    total = axis_size(ctx, x, dim)
    is_even = algebra.mul(count, each) == total

    def piece(i: int) -> torch.Tensor:
        start = algebra.mul(numbers.expression(i), each)
        length = each if is_even else algebra.minimum(each, algebra.sub(total, start))
        return x.narrow(dim, numbers.wrap(start), numbers.wrap(length))

    return _views_of(ctx, x, count, piece)


@method("tolist")
def to_list(ctx: Context, x: torch.Tensor) -> object:
    slot = ctx.memory.copy_of(slot_of(ctx, x))
    if ctx.recorder.is_constant(slot.value):
        return slot.content.real.tolist()
    shape, frozen, place = values.sizes(ctx, slot), to_tensor(ctx, slot), (ctx.line, "rows")
    if not shape:
        return metadata.item(ctx, frozen)
    count = shape[0]
    if len(shape) > 1 and place in ctx.plan.plain_lines:
        count = ctx.conditions.pin(count, "the model writes to the lists inside this one")
    lower, upper = ctx.recorder.facts.bounds(count)
    if lower == upper:
        return sequence(ctx, count, lambda i: frozen[i].tolist(), list)
    return SymbolicList(count, lambda i: _watched_for_writes(frozen[i].tolist(), place))


def _watched_for_writes(item: object, place: Site) -> object:
    if not isinstance(item, list):
        return item
    row = item if isinstance(item, SymbolicList) else Row(_watched_for_writes(each, place) for each in item)
    row.place, current().has_list_copies = place, True
    return row
