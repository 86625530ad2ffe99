"""A point in a trace to come back to, and what a path did since."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from exporter.ir.graph import Node, Origin
from exporter.python.holders import Changes
from exporter.python.snapshot import Snapshot
from exporter.python.switches import Switches
from exporter.tracer.core.context import Context
from exporter.tracer.core.slots import Content, Journal, Slot, SlotHolder, clock
from shape_inference import Expr, Facts, Truth, algebra


class Decision(NamedTuple):
    """The answer that a path gave to a condition."""

    condition: Expr
    truth: bool
    origin: Origin
    position: int
    """How many of the region's nodes came before."""
    facts: Facts
    """Those that held before."""
    resize: bool
    """Whether tensors may be resized so that the answer is true of them."""

    @property
    def holds(self) -> Truth:
        return self.condition if self.truth else algebra.negate(self.condition)

    def turned(self) -> Decision:
        return self._replace(truth=not self.truth)


@dataclasses.dataclass
class Side:
    """What one path through a region did, or several paths merged."""

    nodes: list[Node]
    facts: Facts
    numbers: dict[Expr, float]
    on_example: bool
    draws: int
    switches: Switches = dataclasses.field(default_factory=Switches.now)
    writes: dict[Slot, Content] = dataclasses.field(default_factory=dict)
    rebound: list[tuple[SlotHolder, Slot]] = dataclasses.field(default_factory=list)
    changes: Changes = dataclasses.field(default_factory=dict)
    decisions: list[Decision] = dataclasses.field(default_factory=list)
    result: object = None
    error: Exception | None = None


class Checkpoint:
    """The state of the recorder, the slots and Python's objects at one moment.

    `roots` reach the Python state that can change besides the model's, and `dead` are variables that nothing reads
    later. With no roots, no Python state is covered.
    """

    def __init__(self, ctx: Context, roots: Sequence[object], dead: Sequence[object]) -> None:
        self.ctx = ctx
        self.snapshot = Snapshot(*roots, within=ctx.session.snapshot if roots else None)
        self.journal = Journal()
        recorder = ctx.recorder
        self.start = len(recorder.nodes)
        self._dead = {id(cell) for cell in dead}
        self._entry = Side([], recorder.facts, recorder.numbers, recorder.on_example, recorder.draws)

    def __enter__(self) -> Self:
        self.ctx.memory.journals.append(self.journal)
        return self

    def __exit__(self, *_: object) -> None:
        journals = self.ctx.memory.journals
        journals.pop()
        if journals:
            for slot, content in self.journal.contents.items():
                journals[-1].note_write(slot, content)
            for tensor, slot in self.journal.rebound.values():
                journals[-1].note_rebinding(tensor, slot)

    def empty_side(self, result: object = None, error: Exception | None = None) -> Side:
        return dataclasses.replace(self._entry, result=result, error=error)

    def live(self, changes: Changes) -> Changes:
        return {key: change for key, change in changes.items() if key not in self._dead}

    def leave(self) -> Side:
        """Takes back the nodes and writes of the current path, and returns them."""
        recorder, journal, entry = self.ctx.recorder, self.journal, self._entry
        side = Side(recorder.cut(self.start), recorder.facts, recorder.numbers, recorder.on_example, recorder.draws)
        for slot, before in journal.contents.items():
            side.writes[slot], slot.content = slot.content, before
        for tensor, slot in journal.rebound.values():
            side.rebound.append((tensor, tensor.slot))
            tensor.slot = slot
        journal.contents.clear()
        journal.rebound.clear()
        journal.path_began = next(clock)
        recorder.facts, recorder.on_example, recorder.draws = entry.facts, entry.on_example, entry.draws
        recorder.numbers = dict(entry.numbers)
        entry.switches.set()
        return side

    def enter(self, side: Side) -> None:
        """The reverse of `leave`."""
        recorder, memory = self.ctx.recorder, self.ctx.memory
        recorder.extend(side.nodes)
        recorder.facts, recorder.numbers, recorder.on_example = side.facts, side.numbers, side.on_example
        recorder.draws = side.draws
        side.switches.set()
        for slot, content in side.writes.items():
            memory.put(slot, content)
        for tensor, slot in side.rebound:
            memory.rebind(tensor, slot)

    @contextlib.contextmanager
    def visiting(self, side: Side) -> Iterator[None]:
        """Adds to a side's nodes and writes."""
        self.enter(side)
        try:
            yield
        finally:
            left = self.leave()
            side.nodes, side.writes, side.numbers = left.nodes, left.writes, left.numbers
