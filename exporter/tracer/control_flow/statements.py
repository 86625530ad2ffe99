"""What rewritten Python calls in place of its own statements and loops. With no tracer about, it does as they did."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from types import CellType
from typing import Any, TypeVar

import torch

from exporter.python.holders import ABSENT
from exporter.tracer.control_flow.counters import Count
from exporter.tracer.control_flow.early_exit import taken_unnoticed
from exporter.tracer.control_flow.loops import FirstRoundDiffers, Loop
from exporter.tracer.control_flow.regions import Region
from exporter.tracer.core.context import Context, active
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.sequences import SymbolicList, is_varying
from shape_inference import Expr, algebra

Result = TypeVar("Result")
Names = tuple[str, ...]
Ending = tuple[int, object]
"""How a round ends, which is one of the next three, and the value to return, if any."""
NEXT, BREAK, RETURN = range(3)

WORTH_ROLLING = 8
"""A constant number of rounds or items up to this is written out."""
_MOST_GUARDED_ROUNDS = 256


def ended(how: int) -> Ending:
    return how, ABSENT


def exploring() -> Context | None:
    """The running trace, unless it is a dry run."""
    ctx = active.context
    return None if ctx is None or ctx.retracer.is_dry_run else ctx


def cells_of(function: Callable[..., object], names: Iterable[str]) -> list[CellType]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    return [cells[name] for name in names if name in cells]


def note_tested(body: Callable[[], object], names: Iterable[str]) -> None:
    """Notes the variables of which a function may ask whether they are bound, by catching the error."""
    if (ctx := exploring()) is not None:
        ctx.conditions.tested_variables |= {id(cell): cell for cell in cells_of(body, names)}


def statement(site: Site, body: Callable[[], Result], dead: Names, is_innermost: bool) -> Result:
    """Runs a statement that holds a condition. `dead` are the variables that it assigns and nothing reads later."""
    return _region(site, body, cells_of(body, dead), is_innermost)


def _region(
    site: Site, body: Callable[[], Result], dead: list[CellType], is_needed: bool, merges_flags: bool = False
) -> Result:
    ctx = exploring()
    if ctx is None or site in ctx.plan.inlined_regions:
        return body()
    if is_needed or site in ctx.plan.active_regions:
        return Region(ctx, site, body, [body], dead, merges_flags=merges_flags).run()
    inactive = ctx.conditions.inactive_sites
    inactive.append(site)
    try:
        return body()
    finally:
        inactive.pop()


def _is_undecided(condition: bool) -> bool:
    ctx, truth = exploring(), numbers.expression(condition)
    return ctx is not None and isinstance(truth, Expr) and ctx.recorder.facts.settle(truth) is None


def _as_in_example(site: Site, condition: bool) -> bool:
    """For a loop that is written out round by round: checks that it goes as it does for the example."""
    ctx, truth = exploring(), numbers.expression(condition)
    if ctx is not None and _is_undecided(condition):
        why = ctx.plan.unrolled_loops.get(site, f"the loop has not ended after {_MOST_GUARDED_ROUNDS} rounds")
        ctx.conditions.check(truth if ctx.conditions.example(truth) else algebra.negate(truth), why)
    return bool(condition)


@acts_for_model
def for_loop(site: Site, items: Any, body: Callable[[object], Ending], dead: Names, is_innermost: bool) -> Ending:
    """Runs a `for` loop: as a `Loop` if its length varies, or if a long one may end early; otherwise round by round."""
    ctx, ending, cells = exploring(), ended(NEXT), cells_of(body, dead)
    if ctx is not None and is_varying(items):
        rows = items if isinstance(items, SymbolicList) else items.unbind()
        if isinstance(rows, SymbolicList):
            if site not in ctx.plan.unrolled_loops:
                return _roll_over(ctx, site, rows.copy(), body, cells, ending)
            items = map(rows.item, range(ctx.conditions.pin(rows.size, ctx.plan.unrolled_loops[site])))
    guarded_rounds = 0
    taken = items
    if ctx is not None:
        taken = taken_unnoticed(ctx, (site, "round"), items, lambda: _is_undecided(ending[0] == NEXT))
    for position, item in enumerate(taken):
        may_have_ended = _is_undecided(ending[0] == NEXT)
        if ctx is not None and site not in ctx.plan.unrolled_loops:
            ends_unevenly = may_have_ended or (site, "round") in ctx.plan.inlined_regions
            if ends_unevenly and (rest := _rest_of_count(items, position, item)) is not None:
                return _roll_over(ctx, site, rest, body, cells, ending)
        if may_have_ended:
            guarded_rounds += 1
        if guarded_rounds > _MOST_GUARDED_ROUNDS and not _as_in_example(site, ending[0] == NEXT):
            break
        ending = _region((site, "round"), _unless_ended(ending, body, item), cells, is_innermost or may_have_ended)
        if not _is_undecided(ending[0] == NEXT) and ending[0] != NEXT:
            break
    return ending


def _unless_ended(ending: Ending, body: Callable[[object], Ending], item: object) -> Callable[[], Ending]:
    return lambda: body(item) if ending[0] == NEXT else ending


def _rest_of_count(items: object, position: int, item: int) -> SymbolicList | None:
    """The rest of a long `range` or a `count`, from `item` on."""
    if type(items) is range and len(items) - position > WORTH_ROLLING:
        return SymbolicList(len(items) - position, lambda i: item + i * items.step)
    if type(items) is Count:
        items.value = item
        return SymbolicList(None, lambda _: next(items))
    return None


def _roll_over(
    ctx: Context,
    site: Site,
    items: SymbolicList,
    body: Callable[[object], Ending],
    dead: Sequence[CellType],
    ending: Ending,
) -> Ending:
    peeled = ctx.plan.peeled_rounds[site]
    for position in range(peeled):
        if ending[0] != NEXT or (items.length is not None and items.length <= position):
            return ending
        ending = _region((site, "peeled"), functools.partial(body, items.item(position)), list(dead), True)
    progress = [ending]

    def one_round(index: int) -> bool:
        progress[0] = body(items.item(index + peeled))
        return progress[0][0] == NEXT

    rounds = None if items.length is None else algebra.maximum(algebra.sub(items.size, peeled), 0)
    going = numbers.expression(ending[0] == NEXT)
    if rounds != 0 and going is not False:
        Loop(ctx, site, rounds, going, one_round, [body, progress, items], dead).run()
    return progress[0]


@acts_for_model
def _as_number(test: Any) -> int:
    """A truth value as 1 or 0, without asking which. Unlike flags, numbers merge."""
    if active.context is None or not (isinstance(test, torch.Tensor) or numbers.is_symbolic(test)):
        return int(bool(test))
    return numbers.wrap(algebra.to_int(algebra.to_bool(numbers.expression(test.item()))))


def while_loop(
    site: Site, test: Callable[[], object], body: Callable[[], Ending], dead: Names, is_innermost: bool
) -> Ending:
    """Runs a `while` loop: round by round until its test is undecided, and as a `Loop` from there."""
    progress, cells = [ended(NEXT)], cells_of(body, dead)

    def goes_on() -> bool:
        return _region((site, "test"), lambda: _as_number(test()) if progress[0][0] == NEXT else 0, [], True) != 0

    def one_round(_: int) -> bool:
        progress[0] = body()
        return goes_on()

    going, peeled = goes_on(), 0
    while True:
        ctx = exploring()
        if ctx and site in ctx.plan.unrolled_loops:
            going = _as_in_example(site, going)
        elif ctx and going is not False and (_is_undecided(going) or (site, "round") in ctx.plan.inlined_regions):
            if peeled == ctx.plan.peeled_rounds[site]:
                roots = [test, body, progress]
                try:
                    Loop(ctx, site, None, numbers.expression(going), one_round, roots, cells, not peeled).run()
                    break
                except FirstRoundDiffers:
                    ctx.plan.peeled_rounds[site] = 1
            peeled += 1
        if not going:
            break
        if ctx and peeled and site not in ctx.plan.unrolled_loops:
            progress[0] = _region((site, "peeled"), body, cells, True, merges_flags=True)
        else:
            progress[0] = _region((site, "round"), body, cells, is_innermost)
        going = goes_on()
    return progress[0]
