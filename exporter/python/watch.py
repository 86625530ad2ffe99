"""Tells which of many holders may have changed, at the speed of C."""

from __future__ import annotations

import collections
import itertools
import operator
import types
from collections.abc import Collection, Iterable
from typing import Any

from exporter.python.holders import ABSENT, Contents, Holder, View, values
from shape_inference.torch_private import dict_version

LONG = 1000
"""From this many items on, a container is worth treating on its own."""


class Watch:
    """Some holders, sorted by how a change to them shows."""

    def __init__(self) -> None:
        self.empty: list[Any] = []
        """Plain containers that have held nothing so far. Each `nn.Module` has a dozen."""
        self._tables = _Tables()
        self._sequences = _Sequences()
        self._cells = _Cells()
        self._copies: list[tuple[Holder, Contents]] = []
        """Sets and long lists of text, for which `==` is exact and far quicker than going through them."""
        self._others: list[Holder] = []

    def add(self, holder: Holder, now: Contents) -> None:
        if isinstance(holder, dict):
            self._tables.add(holder, holder)
            if type(holder) is collections.OrderedDict:  # `move_to_end` leaves the version as it is
                self._sequences.add(holder)
            elif isinstance(holder, collections.OrderedDict):
                self._others.append(holder)
        elif type(holder) is set or (type(holder) is list and len(holder) > LONG and set(map(type, holder)) == {str}):
            self._copies.append((holder, now))
        elif type(holder) is list or type(holder) is collections.deque:
            self._sequences.add(holder)
        elif type(holder) is types.CellType and all(each is not ABSENT for each in values(now)):
            self._cells.add(holder)
        elif isinstance(holder, View) and holder.table is not None:
            self._tables.add(holder, holder.table)
        else:
            self._others.append(holder)

    def suspects(self) -> list[Holder]:
        """All that have changed since the last call, and perhaps others."""
        filled = list(filter(None, self.empty))
        if filled:
            self.empty = list(itertools.filterfalse(None, self.empty))
            for holder in filled:
                self.add(holder, holder.copy())
        unequal = [holder for holder, copy in self._copies if holder != copy]
        if unequal:
            gone = set(map(id, unequal))
            self._copies = [pair for pair in self._copies if id(pair[0]) not in gone]
            self._others += unequal
        groups = (self._tables, self._sequences, self._cells)
        return [*filled, *(holder for group in groups for holder in group.suspects()), *self._others]

    def drop(self, ids: Collection[int]) -> None:
        """Stops watching these."""
        self.empty = [holder for holder in self.empty if id(holder) not in ids]
        self._copies = [pair for pair in self._copies if id(pair[0]) not in ids]
        self._others = [holder for holder in self._others if id(holder) not in ids]
        for group in (self._tables, self._sequences, self._cells):
            group.drop(ids)


class _Tables:
    """Dicts, whose versions change with their items. From Python 3.12, `update` of an empty one may not."""

    def __init__(self) -> None:
        self._holders: list[Holder] = []
        self._tables: list[dict[Any, Any]] = []
        self._versions: list[int] = []
        self._sizes: list[int] = []

    def add(self, holder: Holder, table: dict[Any, Any]) -> None:
        self._holders.append(holder)
        self._tables.append(table)
        self._versions.append(dict_version(table))
        self._sizes.append(dict.__len__(table))

    def suspects(self) -> list[Holder]:
        versions, sizes = list(map(dict_version, self._tables)), list(map(dict.__len__, self._tables))
        found: list[Holder] = []
        for old, new in ((self._versions, versions), (self._sizes, sizes)):
            if old != new:
                found += itertools.compress(self._holders, map(operator.ne, old, new))
        self._versions, self._sizes = versions, sizes
        return found

    def drop(self, ids: Collection[int]) -> None:
        kept = [id(holder) not in ids for holder in self._holders]
        columns: list[list[Any]] = [self._holders, self._tables, self._versions, self._sizes]
        for column in columns:
            column[:] = itertools.compress(column, kept)


class _Cells:
    """Variables that closures share."""

    def __init__(self) -> None:
        self._cells: list[types.CellType] = []
        self._values: list[object] | None = []

    def add(self, cell: types.CellType) -> None:
        self._cells.append(cell)
        if self._values is not None:
            self._values.append(cell.cell_contents)

    def suspects(self) -> Iterable[Holder]:
        old = self._values
        try:
            self._values = list(map(operator.attrgetter("cell_contents"), self._cells))
        except ValueError:  # one has been deleted
            self._values = None
        if old is None or self._values is None:
            return self._cells
        return itertools.compress(self._cells, map(operator.is_not, old, self._values))

    def drop(self, ids: Collection[int]) -> None:
        self._cells, self._values = [cell for cell in self._cells if id(cell) not in ids], None


class _Sequences:
    """Containers that are compared item by item, all in one go."""

    def __init__(self) -> None:
        self._holders: list[Any] = []
        self._sizes: list[int] = []
        self._items: list[object] = []

    def add(self, holder: Collection[object]) -> None:
        self._holders.append(holder)
        self._sizes.append(len(holder))
        self._items += holder

    def suspects(self) -> Iterable[Holder]:
        sizes, items = list(map(len, self._holders)), itertools.chain.from_iterable(self._holders)
        if sizes == self._sizes and all(map(operator.is_, items, self._items)):
            return ()
        self._sizes, self._items = sizes, list(itertools.chain.from_iterable(self._holders))
        return self._holders

    def drop(self, ids: Collection[int]) -> None:
        self._holders = [holder for holder in self._holders if id(holder) not in ids]
        self._sizes = []  # all are suspects once
