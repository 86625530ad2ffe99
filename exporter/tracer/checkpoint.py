"""A point in a trace to come back to, and what a path did since."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from exporter.ir.graph import Node
from exporter.python import snapshot as state
from exporter.tracer import memory
from shape_inference import Facts

if TYPE_CHECKING:
    from exporter.tracer.regions import Decision
    from exporter.tracer.tracer import Tracer


@dataclasses.dataclass
class Side:
    """What one path through a region did, or several paths merged."""

    nodes: list[Node]
    facts: Facts
    numbers: dict[Any, Any]
    genuine: bool
    draws: int
    writes: dict[Any, Any]
    changes: state.Changes = dataclasses.field(default_factory=dict)
    decisions: list[Decision] = dataclasses.field(default_factory=list)
    result: Any = None
    error: Exception | None = None


class Checkpoint:
    """`roots` reach all the Python state that can change, and `dead` are variables that nothing reads later."""

    def __init__(self, tracer: Tracer, roots: Sequence[Any], dead: Sequence[Any]) -> None:
        self.tracer = tracer
        self.snapshot = state.Snapshot(*roots)
        self.journal = memory.Journal(next(memory.clock), {})
        recorder = tracer.recorder
        self._dead = {id(cell) for cell in dead}
        self._start = len(recorder.nodes)
        self._entry = Side([], recorder.facts, recorder.numbers, recorder.genuine, recorder.draws, {})

    def __enter__(self) -> Self:
        self.tracer.memory.journals.append(self.journal)
        return self

    def __exit__(self, *_: object) -> None:
        journals = self.tracer.memory.journals
        journals.pop()
        for holder, held in self.journal.undo.items() if journals else ():
            if (holder if isinstance(holder, memory.Slot) else held).born < journals[-1].born:
                journals[-1].undo.setdefault(holder, held)

    def live(self, changes: state.Changes) -> state.Changes:
        return {key: change for key, change in changes.items() if key not in self._dead}

    def leave(self) -> Side:
        """Take back the nodes and writes of the current path, and return them."""
        recorder, undo, entry = self.tracer.recorder, self.journal.undo, self._entry
        writes = {holder: holder.held for holder in undo}
        side = Side(
            recorder.cut(self._start), recorder.facts, recorder.numbers, recorder.genuine, recorder.draws, writes
        )
        for holder, held in undo.items():
            holder.held = held
        undo.clear()
        recorder.facts, recorder.genuine, recorder.draws = entry.facts, entry.genuine, entry.draws
        recorder.numbers = dict(entry.numbers)
        return side

    def enter(self, side: Side) -> None:
        recorder = self.tracer.recorder
        recorder.extend(side.nodes)
        recorder.facts, recorder.numbers, recorder.genuine = side.facts, side.numbers, side.genuine
        recorder.draws = side.draws
        for holder, held in side.writes.items():
            self.tracer.memory.put(holder, held)

    @contextlib.contextmanager
    def visiting(self, side: Side) -> Iterator[None]:
        """Add to a side's nodes and writes."""
        self.enter(side)
        try:
            yield
        finally:
            left = self.leave()
            side.nodes, side.writes, side.numbers = left.nodes, left.writes, left.numbers
