"""Proxies that are two objects here, but may be one tensor when the model is not traced.

A merged tensor is one of its sources, and two reads of a list whose length varies may give the same item. Values and
memory are followed through that. What belongs to the object is not: `is`, `id`, its attributes and its shape.
"""

from __future__ import annotations

from collections.abc import Sequence

from exporter.tracer.core.slots import Memory, OnConflict, Slot, Twin, add_may_alias


def add_twins(slot: Slot, sources: Sequence[Slot], on_conflict: OnConflict) -> None:
    """Notes that `slot` is one of the `sources` on each path."""
    add_may_alias(slot, sources, on_conflict)
    mark_twins((slot, *sources), Twin(on_conflict))


def mark_twins(slots: Sequence[Slot], twin: Twin) -> None:
    for slot in slots:
        if slot.twin is None or not slot.twin.is_view:
            slot.twin = twin


def require_own_object(slot: Slot) -> None:
    """Called before the model changes or asks something that a twin would share."""
    if slot.twin and (slot.twin.is_view or any(owner.may_alias for owner in slot.owners())):
        slot.twin.on_conflict()


def leave_twins_behind(memory: Memory, slot: Slot) -> None:
    """Called before a change that only matters to a twin if the model uses that again, as one of its history."""
    if slot.twin and slot.twin.is_view:
        slot.twin.on_conflict()
    elif slot.twin:
        memory.make_aliases_stale(slot)


def require_distinct(a: Slot, b: Slot) -> None:
    """Called before two proxies are said to be different objects."""
    if a.twin is None or b.twin is None:
        return
    theirs = set(b.owners())
    if a.twin.is_view and b.twin.is_view and not theirs.isdisjoint(a.owners()):
        a.twin.on_conflict()
    for owner in a.owners():
        if not theirs.isdisjoint(owner.possible_aliases()):
            (b if a.twin.is_view else a).twin.on_conflict()  # type: ignore[union-attr]
