"""Find the lists that a loop's body makes longer, and put a `GrowingList` in the place of each."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from exporter.ir.graph import Value
from exporter.python import frames
from exporter.python import snapshot as state
from exporter.tracer.branches import common_list
from exporter.tracer.lists import Form, GrowingList

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer


def grown_lists(snapshot: state.Snapshot, changes: state.Changes) -> list[tuple[Any, Any]]:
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


def replace_list(
    tracer: Tracer, snapshot: state.Snapshot, changes: state.Changes, plain: Any, form: Form, types: list[Value]
) -> None:
    grown = GrowingList(
        tracer, form, [common_list(value, value, tracer.recorder.knows) for value in types], type(plain) is tuple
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
    variables = (list(frame.f_locals.values()) for frame in frames.stack(tracer.recorder.root_frame))
    if id(plain) in changes and plain in state.Snapshot(*variables):
        form.on_conflict()  # a caller still holds the plain list, out of our reach
