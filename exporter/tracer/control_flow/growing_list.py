"""A Python list that a `Loop` appends to, held as ONNX sequences, and how it takes the plain list's place."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Self, cast

import torch

from exporter.ir.graph import Control, Value
from exporter.ir.interpret import run_list_op
from exporter.python import frames, holders
from exporter.python.holders import Changes
from exporter.python.snapshot import Snapshot
from exporter.tracer.control_flow.item_form import ItemForm, Misfit
from exporter.tracer.control_flow.merge import common_list_type
from exporter.tracer.control_flow.regions import Region
from exporter.tracer.control_flow.tagged import Tagged, is_integer, tagged
from exporter.tracer.core import twins, values
from exporter.tracer.core.context import Context, current, handle
from exporter.tracer.core.recorder import LooseShape
from exporter.tracer.core.slots import Slot, add_may_alias
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import to_slot, to_tensor
from exporter.tracer.proxies.holder import TensorHolder
from exporter.tracer.proxies.sequences import SymbolicList, of_lists_only, register_as_plain_list
from shape_inference import Size, Unranked, algebra
from shape_inference.axes import replaced, wrap_axis


class GrowingList(SymbolicList):
    """A list with one sequence, or column, for each leaf of its items.

    Growing only rebinds attributes, so snapshots and merges see it. Once another list method has given it a `get`, the
    columns are no longer what it holds.
    """

    def __init__(self, ctx: Context, form: ItemForm, types: list[Value], is_tuple: bool) -> None:
        super().__init__(0, None, tuple if is_tuple else list)
        self.form = form
        self.columns = tuple(to_tensor(ctx, values.list_op(ctx, Control.LIST, (), (x.dtype, x))) for x in types)

    def grow(self, item: object) -> None:
        """Appends, also to one that stands for a tuple."""
        self._grow_at(None, item)

    def _grow_at(self, index: Any, item: object) -> None:
        at_an_end = index is None or (type(index) is int and index == 0)
        if self.get is not None or not at_an_end:
            return super().insert(self.length if index is None else index, item)
        self.form.watch(item)
        self._notice_mixing(item)
        try:
            return handle(self._insert, packed(item, self.form.is_tagged), index == 0)
        except Misfit:
            if current().conditions.loop_depth:  # that loop is written out instead
                raise
            self.form.on_conflict()

    def _notice_mixing(self, item: object) -> None:
        ctx, form = current(), self.form
        if (
            form.loop is not None
            and form.loop not in ctx.plan.mixing_loops
            and is_integer(item)
            and not form.fits(item)
        ):
            ctx.plan.mixing_loops.add(form.loop)
            ctx.retracer.now("a list that grows in a loop may hold both integers and tensors")

    def _grow_by(self, items: Iterable[object]) -> None:
        current().iteration.for_each(items, self.grow)

    append = of_lists_only("append", grow)
    insert = of_lists_only("insert", _grow_at)
    extend = of_lists_only("extend", _grow_by)

    def _insert(self, ctx: Context, item: object, in_front: bool) -> None:
        columns = []
        for column, leaf in zip(self.columns, self.form.leaves(item)):
            old, new = to_slot(ctx, column), to_slot(ctx, leaf)
            listed, element = ctx.memory.read(old), ctx.memory.read(new)
            if element.value.dtype != listed.value.dtype:
                raise Misfit("the tensors in a list that grows in it must all have one dtype")
            common = common_list_type(listed.value, element.value, lambda _: True)
            real = run_list_op(Control.INSERT, (listed.real, element.real, in_front))
            longer = values.list_op(ctx, Control.INSERT, (old, new, in_front), (common.dtype, common), real)
            add_may_alias(longer, old.possible_aliases(), self.form.on_conflict)
            twins.add_twins(longer, [new], self.form.on_conflict)
            columns.append(to_tensor(ctx, longer))
        self.columns, self.length = tuple(columns), self.length + 1

    def __add__(self, items: Iterable[object]) -> Self:
        longer = self.copy()
        longer._grow_by(items)
        return longer

    def item(self, index: int) -> object:
        if self.get:
            return self.get(index)
        item = handle(self._item, numbers.expression(index))
        item = item.tensor.tolist() if type(item) is _Numbers else item
        self.form.watch(item)
        return item.plain() if type(item) is Tagged else item

    def _item(self, ctx: Context, index: Size) -> object:
        leaves: list[object] = []
        at = ctx.recorder.number(index)
        for tensor, is_number in zip(self.columns, self.form.is_number):
            column = to_slot(ctx, tensor)
            shape = Unranked() if column.value.shape is None else column.value.shape
            real = _real_items(ctx, column, at + 1)[at]
            slot = values.list_op(ctx, Control.AT, (column, index), (column.value.dtype, shape), real)
            twins.add_twins(slot, [column], self.form.on_conflict)
            leaves.append(numbers.wrap(values.item(ctx, slot)) if is_number else to_tensor(ctx, slot))
        return self.form.item(leaves)

    def joined(self, ctx: Context, dim: int, stack: bool) -> Slot:
        """`torch.stack` or `torch.cat` of the items."""
        if self.form.is_tagged:
            tags = to_tensor(ctx, self._joined(ctx, self.columns[1], 0, True))
            are_tensors = values.item(ctx, to_slot(ctx, ctx.interception.resume(tags.all)))
            if not ctx.conditions.demands(algebra.to_bool(are_tensors), TypeError):
                raise TypeError("expected a list of tensors, but it holds an int")
        elif len(self.columns) != 1:
            raise TypeError("expected a list of tensors, but its items hold several")
        return self._joined(ctx, self.columns[0], dim, stack)

    def _joined(self, ctx: Context, items: torch.Tensor, dim: int, stack: bool) -> Slot:
        column = to_slot(ctx, items)
        count = ctx.recorder.number(self.size)
        reals = _real_items(ctx, column, count if ctx.recorder.on_example else max(count, 1))
        real = run_list_op(Control.JOIN, (reals, dim, stack))
        sizes = column.value.shape
        shape: LooseShape
        if sizes is None:
            shape = Unranked()
        elif stack:
            at = wrap_axis(dim, len(sizes) + 1)
            shape = (*sizes[:at], self.size, *sizes[at:])
        else:
            shape = replaced(sizes, dim, None if sizes[dim] is None else algebra.mul(sizes[dim], self.size))
        return values.list_op(ctx, Control.JOIN, (column, dim, stack), (column.value.dtype, shape), real)


register_as_plain_list(GrowingList)


class _Numbers(TensorHolder):
    """A list of numbers whose length varies, as an item of another list."""


def packed(item: object, with_tag: bool) -> object:
    """The item as a `GrowingList` keeps it."""
    if (
        isinstance(item, GrowingList)
        and item.eager_type is list
        and item.form.is_one_number
        and type(item.size) is not int
    ):
        return _Numbers(torch.tensor(item, dtype=item.columns[0].dtype))
    return tagged(item) if with_tag else item


def has_columns(items: object) -> bool:
    return isinstance(items, GrowingList) and items.get is None


def _real_items(ctx: Context, column: Slot, count: int) -> list[torch.Tensor]:
    """At least `count` of them. On a path that the example does not take, the real list may be too short."""
    value, reals, *_ = ctx.memory.read(column)
    if ctx.recorder.on_example and len(reals) >= count:
        return list(reals)
    sizes = list(reals[0].shape) if reals else [1] * len(value.shape or ())
    sizes = [own if size is None else ctx.recorder.number(size) for size, own in zip(value.shape or sizes, sizes)]
    if not reals:
        return [torch.zeros(sizes, dtype=value.dtype)] * count
    return [ctx.recorder.fitted(Value(value.dtype, tuple(sizes)), reals[0])] * count


def _is_longer(new: Any, old: Any) -> bool:
    return type(new) is type(old) and type(old) in (list, tuple) and len(new) > len(old)


def grown_lists(before: Snapshot, changes: Changes) -> list[tuple[Sequence[object], object]]:
    """Each list or tuple that has grown at one end, in place or by being replaced, and a new item of it."""
    candidates: list[tuple[Sequence[object], Sequence[object], Sequence[object]]] = []
    for holder, now in changes.values():
        held = before.before(holder)
        if type(holder) is list and isinstance(now, list) and len(now) > len(held):
            candidates.append((holder, held, now))
        elif isinstance(now, dict | list):
            pairs = [(held[key], now[key]) for key in now if key in held] if isinstance(now, dict) else zip(held, now)
            candidates += [(a, a, cast(Sequence[object], b)) for a, b in pairs if _is_longer(b, a)]
    found: list[tuple[Sequence[object], object]] = []
    for grown, old, new in candidates:
        if all(map(operator.is_, old, new)):
            found.append((grown, new[-1]))
        elif all(map(operator.is_, old[::-1], new[::-1])):
            found.append((grown, new[0]))
    return found


def replace_list(
    ctx: Context, before: Snapshot, changes: Changes, plain: Sequence[object], form: ItemForm, types: list[Value]
) -> None:
    """Puts a `GrowingList` with the same items wherever `plain` is held."""
    is_tuple = type(plain) is tuple
    grown = GrowingList(ctx, form, [common_list_type(value, value, ctx.recorder.knows) for value in types], is_tuple)
    for item in plain:
        grown.grow(item)
    if is_tuple:
        _replace_tuple(changes, plain, grown)
    else:
        for holder in before.holders_of({id(plain)}):
            holders.replace(holder, {id(plain): grown})
    if id(plain) in changes and plain in _reach_of_callers(ctx):
        _replace_for_callers(ctx, plain, grown)


def _reach_of_callers(ctx: Context, *roots: object) -> Snapshot:
    variables = (tuple(frame.f_locals.values()) for frame in frames.stack(ctx.recorder.root_frame))
    return Snapshot(*variables, *roots)


def _replace_for_callers(ctx: Context, plain: Sequence[object], grown: GrowingList) -> None:
    """Other names of the list lie outside the loop. A function's variables can be reached once it is rewritten."""
    regions = [each for each in ctx.conditions.regions if isinstance(each, Region) and each.roots]
    for holder in _reach_of_callers(ctx, *(region.roots for region in regions)).holders_of({id(plain)}):
        for snapshot in (region.checkpoint.snapshot for region in regions):
            if plain in snapshot and holder not in snapshot:
                snapshot.include(holder)
        holders.replace(holder, {id(plain): grown})
    for frame in frames.stack(ctx.recorder.root_frame):
        is_held = any(each is plain for each in frame.f_locals.values())
        if is_held and ctx.session.lines.mark(ctx.recorder.root_frame, outwards=False, is_dry_run=False, start=frame):
            ctx.retracer.now("a caller holds a list that grows in a loop")
    if plain in _reach_of_callers(ctx):
        grown.form.on_conflict()


def _replace_tuple(changes: Changes, plain: Sequence[object], grown: GrowingList) -> None:
    """A tuple cannot change, and the empty one is everywhere: only the variables that were given another get it."""
    for holder, new in changes.values():
        if isinstance(new, dict | list):
            now = holders.contents(holder)
            for key in now.keys() & new.keys() if isinstance(new, dict) else range(min(len(now), len(new))):
                if now[key] is plain and new[key] is not plain:
                    now[key] = grown
            holders.fill(holder, now)
