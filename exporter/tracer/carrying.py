"""The tensors and numbers that a loop carries from round to round, widened until they cover every round."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from exporter.ir.graph import Binding, Value
from exporter.python.snapshot import ABSENT
from exporter.tracer import numbers
from exporter.tracer.branches import common_list
from exporter.tracer.memory import DENSE, Content, Slot, clock, entangle, make_rivals
from exporter.tracer.pairing import Conflict
from exporter.tracer.recorder import type_key
from shape_inference import Symbol, Unranked, bounds, kind_of
from shape_inference.intervals import hull

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer


@dataclasses.dataclass(eq=False)
class Carried:
    """A tensor or number that changes from round to round. `holder` is what the body sees: a slot, or a number."""

    holder: Any
    initial: Content
    param: Value
    first_number: Any
    binds: tuple[Binding, ...] = ()
    variable: Any = None
    """The object that a variable holds; None for a tensor that is written in place."""
    next: Any = None

    @property
    def is_number(self) -> bool:
        return not isinstance(self.holder, Slot)


class Seen(NamedTuple):
    item: Any
    slot: Slot
    content: Content
    number: Any


class CarriedValues:
    """`is_stable` is cleared by whatever makes it necessary to trace the body again."""

    def __init__(self, tracer: Tracer, key: Hashable, on_conflict: Callable[[], Any]) -> None:
        self.tracer, self.recorder, self.memory = tracer, tracer.recorder, tracer.memory
        self.key, self.on_conflict = key, on_conflict
        self.carried: dict[int, Carried] = {}
        self.born = next(clock)
        self.is_stable = False
        self._params_made = itertools.count()

    def fit_first_round(self) -> None:
        """If sizes were changed to get into the loop, those of what it carries follow."""
        for each in () if self.recorder.genuine else self.carried.values():
            if each.first_number is not ABSENT:
                self.recorder.bind(each.binds, [self.recorder.fitted(each.initial.value, each.initial.real)])

    def seen(self, item: Any) -> Seen:
        slot = self.tracer.slot(item)
        return Seen(item, slot, self.memory.read(slot), numbers.expression(item))

    def _is_variable(self, slot: Slot) -> bool:
        return id(slot) in self.carried and self.carried[id(slot)].variable is not None

    def holder(self, item: Any) -> Any:
        return self.tracer.slot(item) if isinstance(item, torch.Tensor) else item

    def before_the_loop(self, slot: Slot) -> Content:
        """That can no longer be read once the slot views one that holds a parameter."""
        if any(id(owner) in self.carried for owner in slot.owners()):
            self.on_conflict()
        return self.memory.read(slot)

    def move(self, before: Any, seen: Seen) -> Any:
        """The variable that held `before` holds something else after the round."""
        carried = self.carried.get(id(self.holder(before)))
        if carried is not None and carried.variable is before:
            self.cover(carried, seen)
        else:
            first = self.tracer.filler(seen.item) if before is ABSENT else self.tracer.slot(before)
            initial = self.before_the_loop(first)
            sample = seen.content if before is ABSENT else initial
            is_tensor = isinstance(seen.item, torch.Tensor)
            holder = (
                Slot(sample, first.layout) if is_tensor else numbers.wrap(Symbol("unset", kind=kind_of(seen.number)))
            )
            carried = self.carry(holder, initial, seen, numbers.expression(before))
            carried.variable = self.tracer.tensor(holder) if is_tensor else holder
            if is_tensor:
                entangle(holder, [first], self.on_conflict)
        return carried.variable

    def entangle_variables(self, round_began: int) -> None:
        """In the next round, each variable shares memory with whatever it was given in this one."""
        variables = [each for each in self.carried.values() if each.variable is not None and not each.is_number]
        memory: dict[Carried, set[Slot]] = {}
        for each in variables:
            owners = set(each.next.slot.owners())
            merged = (rival for owner in owners if owner.born > round_began for rival in owner.rivals or ())
            memory[each] = owners | {rival for rival in merged if rival.born > round_began or self._is_variable(rival)}
            for slot in {slot for owner in owners for slot in (owner, *(owner.rivals or ()))}:
                if slot.born < self.born:
                    self.is_stable &= not make_rivals(each.holder, slot, self.on_conflict)
        for a, b in itertools.combinations(variables, 2):
            if any(
                x is y or (self._is_variable(x) and y in (x.rivals or ()) and self._is_variable(y))
                for x in memory[a]
                for y in memory[b]
            ):
                self.is_stable &= not make_rivals(a.holder, b.holder, self.on_conflict)

    def carry(self, holder: Any, initial: Content, seen: Seen, number: Any = None) -> Carried:
        carried = self.carried[id(holder)] = Carried(holder, initial, initial.value, number)
        self.cover(carried, seen, is_new=True)
        return carried

    def cover(self, carried: Carried, seen: Seen, is_new: bool = False) -> None:
        """Make the parameter general enough for the value that the round ends with."""
        recorder, holder, old, new = self.recorder, carried.holder, carried.param, seen.content.value
        carried.next = seen
        if old.dtype != new.dtype:
            raise Conflict(f"a tensor turns from {old.dtype} to {new.dtype}")
        if carried.is_number:
            signed = min(bounds(seen.number)[0], bounds(or_zero(carried.first_number))[0]) < 0
            if is_new or (signed and holder.node.expr.lower == 0):

                def make_number() -> Any:
                    kind, name = kind_of(seen.number), recorder.name("n")
                    symbol = Symbol(name) if kind is int and not signed else Symbol.unbounded(name, kind)
                    return [Value(old.dtype, ())], ((symbol, 0, "item"),)

                self._set(carried, signed, make_number, carried.initial.real)
                holder.node.expr = carried.binds[0][0]
            return
        if (
            carried.variable is not None
            and holder.layout is not None
            and not (holder.layout is seen.slot.layout is DENSE)
        ):
            holder.layout, self.is_stable = None, False
        own = {bind[0] for bind in carried.binds}
        shape: Any
        if old.is_list:
            shape = common_list(old, new, recorder.knows)
            covers = shape.shape == old.shape
        elif old.shape is None or new.shape is None or len(old.shape) != len(new.shape):
            shape = Unranked(hull(bounds(old.rank), bounds(new.rank)))
            covers = old.shape is None and shape.rank == bounds(old.rank)
        else:
            shape = tuple(a if a == b and a not in own else None for a, b in zip(old.shape, new.shape))
            covers = all(a == b or a in own for a, b in zip(old.shape, new.shape))
        if is_new or not covers:
            real = holder.held.real
            self._set(carried, type_key(shape), lambda: recorder.values([(old.dtype, shape)]), real)
            self.memory.put(holder, Content(carried.param, real, holder.link and holder.link.base.held.value))

    def _set(self, carried: Carried, described: Any, make: Callable[[], Any], real: Any) -> None:
        """A replay gets the same parameters, and so the same body and the same `Loop`."""
        key = (self.key, next(self._params_made), carried.initial.value, described)
        (carried.param,), carried.binds = self.recorder.once(key, make)
        self.recorder.bind(carried.binds, [real])
        self.is_stable = False


def or_zero(number: Any) -> Any:
    return 0 if number is ABSENT else number


def shape_after(carried: Carried) -> Any:
    """The shape after the loop: the parameter's, without the symbols that only the body knows."""
    param, own = carried.param, {bind[0] for bind in carried.binds}
    if param.is_list:
        return param
    return Unranked(bounds(param.rank)) if param.shape is None else tuple(None if n in own else n for n in param.shape)
