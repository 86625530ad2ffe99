"""Trace a loop's body once, for any round: find what it carries, and make the `Loop` node."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from exporter.ir.graph import Binding, Block, Condition, Control, Value
from exporter.ir.interpret import Interpreter
from exporter.tracer import frames, numbers, state
from exporter.tracer.branches import common_list
from exporter.tracer.checkpoint import Checkpoint, Side
from exporter.tracer.lists import Form, GrowingList
from exporter.tracer.memory import DENSE, Content, Slot, clock, entangle, make_rivals
from exporter.tracer.pairing import Conflict, Pairing
from exporter.tracer.regions import Decision, Region, summary
from exporter.tracer.session import Restart
from exporter.tracer.state import ABSENT
from shape_inference import Size, Symbol, Truth, Unranked, algebra, bounds, kind_of
from shape_inference.intervals import hull

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

_MOST_TRIES = 12
_MOST_PEELED = 2
_ROUNDS_ON_MADE_UP_PATHS = 8


@dataclasses.dataclass(eq=False)
class _Carried:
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


class _Seen(NamedTuple):
    item: Any
    slot: Slot
    content: Content
    number: Any


@dataclasses.dataclass
class _Ending:
    """The state at the end of a round."""

    again: Value
    changes: state.Changes
    lists: list[tuple[list[Any], Form, list[Value]]] = dataclasses.field(default_factory=list)
    moves: list[tuple[Any, _Seen]] = dataclasses.field(default_factory=list)
    written: list[_Seen] = dataclasses.field(default_factory=list)
    kept: list[_Seen] = dataclasses.field(default_factory=list)
    stale: list[tuple[Slot, Any]] = dataclasses.field(default_factory=list)


class _Round(Region):
    def merge(self, decision: Decision, taken: Side, other: Side) -> Side:
        try:
            return super().merge(decision, taken, other)
        except Conflict as conflict:
            for side in (taken, other) if conflict.grown else ():
                if _grown_lists(self.snapshot, side.changes):
                    return side  # the loop sees the list grow, replaces it, and traces the body again
            raise


def _grown_lists(snapshot: state.Snapshot, changes: state.Changes) -> list[tuple[Any, Any]]:
    """Each list or tuple that has grown, in place or by being replaced with a longer one, and a new item of it."""
    found = []
    for holder, new in changes.values():
        old = snapshot.before(holder)
        if type(holder) is list and len(new) > len(old):
            found.append((holder, old, new))
        elif not isinstance(new, set):
            pairs = [(old[key], new[key]) for key in new if key in old] if isinstance(new, dict) else zip(old, new)
            found += [
                (a, a, b) for a, b in pairs if type(a) is type(b) and type(a) in (list, tuple) and len(b) > len(a)
            ]
    return [
        (grown, new[-1] if kept_in_front else new[0])
        for grown, old, new in found
        if (kept_in_front := all(map(operator.is_, old, new))) or all(map(operator.is_, old[::-1], new[::-1]))
    ]


def roll(
    tracer: Tracer,
    site: Hashable,
    rounds: Size | None,
    going: Truth,
    body: Callable[[Any], Any],
    roots: Sequence[Any],
    dead: Sequence[Any],
) -> None:
    """Run `body(round)`, which returns whether to go on, as a `Loop`; or learn why not and restart."""
    _Loop(tracer, site, rounds, going, body, roots, dead).run()


class _Loop:
    def __init__(
        self, tracer: Tracer, site: Hashable, rounds: Any, going: Any, body: Any, roots: Any, dead: Any
    ) -> None:
        self.tracer, self.recorder, self.memory = tracer, tracer.recorder, tracer.memory
        self.site, self.rounds, self.going, self.body, self.roots, self.dead = site, rounds, going, body, roots, dead
        self.key = (site, rounds, going, tracer.conditions.loops)
        last = None if rounds is None else algebra.maximum(rounds - 1, 0)
        self.index, self.index_param = self.recorder.once(
            self.key, lambda: (Symbol(self.recorder.name("i"), limit=last), Value(torch.int64, ()))
        )
        self.born = next(clock)
        self.params_made = itertools.count()
        self.carried: dict[int, _Carried] = {}
        self.captured: dict[Value, Any] = {}
        self.on_conflict = functools.partial(tracer.lessons.unroll, site, "tensors that it carries share memory")
        self.is_stable = False

    def run(self) -> None:
        conditions, lessons = self.tracer.conditions, self.tracer.lessons
        logged = len(conditions.log)
        self.recorder.set_numbers({self.index: 0})
        for _ in range(_MOST_TRIES):
            del conditions.log[logged:]
            try:
                if (body := self._trace_round()) is not None:
                    self.tracer.handle(lambda _: self._emit(body))
                    return
            except Conflict as conflict:
                if lessons.peeled[self.site] < _MOST_PEELED:
                    lessons.peeled[self.site] += 1  # a first round often turns None or 0 into a tensor
                    raise Restart from None
                lessons.unroll(self.site, f"from one round to the next, {conflict}")
            except Exception as error:
                lessons.unroll(self.site, f"the loop cannot be exported as one: {summary(error)}")
        lessons.unroll(self.site, "what the loop carries never settles")

    def _trace_round(self) -> Block | None:
        """Run the body on the carried values so far, then widen those to cover what it made of them."""
        tracer, recorder = self.tracer, self.recorder
        self.is_stable = True
        outer = recorder.inputs
        recorder.inputs = outer | {self.index} | {bind[0] for each in self.carried.values() for bind in each.binds}
        self.memory.captures.append(self.captured)
        tracer.conditions.loops += 1
        try:
            with Checkpoint(tracer, self.roots, self.dead) as start:
                inside = algebra.all_of(
                    self.going, True if self.rounds is None else algebra.lt(self.index, self.rounds)
                )
                recorder.assume(inside, True)
                tracer.handle(lambda _: self._fit_first_round())
                index = numbers.wrap(self.index)
                region = _Round(tracer, self.site, lambda: self.body(index), self.roots, self.dead, final=True)
                region.on_conflict = self.on_conflict
                again = region.run()
                if tracer.lessons.scouting:
                    raise Restart
                ending = tracer.handle(lambda _: self._observe(start, again))
                side = start.leave()
                start.snapshot.restore()
        finally:
            tracer.conditions.loops -= 1
            self.memory.captures.pop()
            recorder.inputs = outer
        tracer.handle(lambda _: self._widen(start, ending))
        if not self.is_stable:
            return None
        recorder.draws = side.draws
        carried = list(self.carried.values())
        binds = [(self.index, 0, "item"), *((s, i, what) for i, c in enumerate(carried, 1) for s, _, what in c.binds)]
        params = [self.index_param, *(each.param for each in carried)]
        return Block(params, side.nodes, [ending.again, *(each.next.content.value for each in carried)], tuple(binds))

    def _fit_first_round(self) -> None:
        """If sizes were changed to get into the loop, those of what it carries follow."""
        for each in () if self.recorder.genuine else self.carried.values():
            if each.first_number is not ABSENT:
                self.recorder.bind(each.binds, [self.recorder.fitted(each.initial.value, each.initial.real)])

    def _pair_up(self, start: Checkpoint, changes: state.Changes, combine: Callable[[Any, Any], Any]) -> state.Changes:
        pairing = Pairing(combine, lambda _: False, share_leaves=False)
        before = start.snapshot.before
        return {key: (holder, pairing.contents(holder, before(holder), new)) for key, (holder, new) in changes.items()}

    def _observe(self, start: Checkpoint, again: Any) -> _Ending:
        """Read what the round leaves behind, while its nodes are still there to be read."""
        ending = _Ending(self._seen(again).content.value, start.live(start.snapshot.changes()))
        for holder, sample in _grown_lists(start.snapshot, ending.changes):
            form = Form(sample, self.on_conflict)
            ending.lists.append((holder, form, [self._seen(leaf).content.value for leaf in form.leaves(sample)]))
        if ending.lists:
            return ending

        def note(a: Any, b: Any) -> Any:
            if b is not ABSENT:
                ending.moves.append((a, self._seen(b)))
            return b if a is ABSENT else a

        self._pair_up(start, ending.changes, note)
        for holder in sorted(start.journal.undo, key=lambda holder: getattr(holder, "born", 0)):
            if not isinstance(holder, Slot):
                raise Conflict("a tensor is reshaped in place")
            if holder.held.stale:
                if holder.born < self.born:
                    ending.stale.append((holder, holder.held.stale))
            elif (holder.link is None or holder.link.condition is not True) and id(holder) not in self.carried:
                ending.written.append(self._seen(holder))
        moved = {id(self._holder(a)) for a, _ in ending.moves}
        ending.kept = [self._seen(each.holder) for key, each in self.carried.items() if key not in moved]
        return ending

    def _seen(self, item: Any) -> _Seen:
        slot = self.tracer.slot(item)
        return _Seen(item, slot, self.memory.read(slot), numbers.expression(item))

    def _is_variable(self, slot: Slot) -> bool:
        return id(slot) in self.carried and self.carried[id(slot)].variable is not None

    def _holder(self, item: Any) -> Any:
        return self.tracer.slot(item) if isinstance(item, torch.Tensor) else item

    def _widen(self, start: Checkpoint, ending: _Ending) -> None:
        for holder, form, types in ending.lists:
            self._replace_list(start.snapshot, ending.changes, holder, form, types)
        if ending.lists:
            return
        for seen in ending.kept:
            self._cover(self.carried[id(self._holder(seen.item))], seen)
        moves = iter(ending.moves)
        state.apply(self._pair_up(start, ending.changes, lambda a, b: a if b is ABSENT else self._move(*next(moves))))
        self._entangle_variables(start.journal.born)
        # Until the variables have slots of their own, a write through one looks like a write to what it first held.
        for seen in ending.written if self.is_stable else ():
            self._carry(seen.slot, self.memory.read(seen.slot), seen)
        for slot, stale in ending.stale:
            self.is_stable &= slot.held.stale is not None
            self.memory.put(slot, slot.held._replace(stale=stale))

    def _move(self, before: Any, seen: _Seen) -> Any:
        """The variable that held `before` holds something else after the round."""
        carried = self.carried.get(id(self._holder(before)))
        if carried is not None and carried.variable is before:
            self._cover(carried, seen)
        else:
            first = self.tracer.filler(seen.item) if before is ABSENT else self.tracer.slot(before)
            if any(id(owner) in self.carried for owner in first.owners()):
                self.on_conflict()
            initial = self.memory.read(first)
            sample = seen.content if before is ABSENT else initial
            is_tensor = isinstance(seen.item, torch.Tensor)
            holder = (
                Slot(sample, first.layout) if is_tensor else numbers.wrap(Symbol("unset", kind=kind_of(seen.number)))
            )
            carried = self._carry(holder, initial, seen, numbers.expression(before))
            carried.variable = self.tracer.tensor(holder) if is_tensor else holder
            if is_tensor:
                entangle(holder, [first], self.on_conflict)
        return carried.variable

    def _entangle_variables(self, round_began: int) -> None:
        """In the next round, each variable shares memory with whatever it was given in this one."""
        variables = [each for each in self.carried.values() if each.variable is not None and not each.is_number]
        memory: dict[_Carried, set[Slot]] = {}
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

    def _carry(self, holder: Any, initial: Content, seen: _Seen, number: Any = None) -> _Carried:
        carried = self.carried[id(holder)] = _Carried(holder, initial, initial.value, number)
        self.captured[initial.value] = initial.real
        self._cover(carried, seen, is_new=True)
        return carried

    def _cover(self, carried: _Carried, seen: _Seen, is_new: bool = False) -> None:
        """Make the parameter general enough for the value that the round ends with."""
        recorder, holder, old, new = self.recorder, carried.holder, carried.param, seen.content.value
        carried.next = seen
        if old.dtype != new.dtype:
            raise Conflict(f"a tensor turns from {old.dtype} to {new.dtype}")
        if carried.is_number:
            signed = min(bounds(seen.number)[0], bounds(_or_zero(carried.first_number))[0]) < 0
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
            real, described = holder.held.real, shape.shape if old.is_list else getattr(shape, "rank", shape)
            self._set(carried, (type(shape), described), lambda: recorder.values([(old.dtype, shape)]), real)
            self.memory.put(holder, Content(carried.param, real, holder.link and holder.link.base.held.value))

    def _set(self, carried: _Carried, described: Any, make: Callable[[], Any], real: Any) -> None:
        """A replay gets the same parameters, and so the same body and the same `Loop`."""
        key = (self.key, next(self.params_made), carried.initial.value, described)
        (carried.param,), carried.binds = self.recorder.once(key, make)
        self.recorder.bind(carried.binds, [real])
        self.is_stable = False

    def _replace_list(
        self, snapshot: state.Snapshot, changes: state.Changes, plain: Any, form: Form, types: list[Value]
    ) -> None:
        grown = GrowingList(
            self.tracer, form, [common_list(value, value, self.recorder.knows) for value in types], type(plain) is tuple
        )
        for item in plain:
            grown.append(item)
        # A tuple cannot change, and the empty one is everywhere: only the variables that were given another get it.
        holders = snapshot.holders() if type(plain) is list else ((h, snapshot.before(h)) for h, _ in changes.values())
        for holder, items in holders:
            if any(item is plain for item in (items.values() if isinstance(items, dict) else items)):
                now, after = state.contents(holder), changes.get(id(holder), (None, None))[1]
                for key in list(now) if isinstance(now, dict) else range(len(now)):
                    if now[key] is plain and (type(plain) is list or after[key] is not plain):
                        now[key] = grown
                state.fill(holder, now)
        variables = (list(frame.f_locals.values()) for frame in frames.stack(self.recorder.root_frame))
        if id(plain) in changes and plain in state.Snapshot(*variables):
            self.tracer.lessons.unroll(self.site, "a list that grows in the loop is also known by another name")
        self.is_stable = False

    def _emit(self, body: Block) -> None:
        tracer, recorder, carried = self.tracer, self.recorder, list(self.carried.values())
        args = (self.rounds, self.going, tuple(each.initial.value for each in carried))
        types = [(each.param.dtype, _after(each)) for each in carried]
        node = recorder.find(
            (args, *body.params, *body.nodes, *body.results), lambda: recorder.typed(Control.LOOP, args, types, (body,))
        )
        outer = [value for value in self.captured if value.node is None or value.node in recorder.visible]
        tensors = {value: recorder.fitted(value, self.captured[value]) for value in outer}
        most_rounds = None if recorder.genuine else _ROUNDS_ON_MADE_UP_PATHS
        reals = Interpreter(tensors, dict(recorder.numbers), most_rounds=most_rounds).node(node)
        recorder.add(node, reals)
        runs_to_the_end = self.going is True and body.results[0].constant is not None and bool(body.results[0].constant)
        for each, value, real in zip(carried, node.outputs, reals):
            holder = each.holder
            if not each.is_number:
                self.memory.put(holder, Content(value, real, holder.link and holder.link.base.held.value))
            elif runs_to_the_end and self.rounds is not None and (step := self._step(each)) is not None:
                holder.node.expr = _or_zero(each.first_number) + step * self.rounds
            else:
                count = tracer.item(Slot(Content(value, real)))
                holder.node.expr = (
                    algebra.maximum(count, 0) if holder.node.expr.lower == 0 and count.kind is int else count
                )
        tracer.conditions.log.append(
            Condition(f"while {self.going}" if self.rounds is None else f"{self.rounds} rounds", node.origin, "loop")
        )

    def _step(self, counter: _Carried) -> Size | None:
        """What an integer grows by in each round, if that is always the same."""
        own = counter.holder.node.expr
        step = algebra.sub(counter.next.number, own) if own.kind is int else own
        return step if self.recorder.knows(step) else None


def _or_zero(number: Any) -> Any:
    return 0 if number is ABSENT else number


def _after(carried: _Carried) -> Any:
    """The shape after the loop: the parameter's, without the symbols that only the body knows."""
    param, own = carried.param, {bind[0] for bind in carried.binds}
    if param.is_list:
        return param
    return Unranked(bounds(param.rank)) if param.shape is None else tuple(None if n in own else n for n in param.shape)
