"""Containers of which the graph holds only the items, and which so must not be written or compared with `is`."""

from __future__ import annotations

from exporter.python import holders
from exporter.python.holders import Contents, Holder
from exporter.python.watch import Watch
from exporter.tracer.core.slots import OnConflict


class Copies:
    """Those that went into a list whose length varies, or came out of one. In Python they would still be in it."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[Holder, Contents, OnConflict]] = {}
        self._watch = Watch()
        self._remade: dict[int, tuple[object, OnConflict]] = {}

    def watch(self, holder: Holder, on_conflict: OnConflict) -> None:
        if id(holder) not in self._watched:
            self._watched[id(holder)] = holder, (contents := holders.contents(holder)), on_conflict
            if type(holder) is dict and not holder:  # as the attributes of nearly every tensor are
                self._watch.empty.append(holder)
            else:
                self._watch.add(holder, contents)
            self.note_remade(holder, on_conflict)

    def note_remade(self, container: object, on_conflict: OnConflict) -> None:
        """Notes one that may be the same object in Python as another that is noted."""
        self._remade.setdefault(id(container), (container, on_conflict))

    def pass_on(self, merged: Holder, *versions: object) -> None:
        """What is merged from such a one stands for it."""
        for version in versions:
            if id(version) in self._watched:
                self.watch(merged, self._watched[id(version)][2])

    def __contains__(self, x: object) -> bool:
        return id(x) in self._remade

    def give_up(self, container: object) -> None:
        self._remade[id(container)][1]()

    def require_unchanged(self) -> None:
        for holder in self._watch.suspects():
            _, contents, on_conflict = self._watched[id(holder)]
            if not holders.same(contents, holders.contents(holder)):
                on_conflict()
