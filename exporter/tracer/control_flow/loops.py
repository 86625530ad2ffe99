"""Traces a loop's body once, for any round: finds what it carries, and makes the `Loop` node."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

import torch

from exporter.errors import ExportError, UnsupportedError
from exporter.ir.graph import Binding, Block, Condition, Control, Node, Real, Value
from exporter.ir.interpret import Interpreter
from exporter.python import snapshot
from exporter.python.holders import ABSENT, Changes
from exporter.python.untraced import untraced
from exporter.tracer.control_flow.checkpoint import Checkpoint, Decision, Side
from exporter.tracer.control_flow.growing_list import grown_lists, packed, replace_list
from exporter.tracer.control_flow.item_form import ItemForm
from exporter.tracer.control_flow.loop_state import Carried, LoopState, Observed
from exporter.tracer.control_flow.merge_objects import Combine, Conflict, ObjectMerger
from exporter.tracer.control_flow.regions import Region
from exporter.tracer.core import failures, values
from exporter.tracer.core.context import Context
from exporter.tracer.core.retrace import Site
from exporter.tracer.core.slots import Content, OnConflict, Slot
from exporter.tracer.proxies import numbers
from shape_inference import Expr, Size, Symbol, Truth, algebra

_MOST_TRIES = 12
_MOST_PEELED = 2
_ROUNDS_OFF_THE_EXAMPLE = 8


@dataclasses.dataclass
class _RoundEnd:
    """The state at the end of a round."""

    again: Value
    changes: Changes
    turns_a_flag: bool = False
    lists: list[tuple[Sequence[object], ItemForm, list[Value]]] = dataclasses.field(default_factory=list)
    """The lists that grew, with the form and the types of a new item."""
    reassigned: list[tuple[object, Observed]] = dataclasses.field(default_factory=list)
    written: list[Observed] = dataclasses.field(default_factory=list)
    kept: list[Observed] = dataclasses.field(default_factory=list)
    """What is carried already, and was not reassigned."""
    stale: list[tuple[Slot, OnConflict]] = dataclasses.field(default_factory=list)


class FirstRoundDiffers(Exception):
    """A round turns a flag, which mostly marks the first. Nothing has been recorded, so that one can be written out."""


def _unroll(ctx: Context, site: Site, why: str) -> NoReturn:
    ctx.plan.unrolled_loops[site] = why
    ctx.retracer.now(f"a loop is written out, since {why}")


def _refuse_aliases(ctx: Context, site: Site, has_list: bool = False) -> NoReturn:
    if has_list and not ctx.plan.peeled_rounds[site]:
        ctx.plan.peeled_rounds[site] = 1
        ctx.retracer.now("a round of a loop is peeled off, since it may fill a list with tensors that later ones write")
    _unroll(ctx, site, "tensors or lists that the loop changes are also known by other names")


class _Round(Region[bool]):
    """The body of a loop, as a region."""

    def on_conflict(self) -> NoReturn:
        _refuse_aliases(self.ctx, self.site)

    def on_stuck(self, what: str) -> NoReturn:
        _unroll(self.ctx, self.site, f"each round changes {what}")

    def merge(self, decision: Decision, taken: Side, other: Side) -> Side:
        try:
            return super().merge(decision, taken, other)
        except Conflict as conflict:
            if conflict.grown:
                for side in (taken, other):
                    if grown_lists(self.checkpoint.snapshot, side.changes):
                        return side  # the loop sees the list grow, replaces it, and traces the body again
            raise


class Loop:
    """A loop of at most `rounds` rounds that starts if `going`. `body(round)` gives whether to go on.

    The body is traced with a symbolic index. Whatever it changed becomes a parameter, and it is traced again until
    nothing widens.
    """

    def __init__(
        self,
        ctx: Context,
        site: Site,
        rounds: Size | None,
        going: Truth,
        body: Callable[[int], bool],
        roots: Sequence[object],
        dead: Sequence[object],
        may_peel: bool = False,
    ) -> None:
        self._may_peel = may_peel
        self.ctx, self.site, self.rounds, self.going = ctx, site, rounds, going
        self.body, self.roots, self.dead = body, roots, dead
        key = (site, rounds, going, ctx.conditions.loop_depth)
        last = None if rounds is None else algebra.maximum(algebra.sub(rounds, 1), 0)
        self.index, self.index_param = ctx.recorder.once(
            key, lambda: (Symbol(ctx.recorder.name("i"), limit=last), Value(torch.int64, ()))
        )
        self.reads: dict[Value, Real] = {}
        self.state = LoopState(ctx, key, lambda: _refuse_aliases(ctx, site))

    def run(self) -> None:
        """Records the `Loop`, or finds out why not and traces the model again."""
        ctx, log = self.ctx, self.ctx.conditions.log
        ctx.session.skipper.require_real_values("the model has a loop")
        logged, is_on_example = len(log), ctx.recorder.on_example
        ctx.recorder.set_numbers({self.index: 0})
        for _ in range(_MOST_TRIES):
            del log[logged:]
            try:
                if (body := self._trace_round()) is not None:
                    return untraced(self._emit, body)
            except FirstRoundDiffers:
                del log[logged:]
                raise
            except Conflict as conflict:
                if ctx.plan.peeled_rounds[self.site] < _MOST_PEELED:
                    ctx.plan.peeled_rounds[self.site] += 1  # a first round often turns None or 0 into a tensor
                    ctx.retracer.now(f"a round of a loop is peeled off, since {conflict}")
                _unroll(ctx, self.site, f"from one round to the next, {conflict}")
            except Exception as error:
                ctx.take_over(error)
                if not is_on_example and not isinstance(error, ExportError) and not failures.is_deliberate(error):
                    # It may fail at made-up sizes only, and the example should still get its `Loop`.
                    ctx.failures.throw(UnsupportedError(f"a loop fails there: {failures.summary(error)}"))
                _unroll(ctx, self.site, f"the loop cannot be exported as one: {failures.summary(error)}")
        _unroll(ctx, self.site, "what the loop carries never settles")

    def _trace_round(self) -> Block | None:
        """Runs the body on the carried values so far, then widens those. Gives the body once nothing widens."""
        ctx, recorder, state = self.ctx, self.ctx.recorder, self.state
        state.is_stable = True
        outer_inputs = recorder.inputs
        recorder.inputs = outer_inputs.union([self.index], *(each.symbols for each in state.carried.values()))
        ctx.memory.loop_reads.append(self.reads)
        ctx.conditions.loop_depth += 1
        try:
            with Checkpoint(ctx, self.roots, self.dead) as start:
                in_range = True if self.rounds is None else algebra.lt(self.index, self.rounds)
                recorder.assume(algebra.all_of(self.going, in_range), True)
                untraced(state.fit_first_round)
                index = numbers.wrap(self.index)
                again = _Round(ctx, self.site, lambda: self.body(index), self.roots, self.dead, final=True).run()
                ctx.retracer.end_dry_run()
                ctx.copies.require_unchanged()
                end = untraced(self._observe, start, again)
                side = start.leave()
                start.snapshot.restore()
                if side.switches != start.empty_side().switches:
                    raise Conflict("grad mode or autocast is switched")
        finally:
            ctx.conditions.loop_depth -= 1
            ctx.memory.loop_reads.pop()
            recorder.inputs = outer_inputs
        if end.turns_a_flag and self._may_peel and not state.carried:
            raise FirstRoundDiffers
        untraced(self._widen, start, end)
        if not state.is_stable:
            return None
        recorder.draws = side.draws
        carried = list(state.carried.values())
        binds: list[Binding] = [(self.index, 0, "item")]
        binds += [(symbol, place, what) for place, each in enumerate(carried, 1) for symbol, _, what in each.binds]
        params = [self.index_param, *(each.param for each in carried)]
        return Block(
            params, side.nodes, [end.again, *(each.after_round.content.value for each in carried)], tuple(binds)
        )

    def _observe(self, start: Checkpoint, again: bool) -> _RoundEnd:
        """Reads what the round leaves behind, while its nodes are still there to be read."""
        state = self.state
        end = _RoundEnd(state.observe(again).content.value, start.live(start.snapshot.changes()))
        for grown, sample in grown_lists(start.snapshot, end.changes):
            sample = self.ctx.interception.resume(
                functools.partial(packed, sample, self.site in self.ctx.plan.mixing_loops)
            )
            form = ItemForm(sample, functools.partial(_refuse_aliases, self.ctx, self.site, has_list=True), self.site)
            end.lists.append((grown, form, [state.observe(leaf).content.value for leaf in form.leaves(sample)]))
        if end.lists:
            return end

        def note(before: object, after: object) -> object:
            end.turns_a_flag |= type(before) is bool and type(after) is bool
            if after is not ABSENT:
                end.reassigned.append((before, state.observe(after)))
            return after if before is ABSENT else before

        _merge_with_start(start, end.changes, note, None)
        if start.journal.rebound:
            raise Conflict("a tensor is reshaped in place")
        for slot in sorted(start.journal.contents, key=lambda slot: slot.born):
            if slot.content.stale:
                if slot.born < state.born:
                    end.stale.append((slot, slot.content.stale))
            elif not slot.is_surely_view and id(slot) not in state.carried:
                end.written.append(state.observe(slot))
        reassigned = {id(state.holder_of(before)) for before, _ in end.reassigned}
        end.kept = [state.observe(each.holder) for key, each in state.carried.items() if key not in reassigned]
        return end

    def _widen(self, start: Checkpoint, end: _RoundEnd) -> None:
        state = self.state
        for grown, form, types in end.lists:
            replace_list(self.ctx, start.snapshot, end.changes, grown, form, types)
        if end.lists:
            state.is_stable = False
            return
        for observed in end.kept:
            state.widen(state.carried[id(state.holder_of(observed.item))], observed)
        reassigned = iter(end.reassigned)

        def reassign(before: object, after: object) -> object:
            return before if after is ABSENT else state.reassign(*next(reassigned))

        snapshot.apply(_merge_with_start(start, end.changes, reassign, state.on_conflict))
        state.alias_variables(start.journal.born)
        if state.is_stable:  # until variables have slots of their own, a write through one seems to be to another
            initials = [state.before_the_loop(observed.slot) for observed in end.written]
            for observed, initial in zip(end.written, initials):
                state.add(Carried(observed.slot, initial, initial.value, observed))
        for slot, stale in end.stale:
            if slot.content.stale is None:
                state.is_stable = False
            self.ctx.memory.put(slot, slot.content._replace(stale=stale))

    def _emit(self, body: Block) -> None:
        ctx, recorder, carried = self.ctx, self.ctx.recorder, list(self.state.carried.values())
        args = (self.rounds, self.going, tuple(each.initial.value for each in carried))
        types = [(each.param.dtype, each.shape_after_loop()) for each in carried]
        key = (args, *body.params, *body.nodes, *body.results)
        node = recorder.find(key, lambda: recorder.typed(Control.LOOP, args, types, (body,)))
        reals = self._real_results(node)
        recorder.add(node, reals)
        again = body.results[0].constant
        runs_every_round = self.going is True and again is not None and bool(again)
        for each, value, real in zip(carried, node.outputs, reals):
            if not each.is_number:
                ctx.memory.put(each.holder, Content(value, real, each.holder.base_value))
            elif runs_every_round and self.rounds is not None and (step := self._step(each)) is not None:
                each.holder.node.expr = algebra.add(each.first_number, algebra.mul(step, self.rounds))
            else:
                number = values.item(ctx, Slot(Content(value, real)))
                is_count = each.holder.node.expr.lower == 0 and isinstance(number, Expr) and number.kind is int
                each.holder.node.expr = algebra.maximum(number, 0) if is_count else number
        text = f"while {self.going}" if self.rounds is None else f"{self.rounds} rounds"
        ctx.conditions.log.append(Condition(text, node.origin, "loop"))

    def _real_results(self, node: Node) -> Sequence[Real]:
        """Runs the finished loop in the interpreter."""
        recorder = self.ctx.recorder
        self.reads.update((each.initial.value, each.initial.real) for each in self.state.carried.values())
        outer = [value for value in self.reads if value.node is None or value.node in recorder.visible]
        tensors = {value: recorder.fitted(value, self.reads[value]) for value in outer}
        numbers = {symbol: number for symbol, number in recorder.numbers.items() if isinstance(symbol, Symbol)}
        if recorder.on_example:
            return Interpreter(tensors, numbers).node(node)
        try:
            return Interpreter(tensors, numbers, most_rounds=_ROUNDS_OFF_THE_EXAMPLE).node(node)
        except (RuntimeError, IndexError, ExportError):  # made-up values need not fit together, and any others will do
            return [each.after_round.content.real for each in self.state.carried.values()]

    def _step(self, counter: Carried) -> Size | None:
        """What an integer grows by in each round, if that is always the same."""
        own = counter.holder.node.expr
        if own.kind is not int:
            return None
        step = algebra.sub(counter.after_round.number, own)
        return step if self.ctx.recorder.knows(step) else None


def _merge_with_start(start: Checkpoint, changes: Changes, combine: Combine, on_conflict: OnConflict | None) -> Changes:
    """The changed state, with `combine(before, after)` for each tensor and number that the round replaced."""
    merger = ObjectMerger(combine, lambda _: False, on_conflict, share_leaves=False)
    before = start.snapshot.before
    return {key: (holder, merger.contents(holder, before(holder), new)) for key, (holder, new) in changes.items()}
