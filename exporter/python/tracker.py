"""Finds the holders that some objects can reach, and keeps a log of the changes to them."""

from __future__ import annotations

import collections
import gc
import itertools
import sys
import types
from collections.abc import Iterable
from typing import Any

import torch

from exporter.python import fields, holders, reach
from exporter.python.caches import LRU_CACHE, Cache
from exporter.python.compiled_state import GradientFlags, Hidden, Status
from exporter.python.holders import HOLDER_TYPES, Changes, Contents, Holder, View
from exporter.python.namespaces import Code, Namespaces
from exporter.python.objects import ATOMS
from exporter.python.watch import LONG, Watch

_PLAIN_CONTAINERS = frozenset({dict, collections.OrderedDict, list, set})


class Tracker:
    """The objects that are reached, what each holder held when it was last looked at, and what it held before.

    Time is counted in marks. One with an `outer` tracker leaves to that one whatever it knows or can use again.
    What a function names is found only once it is followed: a library holds far more code than a model runs.
    """

    def __init__(self, outer: Tracker | None = None) -> None:
        self.seen: dict[int, Any] = {}
        self.tensors: list[torch.Tensor] = []
        """Those that were there from the start."""
        self.hidden: list[str] = []
        """The objects that were there from the start and hide their state, in words."""
        self.caches: list[Cache] = []
        self.latest: Changes = {}
        self.log: list[tuple[Holder, Contents]] = []
        """Each change that was noticed, as the holder and what it held before."""
        self.time = 0
        self.born: dict[int, int] = {}
        """When the objects that were not there from the start were first seen."""
        self.watches_fields = False
        """Whether classes and the like are watched too. That takes time, and little code changes them."""
        self._outer = outer
        self._watch = Watch()
        self._namespaces = Namespaces()
        self._unfollowed: dict[int, list[Code]] | None = {}
        """The functions that have been found, by the id of their code. None once all are followed as they are found."""
        self._followed: dict[int, types.CodeType] = {}
        self._unwalked: dict[int, Holder] = {}
        self._rewritten: list[Holder] = []
        self._shared: set[int] = set()
        """The holders that only classes and modules lead to."""
        self._imported: set[str] = set()
        """The modules that there were when the first such holder was found."""

    def add(self, roots: Iterable[object]) -> None:
        """Watches all that the roots reach."""
        found = self._walk(list(roots), self.time)
        owner = self._outer or self
        owner._add_shared(owner._namespaces.of_held(found) + owner._named_by(found))

    def follow(self, code: types.CodeType, table: dict[str, Any]) -> list[object]:
        """Watches what a function names, before it first runs. Gives the new objects."""
        self._followed[id(code)] = code
        if not self.watches_fields and fields.are_assigned_in(code):
            self.watches_fields = True
            self._watch_fields([item for key, item in self.seen.items() if key not in self.born], 0)
        alike = self._unfollowed.pop(id(code), []) if self._unfollowed else []
        loaded = self._namespaces.of_lazy_attributes(code, table)
        return self._add_shared(loaded + self._namespaces.of_code([(code, table), *alike]))

    def follow_all(self) -> list[object]:
        """Does the same for every function that may run."""
        waiting, self._unfollowed = (self._unfollowed or {}).values(), None
        return self._add_shared(self._namespaces.of_code(itertools.chain(*waiting)))

    def _named_by(self, found: list[Any]) -> list[object]:
        due: list[Code] = []
        for item in found:
            if type(item) is types.FunctionType:
                code = item.__code__
                if self._unfollowed is None or id(code) in self._followed:
                    due.append((code, item.__globals__))
                else:
                    self._unfollowed.setdefault(id(code), []).append((code, item.__globals__))
        return self._namespaces.of_code(due) if due else []

    def _add_shared(self, named: list[object]) -> list[object]:
        """Classes and globals are older than any mark, whenever the code that names them turns up."""
        if named and not self._imported:
            self._imported = set(sys.modules)
        first, new = len(self.seen), []
        while named:
            found = self._walk(named[::-1], 0)
            new += found
            named = self._named_by(found)
        self._shared.update(self._seen_since(first))
        return new

    def is_held(self, item: object) -> bool:
        """Whether the roots lead to it by other ways than classes and modules."""
        return id(item) in self.seen and id(item) not in self._shared

    def _seen_since(self, count: int) -> Iterable[int]:
        return itertools.islice(reversed(self.seen), len(self.seen) - count)

    def _walk(self, pending: list[Any], time: int) -> list[object]:
        """Gives the new objects, other than empty containers."""
        seen, outer, empty = self.seen, self._outer, self._watch.empty
        known = {} if outer is None else outer.seen
        first, found, tensors = len(seen), [], []
        while pending:
            item = pending.pop()
            kind = type(item)
            if kind in ATOMS or (key := id(item)) in seen or key in known:
                continue
            if outer is not None and (kind in _PLAIN_CONTAINERS or kind is tuple) and len(item) > LONG:
                outer.add([item])
                continue
            seen[key] = item
            if kind in _PLAIN_CONTAINERS and not item:
                empty.append(item)
                continue
            found.append(item)
            if kind is Hidden and outer is None and not time:
                self.hidden.append(item.get().what)
                continue
            if issubclass(kind, HOLDER_TYPES):
                pending += _reached(item, self.include(item))
            elif issubclass(kind, torch.Tensor):
                tensors.append(item)
            elif outer is not None and reach.shows_status(kind):
                pending.append(Status(item))
            elif kind is LRU_CACHE:
                self.caches.append(Cache(item))
                pending += [vars(item), *(result for _, result in self.caches[-1].results())]
                continue
            if kind not in _PLAIN_CONTAINERS:
                for step in reach.steps(kind):
                    pending += step(item)
        if tensors:
            self._walk([GradientFlags(tensors)], time)
        if (outer or self).watches_fields:
            self._watch_fields([seen[key] for key in self._seen_since(first)], time)
        if time:
            self.born.update(dict.fromkeys(self._seen_since(first), time))
        else:
            self.tensors += tensors
        return found

    def _watch_fields(self, items: list[object], time: int) -> None:
        if (view := fields.Fields(items)).get():
            self._walk([view], time)

    def include(self, holder: Holder) -> Contents:
        """Watches one holder, but not what it holds, which it gives."""
        key, now = id(holder), holders.contents(holder)
        self.seen[key], self.latest[key] = holder, (holder, now)
        self._watch.add(holder, now)
        return now

    def look(self) -> None:
        """Brings the log up to date."""
        rewritten, self._rewritten = self._rewritten, []
        for holder in (*self._watch.suspects(), *rewritten):
            old, new = self.held(holder), holders.contents(holder)
            if not holders.same(old, new):
                self.latest[id(holder)] = holder, new
                self._unwalked[id(holder)] = holder
                if not self._is_registration(holder, old, new):
                    self.log.append((holder, old))

    def _is_registration(self, holder: Holder, old: Contents, new: Contents) -> bool:
        """Whether a module has entered itself in a registry as it was imported, which it will not do again."""
        if id(holder) not in self._shared or not isinstance(old, dict) or not isinstance(new, dict):
            return False
        known = set(map(id, old))  # a key may be a proxy, which must not be hashed
        homes = {getattr(value, "__module__", None) for key, value in new.items() if id(key) not in known}
        is_import = bool(homes) and all(home in sys.modules and home not in self._imported for home in homes)
        return is_import and all(new.get(key) is value for key, value in old.items())

    def in_order(self, changes: Changes) -> Changes:
        """As the holders were found. The order in which changes are noticed differs from trace to trace."""
        if len(changes) < 2:
            return changes
        return {key: changes[key] for key in filter(changes.__contains__, self.seen)}

    def held(self, holder: Holder) -> Any:
        """What the holder held when it was last looked at."""
        latest = self.latest.get(id(holder))
        return holders.contents(type(holder)()) if latest is None else latest[1]

    def accept(self, changes: Changes) -> None:
        """Takes these for what the holders hold, without an entry in the log."""
        self.latest.update(changes)
        self._rewritten += (holder for holder, _ in changes.values())

    def mark(self) -> None:
        """Moves time on, and takes in what the holders have been given."""
        self.look()
        self.time += 1
        self._walk_changed()

    def start_again(self) -> None:
        """Takes the present for the start."""
        self.look()
        self.log.clear()
        self._walk_changed()
        for cache in self.caches:
            cache.start_again()

    def _walk_changed(self) -> None:
        changed, self._unwalked = self._unwalked.values(), {}
        self.add(item for holder in changed for item in _reached(holder, self.held(holder)))

    def forget_later_objects(self) -> None:
        """Lets go of all that was made after the start, and has the caches do the same."""
        self.drop(self.born)
        self.time = 0
        for cache in self.caches:
            cache.forget_new_objects()

    def drop(self, ids: Iterable[int]) -> None:
        """Forgets these objects."""
        gone = set(ids)
        if gone:
            self._watch.drop(gone)
            self._rewritten = [holder for holder in self._rewritten if id(holder) not in gone]
            for key in gone:
                for table in (self.seen, self.latest, self.born, self._unwalked):
                    table.pop(key, None)


def _reached(holder: Holder, now: Any) -> Iterable[object]:
    if type(holder) not in _PLAIN_CONTAINERS and isinstance(holder, View):
        return holder.reached(now)
    items = now.values() if type(now) is dict else now
    if len(items) > LONG and ATOMS.issuperset(map(type, items)):
        items = ()
    return [*items, *filter(gc.is_tracked, now)] if type(now) is dict else items
