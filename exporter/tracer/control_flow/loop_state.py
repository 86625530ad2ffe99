"""The tensors and numbers that a loop carries from round to round, widened until they cover every round."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from exporter.ir.graph import Binding, Real, Value
from exporter.python.holders import ABSENT
from exporter.tracer.control_flow.merge import common_list_type
from exporter.tracer.control_flow.merge_objects import Conflict
from exporter.tracer.core import twins
from exporter.tracer.core.context import Context
from exporter.tracer.core.recorder import LooseShape, type_key
from exporter.tracer.core.slots import DENSE, Content, OnConflict, Slot, Twin, add_alias_pair, clock
from exporter.tracer.proxies import arithmetic, numbers
from exporter.tracer.proxies.convert import placeholder_like, to_slot, to_tensor
from shape_inference import Number, Symbol, Unranked, bounds, kind_of
from shape_inference.intervals import hull
from shape_inference.magnitudes import INT64_MAX


class Observed(NamedTuple):
    """A tensor, number or slot as it is at the end of a round."""

    item: Any
    slot: Slot
    content: Content
    number: Any
    """The expression, if the item is a number."""


@dataclasses.dataclass(eq=False)
class Carried:
    """A tensor or number that changes from round to round, and so is a parameter of the loop's body."""

    holder: Any
    """What the body reads it through: a slot, or a symbolic number whose expression is replaced."""
    initial: Content
    param: Value
    after_round: Observed
    first_number: Number = 0
    is_unset_at_first: bool = False
    """Whether it is a variable that the first round assigns before anything has."""
    binds: tuple[Binding, ...] = ()
    variable: object = None
    """The object that a variable holds; None for a tensor that is written in place."""

    @property
    def is_number(self) -> bool:
        return not isinstance(self.holder, Slot)

    @property
    def symbols(self) -> set[Symbol]:
        """Those that only the body knows."""
        return {symbol for symbol, _, _ in self.binds}

    def shape_after_loop(self) -> LooseShape:
        if self.param.is_list:
            return self.param
        if self.param.shape is None:
            return Unranked(bounds(self.param.rank))
        return tuple(None if size in self.symbols else size for size in self.param.shape)


class LoopState:
    """All that one loop carries. `is_stable` is cleared by whatever makes it necessary to trace the body again."""

    def __init__(self, ctx: Context, key: Hashable, on_conflict: OnConflict) -> None:
        self.ctx, self.key, self.on_conflict = ctx, key, on_conflict
        self.carried: dict[int, Carried] = {}
        """By the id of the holder."""
        self.born = next(clock)
        self.is_stable = False
        self._params_made = itertools.count()

    def fit_first_round(self) -> None:
        """If sizes were changed to get into the loop, those of what it carries follow."""
        recorder = self.ctx.recorder
        if recorder.on_example:
            return
        for each in self.carried.values():
            if not each.is_unset_at_first:
                recorder.bind(each.binds, [recorder.fitted(each.initial.value, each.initial.real)])

    def observe(self, item: Any) -> Observed:
        slot = to_slot(self.ctx, item)
        return Observed(item, slot, self.ctx.memory.read(slot), numbers.expression(item))

    def holder_of(self, item: object) -> object:
        return to_slot(self.ctx, item) if isinstance(item, torch.Tensor) else item

    def before_the_loop(self, slot: Slot) -> Content:
        """A slot's first content, which can no longer be read once it views one that holds a parameter."""
        if any(id(owner) in self.carried for owner in slot.owners()):
            self.on_conflict()
        return self.ctx.memory.read(slot)

    def reassign(self, before: Any, after: Observed) -> object:
        """A variable that held `before` holds something else after the round. Gives what it is to hold in the body."""
        ctx, is_unset = self.ctx, before is ABSENT
        carried = self.carried.get(id(self.holder_of(before)))
        if carried is not None and carried.variable is before:
            self.widen(carried, after)
            return carried.variable
        first = placeholder_like(ctx, after.item) if is_unset else to_slot(ctx, before)
        initial = self.before_the_loop(first)
        if isinstance(after.item, torch.Tensor):
            slot = Slot(after.content if is_unset else initial, first.layout)
            carried = self.add(Carried(slot, initial, initial.value, after, is_unset_at_first=is_unset))
            carried.variable = to_tensor(ctx, slot)
            twins.add_twins(slot, [first], self.on_conflict)
        else:
            number = numbers.wrap_like(after.item, Symbol("unset", kind=kind_of(after.number)))
            first_number = 0 if is_unset else numbers.expression(before)
            carried = self.add(Carried(number, initial, initial.value, after, first_number, is_unset))
            carried.variable = number
        return carried.variable

    def add(self, carried: Carried) -> Carried:
        self.carried[id(carried.holder)] = carried
        self.widen(carried, carried.after_round, is_new=True)
        return carried

    def _is_variable(self, slot: Slot) -> bool:
        return id(slot) in self.carried and self.carried[id(slot)].variable is not None

    def alias_variables(self, round_began: int) -> None:
        """In the next round, each variable shares memory with whatever it was given in this one."""
        variables = [each for each in self.carried.values() if each.variable is not None and not each.is_number]
        memory: dict[Carried, set[Slot]] = {}
        for each in variables:
            twins.mark_twins([each.after_round.slot], Twin(self.on_conflict))
            owners = set(each.after_round.slot.owners())
            merged = [alias for owner in owners if owner.born > round_began for alias in owner.possible_aliases()]
            memory[each] = owners | {alias for alias in merged if alias.born > round_began or self._is_variable(alias)}
            for slot in {slot for owner in owners for slot in (owner, *owner.possible_aliases())}:
                if slot.born < self.born:
                    self._add_alias(each.holder, slot)
        for a, b in itertools.combinations(variables, 2):
            if any(self._may_be_same(x, y) for x in memory[a] for y in memory[b]):
                self._add_alias(a.holder, b.holder)

    def _may_be_same(self, x: Slot, y: Slot) -> bool:
        return x is y or (self._is_variable(x) and self._is_variable(y) and y in (x.may_alias or ()))

    def _add_alias(self, a: Slot, b: Slot) -> None:
        if add_alias_pair(a, b, self.on_conflict):
            self.is_stable = False

    def widen(self, carried: Carried, after: Observed, is_new: bool = False) -> None:
        """Makes the parameter general enough for the value that the round ends with."""
        carried.after_round = after
        if carried.param.dtype != after.content.value.dtype:
            raise Conflict(f"a tensor turns from {carried.param.dtype} to {after.content.value.dtype}")
        if carried.is_number:
            self._widen_number(carried, after.number, is_new)
        else:
            self._widen_tensor(carried, after, is_new)

    def _widen_number(self, carried: Carried, after: Number, is_new: bool) -> None:
        is_signed = min(bounds(after)[0], bounds(carried.first_number)[0]) < 0

        def make() -> tuple[list[Value], tuple[Binding, ...]]:
            kind, name = kind_of(after), self.ctx.recorder.name("n")
            symbol = Symbol(name, 0, INT64_MAX) if kind is int and not is_signed else Symbol.unbounded(name, kind)
            return [Value(carried.param.dtype, ())], ((symbol, 0, "item"),)

        if is_new or (is_signed and carried.holder.node.expr.lower == 0):
            self._set_param(carried, is_signed, make, carried.initial.real)
            carried.holder.node.expr = carried.binds[0][0]
        symbol, near_limit = carried.binds[0][0], self.ctx.recorder.near_limit
        if symbol not in near_limit and any(map(arithmetic.may_be_at_limit, (carried.first_number, after))):
            near_limit.add(symbol)
            self.is_stable = False

    def _widen_tensor(self, carried: Carried, after: Observed, is_new: bool) -> None:
        recorder, slot, old, new = self.ctx.recorder, carried.holder, carried.param, after.content.value
        stays_dense = slot.layout is DENSE and after.slot.layout is DENSE
        if carried.variable is not None and slot.layout is not None and not stays_dense:
            slot.layout, self.is_stable = None, False
        shape: LooseShape
        if old.is_list:
            shape = common_list_type(old, new, recorder.knows)
            covers = shape.shape == old.shape
        elif old.shape is None or new.shape is None or len(old.shape) != len(new.shape):
            shape = Unranked(hull(bounds(old.rank), bounds(new.rank)))
            covers = old.shape is None and shape.rank == bounds(old.rank)
        else:
            own = carried.symbols
            shape = tuple(a if a == b and a not in own else None for a, b in zip(old.shape, new.shape))
            covers = all(a == b or a in own for a, b in zip(old.shape, new.shape))
        if is_new or not covers:
            real = slot.content.real
            self._set_param(carried, type_key(shape), lambda: recorder.values([(old.dtype, shape)]), real)
            self.ctx.memory.put(slot, Content(carried.param, real, slot.base_value))

    def _set_param(
        self, carried: Carried, kind: Hashable, make: Callable[[], tuple[list[Value], tuple[Binding, ...]]], real: Real
    ) -> None:
        """A replay gets the same parameters, and so the same body and the same `Loop`."""
        key = (self.key, next(self._params_made), carried.initial.value, kind)
        (carried.param,), carried.binds = self.ctx.recorder.once(key, make)
        self.ctx.recorder.bind(carried.binds, [real])
        self.is_stable = False
