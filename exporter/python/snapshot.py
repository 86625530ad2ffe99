"""Snapshots of the Python objects that a model can reach, to see what it changed and to put it back."""

from __future__ import annotations

import array
import collections
import contextlib
import gc
from collections.abc import Callable, Iterator, Set
from types import CodeType
from typing import Any, Self

import numpy
import torch

from exporter.errors import UnsupportedError
from exporter.python import holders
from exporter.python.compiled_state import GeneratorFrame, GlobalGenerator, Pickled
from exporter.python.holders import Changes, Contents, Frozen, Holder, View
from exporter.python.iterators import StandIn, advanced_with, held_by, is_builtin_iterator, substituted
from exporter.python.tracker import Tracker
from exporter.python.untraced import untraced

OnRefusal = Callable[[UnsupportedError], None]


class _Moment:
    """A place in a tracker's log."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.position, self.time = tracker, len(tracker.log), tracker.time

    def __contains__(self, item: object) -> bool:
        return id(item) in self.tracker.seen and self.tracker.born.get(id(item), 0) <= self.time

    def earlier(self) -> Changes:
        """What the holders that have been seen to change held at this moment."""
        entries = self.tracker.log[self.position :]
        return {id(holder): (holder, old) for holder, old in reversed(entries) if holder in self}


class Snapshot:
    """The state of all that the roots reach, at one moment.

    One that is taken `within` another also covers all that the other does, and walks only the objects that are new.
    The globals and class attributes that code names are covered once that code is followed.
    """

    def __init__(self, *roots: object, within: Snapshot | None = None) -> None:
        outer = None if within is None else within._tracker
        self._tracker: Tracker = Tracker(outer)
        if outer is not None:
            untraced(outer.mark)
        if roots:
            untraced(self._tracker.add, roots)
        self._moments = [_Moment(tracker) for tracker in (self._tracker, outer) if tracker is not None]
        self._earlier: Changes = {}
        self.stuck: list[str] = []
        """What the last `restore` could not put back, in words."""
        self.has_new_iterators = False
        """Whether following code has led to iterators since stand-ins were last made."""
        self._undo = contextlib.ExitStack()

    def follow(self, code: CodeType, table: dict[str, Any]) -> None:
        """Covers what a function with these globals names. It must not have run since the snapshot was taken."""
        self._note_iterators(untraced(self._tracker.follow, code, table))

    def follow_all(self) -> Self:
        """Does so for every function that the roots lead to, before a run in which they start unseen."""
        self._note_iterators(untraced(self._tracker.follow_all))
        return self

    def _note_iterators(self, found: list[object]) -> None:
        self.has_new_iterators |= any(map(is_builtin_iterator, dict(zip(map(type, found), found)).values()))

    @property
    def tensors(self) -> list[torch.Tensor]:
        return self._tracker.tensors

    @property
    def watches_fields(self) -> bool:
        return self._tracker.watches_fields

    @property
    def hidden(self) -> list[str]:
        """What it reaches but cannot look into, in words."""
        return self._tracker.hidden

    def holds(self, item: object) -> bool:
        """Whether the roots refer to it, rather than code naming it."""
        return self._tracker.is_held(item)

    def modules(self) -> list[torch.nn.Module]:
        return [item for item in self._tracker.seen.values() if issubclass(type(item), torch.nn.Module)]

    def arrays(self) -> list[numpy.ndarray]:
        """NumPy's arrays, and Python's buffers as such."""
        seen = (item for moment in self._moments for item in moment.tracker.seen.values())
        return [numpy.asarray(item) for item in seen if issubclass(type(item), numpy.ndarray | bytearray | array.array)]

    def __contains__(self, item: object) -> bool:
        return any(item in moment for moment in self._moments)

    def before(self, holder: Holder) -> Any:
        """What the holder held, as of the last `changes` or `restore`."""
        if id(holder) in self._earlier:
            return self._earlier[id(holder)][1]
        return next(moment.tracker for moment in self._moments if holder in moment).held(holder)

    def include(self, holder: Holder) -> None:
        """Covers one more holder, which must not have changed since the snapshot was taken."""
        self._tracker.include(holder)

    def holders_of(self, ids: Set[int]) -> list[Holder]:
        """Those that held an object with one of these ids, where another could be put in its place."""
        known: Changes = {}
        for moment in reversed(self._moments):
            known |= moment.tracker.latest
        return [
            holder
            for holder, old in (known | self._earlier).values()
            if type(old) in (dict, list) and not ids.isdisjoint(map(id, holders.values(old))) and holder in self
        ]

    def is_only_in_holders(self, item: object) -> bool:
        """Whether `holders_of` gives all that refers to it, as it does not if that is a tuple or a bound method."""
        others = [each for each in self._tracker.seen.values() if not issubclass(type(each), holders.HOLDER_TYPES)]
        return id(item) not in map(id, gc.get_referents(*others))

    def changes(self) -> Changes:
        """The holders that hold something else now, and what."""
        return untraced(self._changes)

    def _changes(self) -> Changes:
        changed: Changes = {}
        for moment in self._moments:
            moment.tracker.look()
            for key, (holder, old) in moment.tracker.in_order(moment.earlier()).items():
                if moment.tracker is self._tracker or key not in self._tracker.seen:
                    self._earlier[key] = holder, old
                    if not holders.same(old, new := moment.tracker.held(holder)):
                        changed[key] = holder, new
        return changed

    def restore(self) -> Changes:
        """Put everything back, and return what was undone."""
        return untraced(self._restore)

    def _restore(self) -> Changes:
        changes, is_outermost = self._changes(), len(self._moments) == 1
        _apply({key: (holder, self.before(holder)) for key, (holder, _) in changes.items()})
        views = [holder for holder, _ in changes.values() if isinstance(holder, View)]
        if is_outermost:
            views = [view for view in views if not isinstance(view, GlobalGenerator)]
        self.stuck = [_describe(now) for view in views if not holders.same(self.before(view), now := view.get())]
        for moment in self._moments:
            moment.tracker.accept(moment.earlier())
            del moment.tracker.log[moment.position :]
        if is_outermost:
            self._tracker.forget_later_objects()
        return changes

    @contextlib.contextmanager
    def restoring(self, on_refusal: OnRefusal = lambda _: None) -> Iterator[None]:
        """Moves the snapshot to the present, and restores at the end."""
        self._earlier, self.stuck = {}, []
        untraced(self._tracker.start_again)
        with self._undo:
            try:
                self.stand_in_for_iterators(on_refusal)
                yield
            finally:
                self.restore()

    def stand_in_for_iterators(self, on_refusal: OnRefusal) -> None:
        """Until the end of `restoring`, stand-ins that can be wound back take the place of Python's iterators."""
        self.has_new_iterators = False
        originals, places = self._held_iterators()
        stand_ins = [StandIn(each, on_refusal) for each in originals]
        by_original = {id(each.original): each for each in stand_ins}
        items = {id(item): item for each in places for item in holders.values(self.before(each))}
        swaps = [(old, new) for old in items.values() if (new := substituted(old, by_original)) is not old]
        self._undo.callback(self._tracker.drop, map(id, stand_ins))
        self._undo.callback(self._replace, places, {id(new): old for old, new in swaps})
        self._replace(places, {id(old): new for old, new in swaps})
        self._watch_instead(stand_ins)

    def _held_iterators(self) -> tuple[list[Iterator[object]], list[Holder]]:
        """Those that can be copied one by one, since they share no source, and the holders that have them."""
        seen = self._tracker.seen.values()
        one_of_each_kind = dict(zip(map(type, seen), seen))
        kinds = {kind for kind, item in one_of_each_kind.items() if is_builtin_iterator(item)}
        if not kinds:
            return [], []
        outer = kinds.union(kind for kind in one_of_each_kind if issubclass(kind, tuple))
        places = self.holders_of({id(item) for item in seen if type(item) in outer and held_by(item, kinds)})
        items = (item for each in places for item in holders.values(self.before(each)))
        held = {id(found): found for item in items for found in held_by(item, kinds)}
        users = collections.Counter(key for item in held.values() for key in advanced_with(item))
        apart: list[Any] = [item for item in held.values() if all(users[key] == 1 for key in advanced_with(item))]
        return apart, places

    def _watch_instead(self, stand_ins: list[StandIn]) -> None:
        if stand_ins:
            hidden = {key for each in stand_ins for key in advanced_with(each.original)}
            views = (view for view, _ in self._tracker.latest.values() if isinstance(view, Pickled | GeneratorFrame))
            self._tracker.drop(id(view) for view in views if id(view.owner) in hidden)
            untraced(self._tracker.add, stand_ins)

    def _replace(self, places: list[Holder], replacements: dict[int, object]) -> None:
        """Makes a change that is part of the snapshot from now on."""
        for holder in places:
            holders.replace(holder, replacements)
            self._tracker.accept({id(holder): (holder, holders.contents(holder))})
            self._earlier.pop(id(holder), None)


def _describe(state: Contents) -> str:
    return state.what if isinstance(state, Frozen) else "a context variable"


def apply(changes: Changes) -> None:
    untraced(_apply, changes)


def _apply(changes: Changes) -> None:
    for holder, new in changes.values():
        holders.fill(holder, new)
