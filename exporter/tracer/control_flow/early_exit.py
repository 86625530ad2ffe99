"""Takes items for a loop that is written out and may have ended already, which the model must not be able to notice."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from exporter.python import frames, objects
from exporter.python.compiled_state import GeneratorFrame, Pickled
from exporter.python.holders import ABSENT
from exporter.python.iterators import advanced_with
from exporter.python.snapshot import Snapshot
from exporter.tracer.control_flow.checkpoint import Checkpoint
from exporter.tracer.core.context import Context
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site


@acts_for_model
def taken_unnoticed(
    ctx: Context, site: Site, items: Iterable[object], may_have_ended: Callable[[], bool]
) -> Iterator[object]:
    """The items. If taking one too many could show, the region `site` stops merging, so that the loop really ends."""

    def give_up(why: str) -> NoReturn:
        ctx.plan.inlined_regions.add(site)
        ctx.retracer.now(f"a loop that may end early {why}")

    iterator, is_private = iter(items), False
    while True:
        if not may_have_ended():
            item = next(iterator, ABSENT)
        else:
            sources = list(advanced_with(iterator).values())
            if not is_private and is_shared(ctx, sources):
                give_up("shares its iterator")
            is_private = True
            item = _next_without_effects(ctx, iterator, sources, give_up)
        if item is ABSENT:
            return
        yield item


def is_shared(ctx: Context, sources: list[object]) -> bool:
    """Whether the model can reach one of these other than through the running loop."""
    stack = (frame for frame in frames.stack(ctx.recorder.root_frame) if frames.role_of(frame) is frames.Role.MODEL)
    variables = (list(frame.f_locals.values()) for frame in stack)
    reachable = Snapshot(*variables, within=ctx.session.snapshot)
    return any(source in reachable for source in sources)


@acts_for_model
def _next_without_effects(
    ctx: Context, iterator: Iterator[object], sources: list[object], give_up: Callable[[str], NoReturn]
) -> object:
    only_look_up = (type(each) in (enumerate, zip) or hasattr(each, "__length_hint__") for each in sources)
    if all(only_look_up):
        return next(iterator, ABSENT)
    with Checkpoint(ctx, [iterator], ()) as start:
        item = next(iterator, ABSENT)
    own = {id(part) for source in sources for part in (source, objects.instance_dict(source))}
    changed = (
        holder.owner if isinstance(holder, Pickled | GeneratorFrame) else holder
        for holder, _ in start.snapshot.changes().values()
    )
    if start.journal.contents or start.journal.rebound or not own.issuperset(map(id, changed)):
        give_up("has an iterator with effects")
    return item
