"""Runs a loop over a generator inside out: the generator calls the loop's body where it would yield.

So the generator's own loops and branches can be traced, with the body inside them, in the order that Python has.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from types import CellType, GeneratorType
from typing import NoReturn

from exporter.python import holders
from exporter.tracer.control_flow.early_exit import is_shared
from exporter.tracer.control_flow.statements import NEXT, Ending, Names, cells_of, ended, statement
from exporter.tracer.core.context import Context, active
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.proxies import numbers

Push = Callable[[object], bool]
"""Takes an item, and gives whether another is wanted."""
PUSH = ".push"
"""The variable in which a rewritten generator keeps that."""


class _Handover(threading.local):
    push: Push | None = None


_handover = _Handover()


def take_consumer() -> Push | None:
    """Called by a rewritten generator as it starts. Without one, it yields as usual."""
    push, _handover.push = _handover.push, None
    return push


def can_push(items: object) -> bool:
    """Whether this is a rewritten generator that has not started."""
    if type(items) is not GeneratorType or PUSH not in items.gi_code.co_cellvars or (ctx := active.context) is None:
        return False
    return inspect.getgeneratorstate(items) == inspect.GEN_CREATED and _place(items) not in ctx.plan.plain_lines


def _place(generator: GeneratorType[object, None, object]) -> Site:
    return generator.gi_code.co_filename, generator.gi_code.co_firstlineno, "generator"


@acts_for_model
def run(
    ctx: Context, site: Site, items: GeneratorType[object, None, object], body: Callable[[object], Ending], dead: Names
) -> Ending:
    """`for item in items: body(item)`."""
    progress, cells, place = [ended(NEXT)], cells_of(body, dead), _place(items)

    def push(item: object) -> bool:
        before = [holders.contents(cell) for cell in cells]
        progress[0] = statement((site, "round"), lambda: body(item), dead, False)
        for cell, contents in zip(cells, before):  # the generator's loops would carry them
            holders.fill(cell, contents)
        return progress[0][0] == NEXT

    def yield_as_usual() -> NoReturn:
        ctx.plan.plain_lines.add(place)
        ctx.retracer.now("a generator may be resumed after the loop over it")

    _handover.push = push
    try:
        next(items, None)
    except Exception as error:
        is_converted = type(error) is RuntimeError and isinstance(error.__cause__, StopIteration)
        if not ctx.catching.is_probing and (is_converted or is_shared(ctx, [items])):
            yield_as_usual()
        raise
    if numbers.expression(progress[0][0] == NEXT) is not True and _can_be_resumed(ctx, items, cells):
        yield_as_usual()
    return progress[0]


def _can_be_resumed(ctx: Context, items: object, dead: list[CellType]) -> bool:
    names = [cell for cell in dead if holders.contents(cell)[0] is items]
    for cell in names:
        cell.cell_contents = None
    try:
        return is_shared(ctx, [items])
    finally:
        for cell in names:
            cell.cell_contents = items
