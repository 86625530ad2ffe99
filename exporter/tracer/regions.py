"""A region runs a piece of the model, replays it with each decision turned, and merges what the runs did."""

from __future__ import annotations

import contextvars
import dataclasses
import sys
from collections.abc import Callable, Hashable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from exporter.errors import ExportError
from exporter.ir.graph import Origin
from exporter.python import frames
from exporter.python import snapshot as state
from exporter.tracer.branches import merge_sides
from exporter.tracer.checkpoint import Checkpoint, Side
from exporter.tracer.pairing import Conflict
from exporter.tracer.session import Restart, Widen
from shape_inference import Expr, Facts, algebra

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

MOST_PATHS = 64
DEEPEST_NESTING = 24
"""Protobuf readers stop at 100 levels, and each subgraph takes three."""


class Decision(NamedTuple):
    condition: Expr
    truth: bool
    origin: Origin
    position: int
    """How many of the region's nodes came before."""
    facts: Facts
    resize: bool

    @property
    def holds(self) -> Any:
        return self.condition if self.truth else algebra.negate(self.condition)


class Region(Checkpoint):
    """A `shallow` region is one operator, in which no closer region is worth finding. When sides do not merge, a region
    hands its decisions to the one around it; a `final` one checks them instead.
    """

    def __init__(
        self,
        tracer: Tracer,
        site: Hashable,
        body: Callable[[], Any],
        roots: Sequence[Any] = (),
        dead: Sequence[Any] = (),
        *,
        shallow: bool = False,
        final: bool = False,
    ) -> None:
        super().__init__(tracer, () if shallow else (*roots, *contextvars.copy_context().values()), dead)
        self.site, self.shallow, self.final = site, shallow, final
        self.frame: FrameType | None = None
        self.is_open = False
        """Whether the running code depends on a decision of this region."""
        self.on_conflict = tracer.lessons.widening(site)
        """Called if a merged tensor later proves to need the aliasing that it had on one side."""
        self._body = body
        self._decisions: list[Decision] = []
        self._script: dict[Expr, Decision] = {}
        self._paths = 0

    def take(self, condition: Expr, natural: bool) -> bool:
        recorder = self.tracer.recorder
        scripted = self._script.get(condition)
        truth, resize = (scripted.truth, scripted.resize) if scripted else (natural, True)
        position = len(recorder.nodes) - self._start
        self._decisions.append(Decision(condition, truth, recorder.origin(), position, recorder.facts, resize))
        self.is_open = True
        was_genuine, change = recorder.genuine, recorder.assume(condition, truth, resize)
        if was_genuine and change and change.keys() <= self.tracer.lessons.axes:
            self.tracer.conditions.witnesses.append(change)
        return truth

    def run(self) -> Any:
        conditions = self.tracer.conditions
        self.frame = sys._getframe()
        outer_dormant, conditions.dormant = conditions.dormant, []
        conditions.regions.append(self)
        try:
            with self:
                side = self._follow([], keep_if_straight=True)
                if side.decisions:
                    side = self._complete(side, 0)
                    self.enter(side)
                    state.apply(side.changes)
        finally:
            conditions.regions.pop()
            conditions.dormant, self.frame = outer_dormant, None
        if side.error is not None:
            raise side.error
        return side.result

    def _follow(self, script: list[Decision], keep_if_straight: bool = False) -> Side:
        """Run the body once, taking these decisions first. Unless it met none, take back all that it did."""
        self._script = {decision.condition: decision for decision in script}
        self._paths += 1
        result = None
        error: Exception | None = None
        logged = len(self.tracer.conditions.log)
        while True:
            del self.tracer.conditions.log[logged:]
            self._decisions, self.is_open = [], False
            try:
                result = self._body()
            except Widen:
                self.leave()
                self.snapshot.restore()
                continue
            except Exception as failure:
                if self.tracer.lessons.explains(failure, self.tracer.recorder.root_frame):
                    raise Restart from None
                if not frames.is_deliberate(failure):
                    self.tracer.lessons.shortcuts.need_real_values()
                error = failure
            break
        if self.tracer.lessons.scouting and not keep_if_straight:
            raise Restart
        if (keep_if_straight and not self._decisions) or self.tracer.lessons.scouting:
            return dataclasses.replace(self._entry, result=result, error=error)
        if error is not None and frames.may_catch(self.tracer.recorder.root_frame, type(error), self.frame):
            error = self._give_up(Conflict("an error on it may be caught further up"))
        elif error is not None and self.tracer.recorder.genuine:
            raise error
        if [decision.holds for decision in self._decisions[: len(script)]] != [step.holds for step in script]:
            self._decisions, error = script, error or ExportError("the model does not repeat itself when run again")
        changes = self.live(self.snapshot.restore())
        return dataclasses.replace(self.leave(), changes=changes, decisions=self._decisions, result=result, error=error)

    def _complete(self, side: Side, settled: int) -> Side:
        """Merge into `side` the other answer to each of its decisions after the first `settled`."""
        decisions = side.decisions
        for depth in reversed(range(settled, len(decisions))):
            other = self._other_side(decisions[:depth], decisions[depth])
            self.is_open = depth > 0
            side = self._join(decisions[depth], side, other)
        return side

    def _other_side(self, before: list[Decision], decision: Decision) -> Side:
        conditions = self.tracer.conditions
        depth = conditions.loops + len(before) + sum(len(outer._decisions) for outer in conditions.regions[:-1])
        if self._paths >= MOST_PATHS or depth >= DEEPEST_NESTING:
            why = f"a region has over {MOST_PATHS} paths, or branches nest over {DEEPEST_NESTING} deep"
            return dataclasses.replace(self._entry, error=ExportError(why))
        logged = len(conditions.log)
        for resize in (True, False):
            del conditions.log[logged:]
            other = self._follow([*before, decision._replace(truth=not decision.truth, resize=resize)])
            if other.error is None or _is_precondition(other.error):
                break
        other = self._complete(other, len(before) + 1)
        if other.error is not None:
            del conditions.log[logged:]
        return other

    def _join(self, decision: Decision, taken: Side, other: Side) -> Side:
        if taken.error is None and other.error is None:
            try:
                if self.snapshot.has_iterator and not self.final:
                    raise Conflict("it may advance an iterator")
                return self.merge(decision, taken, other)
            except Conflict as conflict:
                other.error = self._give_up(conflict)
            except RuntimeError as error:  # a view could not be brought up to date at made-up sizes
                other.error = self._give_up(Conflict(summary(error)))
        if taken.error is not None and other.error is not None:
            return other if _is_precondition(taken.error) else taken
        if taken.error is not None:
            decision, taken, other = decision._replace(truth=not decision.truth), other, taken
        assert other.error is not None
        if _is_precondition(other.error):
            self.tracer.conditions.assumed(decision.holds, decision.origin)
            return taken
        why = f"the other side cannot be exported: {summary(other.error)}"
        check = self.tracer.conditions.checker(decision.holds, decision.origin, why)
        if check not in taken.nodes:
            taken.nodes.insert(decision.position, check)
        return taken

    def merge(self, decision: Decision, taken: Side, other: Side) -> Side:
        return self.tracer.handle(lambda _: merge_sides(self, decision, taken, other))

    def _give_up(self, conflict: Conflict) -> Exception:
        if self.final:
            return conflict
        self.tracer.lessons.transparent.add(self.site)
        raise Widen


def _is_precondition(error: Exception) -> bool:
    return error.__traceback__ is not None and frames.is_deliberate(error)


def summary(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def explore(tracer: Tracer, site: Hashable, body: Callable[[], Any]) -> Any:
    """Run the inside of one operator as a region."""
    return body() if site in tracer.lessons.transparent else Region(tracer, site, body, shallow=True).run()
