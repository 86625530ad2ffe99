"""Stand-ins for the iterators that a model holds, since few of Python's own can be wound back."""

from __future__ import annotations

import gc
import operator
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NoReturn, Self, TypeGuard

from exporter.errors import UnsupportedError
from exporter.python.compiled_state import describe, recipe
from exporter.python.holders import Frozen, View


def is_builtin_iterator(item: object) -> bool:
    return type(item).__module__ in ("builtins", "itertools", "collections") and hasattr(type(item), "__next__")


def advanced_with(iterator: object) -> dict[int, object]:
    """By id, the iterator and those that it takes its items from."""
    found: dict[int, object] = {}
    pending = [iterator]
    while pending:
        item = pending.pop()
        if hasattr(type(item), "__next__") and id(item) not in found:
            found[id(item)] = item
            for part in gc.get_referents(item):
                pending += part if type(part) is tuple else [part]
    return found


def _is_rebuildable(item: object) -> TypeGuard[tuple[object, ...]]:
    return type(item) is tuple or (issubclass(type(item), tuple) and hasattr(type(item), "_make"))


def held_by(item: object, kinds: Container[type]) -> list[object]:
    """The item if it is of one of these kinds, or those in it if it is a tuple."""
    if _is_rebuildable(item):
        return [found for part in item for found in held_by(part, kinds)]
    return [item] if type(item) in kinds else []


def substituted(item: object, replacements: Mapping[int, object]) -> object:
    """The item's replacement, by id. A tuple that holds such an item is made anew."""
    if not _is_rebuildable(item):
        return replacements.get(id(item), item)
    parts = [substituted(part, replacements) for part in item]
    return item if all(map(operator.is_, parts, item)) else tuple.__new__(type(item), parts)


class _CannotCopy(Exception):
    pass


def _copy(iterator: Iterator[object]) -> Iterator[object] | None:
    """An iterator that gives the same items and leaves this one where it is, or None if there can be none."""
    twins: dict[int, tuple[object, object]] = {}

    def copied(part: Any, is_state: bool) -> Any:
        if type(part) is tuple:
            return tuple(copied(each, is_state) for each in part)
        if not is_builtin_iterator(part):
            return list(part) if is_state and type(part) is list else part  # a `cycle` appends to its list
        if id(part) not in twins:
            if (made := recipe(part)) is None:
                raise _CannotCopy
            twin = made.make(*copied(made.args, False))
            if made.state is not None:
                twin.__setstate__(copied(made.state, True))
            twins[id(part)] = twin, part
        return twins[id(part)][0]

    try:
        return copied(iterator, False)
    except _CannotCopy:
        return None


class StandIn(View):
    """Gives an iterator's items from a copy of it, or refuses to if it has none. Other threads get the original's."""

    def __init__(self, original: Iterator[object], on_refusal: Callable[[UnsupportedError], None]) -> None:
        self.original = original
        self._on_refusal = on_refusal
        self._thread = threading.get_ident()
        self._current = _copy(original)
        self._taken = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> object:
        if threading.get_ident() != self._thread:
            return next(self.original)
        if self._current is None:
            self._refuse()
        self._taken += 1
        return next(self._current)

    def send(self, _: object) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        error = UnsupportedError(
            f"The model advances a {describe(self.original)} that outlives the call, which can neither be exported nor "
            "wound back. Make it inside forward, or keep its items in a list."
        )
        self._on_refusal(error)
        raise error

    def get(self) -> Frozen:
        saved = None if self._current is None else _copy(self._current)
        return Frozen(self._taken, f"a {describe(self.original)}", saved)

    def put(self, new: Any) -> None:
        self._taken, self._current = new.key, _copy(new.saved)
