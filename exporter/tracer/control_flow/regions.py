"""A region runs a piece of the model, replays it with each decision turned, and merges what the runs did."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Generic, NoReturn, TypeVar, cast

from exporter.errors import ExportError
from exporter.ir.graph import Control
from exporter.ir.liveness import has_check
from exporter.python import frames, reach, snapshot
from exporter.python.holders import Changes
from exporter.python.untraced import untraced
from exporter.tracer.control_flow.checkpoint import Checkpoint, Decision, Side
from exporter.tracer.control_flow.merge import merge_sides
from exporter.tracer.control_flow.merge_objects import Conflict
from exporter.tracer.core import failures
from exporter.tracer.core.context import Context
from exporter.tracer.core.failures import is_deliberate, summary
from exporter.tracer.core.retrace import Hoist, Site
from exporter.tracer.proxies.numbers import Unhashable
from exporter.tracer.proxies.sequences import Unmaterialized
from shape_inference import Expr, Truth, algebra, symbols

Result = TypeVar("Result")

MOST_PATHS = 64
MOST_RECURSIVE_PATHS = 128
MOST_DETOURS = 500
"""How often one condition is turned off the example's path. Nested loops and branches multiply that."""
_SHALLOW_LEVELS = 3
"""How much deeper than the example a recursion goes if it calls itself more than once."""
DEEPEST_NESTING = 16
"""Older ONNX Runtime takes nearly twice as long to load each further level."""


class Region(Generic[Result]):
    """A piece of the model that can be run several times from one checkpoint.

    When its sides do not merge, a region hands its decisions to the one around it; a `final` one checks them instead.
    """

    def __init__(
        self,
        ctx: Context,
        site: Site,
        body: Callable[[], Result],
        roots: Sequence[object] = (),
        dead: Sequence[object] = (),
        *,
        is_operator: bool = False,
        final: bool = False,
        merges_flags: bool = False,
    ) -> None:
        self.ctx, self.site, self.is_operator, self.final = ctx, site, is_operator, final
        self.roots, self._merges_flags = roots, merges_flags or final
        self.checkpoint = Checkpoint(ctx, (*roots, *reach.context_values()) if roots else (), dead)
        self.frame: FrameType | None = None
        self.depth = 0
        self._body = body
        self._decisions: list[Decision] = []
        self._script: dict[Expr, Decision] = {}
        self._paths = self._recursive_paths = 0

    def take(self, condition: Expr, natural: bool) -> bool:
        """Answers a condition: as the script says, or else as the numbers on this path do."""
        ctx, recorder = self.ctx, self.ctx.recorder
        scripted = self._script.get(condition)
        truth, resize = (scripted.truth, scripted.resize) if scripted else (natural, True)
        position = len(recorder.nodes) - self.checkpoint.start
        self._decisions.append(Decision(condition, truth, ctx.origin, position, recorder.facts, resize))
        self.depth = len(self._decisions)
        was_on_example, change = recorder.on_example, recorder.assume(condition, truth, resize)
        if was_on_example and change and change.keys() <= ctx.plan.axes:
            ctx.conditions.witnesses.append(cast(dict, change))
        return truth

    def on_conflict(self) -> NoReturn:
        """Called if a merged tensor later proves to need the aliasing that it had on one side."""
        self.ctx.plan.inlined_regions.add(self.site)
        self.ctx.retracer.now("the sides of an earlier condition cannot be merged where they end")

    def on_stuck(self, what: str) -> NoReturn:
        """Called if a run has changed something that cannot be put back for the next."""
        self.ctx.plan.inlined_regions.add(self.site)
        self.ctx.retracer.now(f"a condition changes {what}, which cannot be put back")

    def run(self) -> Result:
        conditions = self.ctx.conditions
        self.ctx.failures.raise_noted()  # what the model swallowed earlier is not this region's to deal with
        self.frame = sys._getframe()
        outer_sites, conditions.inactive_sites = conditions.inactive_sites, []
        conditions.regions.append(self)
        try:
            with self.checkpoint:
                side = self._follow([])
                if side.decisions:
                    side = self._complete(side, 0)
                    self.checkpoint.enter(side)
                    snapshot.apply(side.changes)
        finally:
            conditions.regions.pop()
            conditions.inactive_sites, self.frame = outer_sites, None
        if side.error is not None:
            self.ctx.failures.note(side.error)
            raise side.error
        return cast(Result, side.result)

    def _follow(self, script: list[Decision]) -> Side:
        """Runs the body once, taking these decisions first. Unless it met none, takes back all that it did."""
        ctx, checkpoint = self.ctx, self.checkpoint
        self._script = {decision.condition: decision for decision in script}
        self._paths += 1
        result, error = self._run_body()
        if script:
            ctx.retracer.end_dry_run()
        elif not self._decisions or ctx.retracer.is_dry_run:
            return checkpoint.empty_side(result, error)
        is_refusal = isinstance(error, ExportError) and not isinstance(error, failures.ModelExit)
        if error is not None and not is_refusal and ctx.catching.is_caught(type(error), self.frame):
            error = self._give_up(Conflict("an error on it may be caught further up"))
        elif error is not None and ctx.recorder.on_example:
            ctx.failures.note(error)
            raise error
        if [decision.holds for decision in self._decisions[: len(script)]] != [step.holds for step in script]:
            self._decisions, error = script, error or ExportError("the model does not repeat itself when run again")
        changes = checkpoint.live(self._restore_objects())
        side = checkpoint.leave()
        if id(error) in ctx.failures.certain and any(map(has_check, side.nodes)):  # it may follow from what they assume
            del ctx.failures.certain[id(error)]
        return dataclasses.replace(side, changes=changes, decisions=self._decisions, result=result, error=error)

    def _restore_objects(self) -> Changes:
        changes = self.checkpoint.snapshot.restore()
        if self.checkpoint.snapshot.stuck:
            self.on_stuck(self.checkpoint.snapshot.stuck[0])
        return changes

    def _run_body(self) -> tuple[object, Exception | None]:
        log = self.ctx.conditions.log
        logged = len(log)
        while True:
            del log[logged:]
            self._decisions, self.depth = [], 0
            try:
                return self._call_body(), None
            except Hoist as hoist:
                self.ctx.failures.forget(hoist)
                self.checkpoint.leave()
                self._restore_objects()
            except Exception as error:
                _retrace_if_avoidable(self.ctx, error)
                return None, error

    def _call_body(self) -> Result:
        """Whatever the model did after it swallowed an error of ours counts for nothing."""
        try:
            result = self._body()
        except SystemExit as exit:
            message = f"The model ends the program at {frames.origin_of_error(exit)}, with status {exit.code}."
            raise failures.ModelExit(message) from exit
        except Exception:
            self.ctx.failures.raise_noted()
            raise
        self.ctx.failures.raise_noted()
        return result

    def _complete(self, side: Side, settled: int) -> Side:
        """Merges into `side` the other answer to each of its decisions after the first `settled`."""
        decisions = side.decisions
        for depth in reversed(range(settled, len(decisions))):
            other = self._other_side(decisions[:depth], decisions[depth])
            self.depth = depth
            side = self._join(decisions[depth], side, other)
        return side

    def _other_side(self, before: list[Decision], decision: Decision) -> Side:
        conditions = self.ctx.conditions
        nesting = conditions.loop_depth + len(before) + sum(outer.depth for outer in conditions.regions[:-1])
        if self._paths >= MOST_PATHS or nesting >= DEEPEST_NESTING:
            why = f"a region has over {MOST_PATHS} paths, or branches nest over {DEEPEST_NESTING} deep"
            return self.checkpoint.empty_side(error=ExportError(why))
        if not self._may_recurse():
            why = f"a recursion would have over {MOST_RECURSIVE_PATHS} paths that the example does not take"
            return self.checkpoint.empty_side(error=ExportError(why))
        if not self._may_detour(decision):
            why = f"it would be traced over {MOST_DETOURS} times on paths that the example does not take"
            return self.checkpoint.empty_side(error=ExportError(why))
        self.ctx.retracer.count_replay(decision.origin)
        logged = len(conditions.log)
        for resize in (True, False):
            del conditions.log[logged:]
            other = self._follow([*before, decision.turned()._replace(resize=resize)])
            if other.error is None or is_deliberate(other.error) or id(other.error) in self.ctx.failures.certain:
                break
        else:
            self._undo_loose_merge(decision, other)
        other = self._complete(other, len(before) + 1)
        if other.error is not None:
            del conditions.log[logged:]
        return other

    def _undo_loose_merge(self, decision: Decision, failed: Side) -> None:
        """An earlier `If` on the same condition hands both sides the shapes that the example's side gave it."""
        node, undo = self.ctx.conditions.loose_merges.get(decision.holds, (None, None))
        if undo is not None and (node in self.ctx.recorder.visible or node in failed.nodes):
            undo()

    def _may_detour(self, decision: Decision) -> bool:
        """The answer holds for a whole trace, since a replay has to record what the first run did."""
        if self.checkpoint.empty_side().on_example:
            return True
        ctx, origin = self.ctx, decision.origin
        if origin in ctx.plan.without_detours:
            return False
        ctx.retracer.detours[origin] += 1
        if ctx.retracer.detours[origin] > MOST_DETOURS:
            ctx.plan.without_detours.add(origin)
            ctx.retracer.now("a condition is met too often where the example does not go", origin)
        return True

    def _may_recurse(self) -> bool:
        """Counts a path against the outermost region of the same statement, if the example does not even get here."""
        if self.checkpoint.empty_side().on_example:
            return True
        ctx = self.ctx
        calls = [each for each in ctx.conditions.regions if isinstance(each, Region) and each.site == self.site]
        is_shallow = self.site in ctx.plan.shallow_recursions
        if is_shallow and sum(not each.checkpoint.empty_side().on_example for each in calls) > _SHALLOW_LEVELS:
            return False
        calls[0]._recursive_paths += 1
        if calls[0]._recursive_paths > MOST_RECURSIVE_PATHS and len(calls) > _SHALLOW_LEVELS and not is_shallow:
            ctx.plan.shallow_recursions.add(self.site)
            ctx.retracer.now("a recursion spends all its paths on a few deep calls")
        return calls[0]._recursive_paths <= MOST_RECURSIVE_PATHS

    def _join(self, decision: Decision, taken: Side, other: Side) -> Side:
        certain = self.ctx.failures.certain
        if taken.error is None and other.error is None:
            try:
                self._hoist_checks(decision, taken, other)
                return self.merge(decision, taken, other)
            except Conflict as conflict:
                self.ctx.failures.forget(conflict)
                other.error = self._give_up(conflict)
            except RuntimeError as error:  # a view could not be brought up to date at made-up sizes
                other.error = self._give_up(Conflict(summary(error)))
        if taken.error is not None and other.error is not None:
            if id(taken.error) in certain or id(other.error) in certain:
                return other if id(taken.error) in certain else taken
            return other if is_deliberate(taken.error) else taken
        if taken.error is not None:
            decision, taken, other = decision.turned(), other, taken
        assert other.error is not None
        conditions, holds, origin = self.ctx.conditions, decision.holds, decision.origin
        if id(other.error) in certain:
            conditions.log_precondition(holds, origin)
            return taken
        if is_deliberate(other.error):
            # The error need not follow from this decision: a proxy may have failed some test. So the file checks too.
            conditions.log_precondition(holds, origin)
            message = f"{origin} assumes {holds}: the model raises {type(other.error).__name__} otherwise"
            check = conditions.failing_node(holds, origin, message)
        else:
            check = conditions.check_node(holds, origin, f"the other side cannot be exported: {summary(other.error)}")
        if check not in taken.nodes:
            taken.nodes.insert(decision.position, check)
        return taken

    def _hoist_checks(self, decision: Decision, taken: Side, other: Side) -> None:
        """What both sides compute comes before the `If`, and a check must come before whatever it guards."""
        recorder, shared = self.ctx.recorder, set(taken.nodes) & set(other.nodes)
        earlier = shared.intersection(taken.nodes[: decision.position])
        for side, is_skipped in ((taken, decision.turned().holds), (other, decision.holds)):
            last_shared = max((at for at, node in enumerate(side.nodes) if node in shared), default=0)
            for node in side.nodes[:last_shared]:
                if node.op is not Control.CHECK or node in shared:
                    continue
                condition, message = cast(tuple[Truth, str], node.args)
                if all(recorder.knows(each) or recorder.definers.get(each) in earlier for each in symbols(condition)):
                    side.nodes.remove(node)
                    check = self.ctx.conditions.failing_node(
                        algebra.any_of(is_skipped, condition), node.origin, message
                    )
                    for each in (taken, other):
                        each.nodes.insert(decision.position, check)
                    shared.add(check)

    def merge(self, decision: Decision, taken: Side, other: Side) -> Side:
        on_conflict = None if self.site is None else self.on_conflict
        return untraced(merge_sides, self.checkpoint, decision, (taken, other), self._merges_flags, on_conflict)

    def _give_up(self, conflict: Conflict) -> Exception:
        if not self.final:
            self.ctx.plan.inlined_regions.add(self.site)
            self.ctx.failures.throw(Hoist())
        return conflict


def _retrace_if_avoidable(ctx: Context, error: Exception) -> None:
    """Traces again if a proxy or a skipped computation may have caused the error, and raises if it is our bug."""
    plan, retracer = ctx.plan, ctx.retracer
    if ctx.catching.is_probing:
        raise error
    if isinstance(error, Unhashable) and error.line not in plan.plain_lines:
        if ctx.catching.has_handler([TypeError]) and not ctx.catching.is_caught_blindly(TypeError):
            return
        plan.plain_lines.add(error.line)
        retracer.now("a size is used as a key", frames.origin_of_error(error))
    retrace_if_rejected(ctx, error)
    ctx.take_over(error)
    if not is_deliberate(error):
        ctx.session.skipper.require_real_values("an operation failed")


def retrace_if_rejected(ctx: Context, error: BaseException) -> None:
    """Traces again, with plain numbers and text for it, if compiled code may have turned down a proxy."""
    plan, retracer = ctx.plan, ctx.retracer
    if failures.may_be_rejection(error) or isinstance(error, Unmaterialized):
        start = frames.traceback_of(error)[0].tb_frame
        if ctx.session.lines.mark(ctx.recorder.root_frame, outwards=False, is_dry_run=retracer.is_dry_run, start=start):
            retracer.now("compiled code may not accept a symbolic number", frames.origin_of_error(error))
    if isinstance(error, TypeError) and not ctx.text_lines <= plan.plain_lines:
        plan.plain_lines |= ctx.text_lines
        retracer.now("compiled code may not accept text that holds a size", frames.origin_of_error(error))


def explore_operator(ctx: Context, site: Site, body: Callable[[], Result]) -> Result:
    """Runs the inside of one operator as a region."""
    return body() if site in ctx.plan.inlined_regions else Region(ctx, site, body, is_operator=True).run()
