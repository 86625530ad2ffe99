"""Trace a loop's body once, for any round: find what it carries, and make the `Loop` node."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from exporter.ir.graph import Block, Condition, Control, Value
from exporter.ir.interpret import Interpreter
from exporter.python import snapshot as state
from exporter.python.snapshot import ABSENT
from exporter.tracer import numbers
from exporter.tracer.carrying import Carried, CarriedValues, Seen, or_zero, shape_after
from exporter.tracer.checkpoint import Checkpoint, Side
from exporter.tracer.growth import grown_lists, replace_list
from exporter.tracer.lists import Form
from exporter.tracer.memory import Content, Slot
from exporter.tracer.pairing import Conflict, Pairing
from exporter.tracer.regions import Decision, Region, summary
from exporter.tracer.session import Restart
from shape_inference import Size, Symbol, Truth, algebra

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

_MOST_TRIES = 12
_MOST_PEELED = 2
_ROUNDS_ON_MADE_UP_PATHS = 8


@dataclasses.dataclass
class _Ending:
    """The state at the end of a round."""

    again: Value
    changes: state.Changes
    lists: list[tuple[list[Any], Form, list[Value]]] = dataclasses.field(default_factory=list)
    moves: list[tuple[Any, Seen]] = dataclasses.field(default_factory=list)
    written: list[Seen] = dataclasses.field(default_factory=list)
    kept: list[Seen] = dataclasses.field(default_factory=list)
    stale: list[tuple[Slot, Any]] = dataclasses.field(default_factory=list)


class _Round(Region):
    def merge(self, decision: Decision, taken: Side, other: Side) -> Side:
        try:
            return super().merge(decision, taken, other)
        except Conflict as conflict:
            for side in (taken, other) if conflict.grown else ():
                if grown_lists(self.snapshot, side.changes):
                    return side  # the loop sees the list grow, replaces it, and traces the body again
            raise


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
        self.captured: dict[Value, Any] = {}
        self.on_conflict = functools.partial(
            tracer.lessons.unroll, site, "tensors or lists that the loop changes are also known by other names"
        )
        self.values = CarriedValues(tracer, self.key, self.on_conflict)
        self.carried = self.values.carried

    def run(self) -> None:
        conditions, lessons = self.tracer.conditions, self.tracer.lessons
        lessons.shortcuts.need_real_values()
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
        self.values.is_stable = True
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
                tracer.handle(lambda _: self.values.fit_first_round())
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
        if not self.values.is_stable:
            return None
        recorder.draws = side.draws
        carried = list(self.carried.values())
        binds = [(self.index, 0, "item"), *((s, i, what) for i, c in enumerate(carried, 1) for s, _, what in c.binds)]
        params = [self.index_param, *(each.param for each in carried)]
        return Block(params, side.nodes, [ending.again, *(each.next.content.value for each in carried)], tuple(binds))

    def _pair_up(self, start: Checkpoint, changes: state.Changes, combine: Callable[[Any, Any], Any]) -> state.Changes:
        pairing = Pairing(combine, lambda _: False, share_leaves=False)
        before = start.snapshot.before
        return {key: (holder, pairing.contents(holder, before(holder), new)) for key, (holder, new) in changes.items()}

    def _observe(self, start: Checkpoint, again: Any) -> _Ending:
        """Read what the round leaves behind, while its nodes are still there to be read."""
        ending = _Ending(self.values.seen(again).content.value, start.live(start.snapshot.changes()))
        for holder, sample in grown_lists(start.snapshot, ending.changes):
            form = Form(sample, self.on_conflict)
            ending.lists.append((holder, form, [self.values.seen(leaf).content.value for leaf in form.leaves(sample)]))
        if ending.lists:
            return ending

        def note(a: Any, b: Any) -> Any:
            if b is not ABSENT:
                ending.moves.append((a, self.values.seen(b)))
            return b if a is ABSENT else a

        self._pair_up(start, ending.changes, note)
        for holder in sorted(start.journal.undo, key=lambda holder: getattr(holder, "born", 0)):
            if not isinstance(holder, Slot):
                raise Conflict("a tensor is reshaped in place")
            if holder.held.stale:
                if holder.born < self.values.born:
                    ending.stale.append((holder, holder.held.stale))
            elif (holder.link is None or holder.link.condition is not True) and id(holder) not in self.carried:
                ending.written.append(self.values.seen(holder))
        moved = {id(self.values.holder(a)) for a, _ in ending.moves}
        ending.kept = [self.values.seen(each.holder) for key, each in self.carried.items() if key not in moved]
        return ending

    def _widen(self, start: Checkpoint, ending: _Ending) -> None:
        for holder, form, types in ending.lists:
            replace_list(self.tracer, start.snapshot, ending.changes, holder, form, types)
        if ending.lists:
            self.values.is_stable = False
            return
        for seen in ending.kept:
            self.values.cover(self.carried[id(self.values.holder(seen.item))], seen)
        moves = iter(ending.moves)
        state.apply(
            self._pair_up(start, ending.changes, lambda a, b: a if b is ABSENT else self.values.move(*next(moves)))
        )
        self.values.entangle_variables(start.journal.born)
        # Until the variables have slots of their own, a write through one looks like a write to what it first held.
        written = ending.written if self.values.is_stable else []
        for seen, initial in [(seen, self.values.before_the_loop(seen.slot)) for seen in written]:
            self.values.carry(seen.slot, initial, seen)
        for slot, stale in ending.stale:
            self.values.is_stable &= slot.held.stale is not None
            self.memory.put(slot, slot.held._replace(stale=stale))

    def _emit(self, body: Block) -> None:
        tracer, recorder, carried = self.tracer, self.recorder, list(self.carried.values())
        args = (self.rounds, self.going, tuple(each.initial.value for each in carried))
        types = [(each.param.dtype, shape_after(each)) for each in carried]
        node = recorder.find(
            (args, *body.params, *body.nodes, *body.results), lambda: recorder.typed(Control.LOOP, args, types, (body,))
        )
        self.captured.update((each.initial.value, each.initial.real) for each in carried)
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
                holder.node.expr = or_zero(each.first_number) + step * self.rounds
            else:
                count = tracer.item(Slot(Content(value, real)))
                holder.node.expr = (
                    algebra.maximum(count, 0) if holder.node.expr.lower == 0 and count.kind is int else count
                )
        tracer.conditions.log.append(
            Condition(f"while {self.going}" if self.rounds is None else f"{self.rounds} rounds", node.origin, "loop")
        )

    def _step(self, counter: Carried) -> Size | None:
        """What an integer grows by in each round, if that is always the same."""
        own = counter.holder.node.expr
        step = algebra.sub(counter.next.number, own) if own.kind is int else own
        return step if self.recorder.knows(step) else None
