"""`[item] * count` for a count that varies, where the model then assigns to its items."""

from __future__ import annotations

from typing import Any, NoReturn, cast

import torch

from exporter.ir.graph import Value
from exporter.tracer.control_flow.growing_list import GrowingList
from exporter.tracer.control_flow.item_form import ItemForm
from exporter.tracer.core.context import Context, current, handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.core.slots import OnConflict
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import read
from exporter.tracer.proxies.sequences import SymbolicList, register_as_plain_list
from shape_inference import Size, algebra
from shape_inference.subscripts import in_range


class RepeatedList(SymbolicList):
    """One item, many times. The first assignment shows what the list will hold, for the next trace."""

    def __init__(self, item: object, count: Size, site: Site) -> None:
        super().__init__(count, lambda _: item)
        self._site = site

    def __setitem__(self, index: Any, item: Any) -> None:
        ctx = current()
        if not isinstance(index, slice) and self._site not in ctx.plan.plain_lines:
            form = ItemForm(item, _giving_up(ctx, self._site))
            if form.fits(item):
                types = [handle(read, leaf).value for leaf in form.leaves(item)]
                ctx.plan.item_types[self._site] = form, [Value(x.dtype, _fixed_sizes(x), is_list=True) for x in types]
                ctx.retracer.now("the model assigns to the items of a list whose length varies")
        super().__setitem__(index, item)


def _fixed_sizes(value: Value) -> Any:
    return value.shape and tuple(size if isinstance(size, int) else None for size in value.shape)


def _giving_up(ctx: Context, site: Site) -> OnConflict:
    plan, retracer = ctx.plan, ctx.retracer

    def give_up() -> NoReturn:
        plan.plain_lines.add(site)
        retracer.now("a list whose items are assigned needs a plain length")

    return give_up


class AssignedList(SymbolicList):
    """A log of all items that were ever assigned, and a tensor that says which of them stands in each place."""

    def __init__(self, item: object, count: Size, form: ItemForm, types: list[Value]) -> None:
        super().__init__(count, None)
        self.log = handle(GrowingList, form, types, False)
        self.filler = None if form.fits(item) else (item,)
        """The repeated item if the log cannot hold it, as with None."""
        if self.filler is None:
            self.log.grow(item)
        self.places = torch.full((self.length,), self.log.length - 1)

    def item(self, index: int) -> object:
        if self.get is not None:
            return self.get(index)
        place = cast(int, self.places[index].item())
        if self.filler is not None and place < 0:
            return self.filler[0]
        return self.log.item(numbers.wrap(algebra.maximum(numbers.expression(place), 0)))

    @acts_for_model
    def __setitem__(self, index: Any, item: Any) -> None:
        if self.get is not None or isinstance(index, slice):
            super().__setitem__(index, item)
            return
        if not self.log.form.fits(item):
            self.log.form.on_conflict()
        at: Any = index.item() if isinstance(index, torch.Tensor) else index
        if not current().conditions.expects(in_range(numbers.expression(at), self.size), IndexError):
            raise IndexError("list assignment index out of range")
        self.places = self.places.select_scatter(torch.scalar_tensor(self.log.length, dtype=torch.int64), 0, at)
        self.log.grow(item)


register_as_plain_list(RepeatedList)
register_as_plain_list(AssignedList)


def repeated(item: object, count: Size) -> SymbolicList:
    ctx, count = current(), algebra.maximum(count, 0)
    site = (ctx.line, "repeat")
    if site in ctx.plan.plain_lines or site not in ctx.plan.item_types:
        return RepeatedList(item, count, site)
    return AssignedList(item, count, *ctx.plan.item_types[site])
