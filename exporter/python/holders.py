"""Holders are the places where Python keeps something that can change. This reads, compares and writes them.

A holder is a dict, list, set, deque or variable, or a `View` of other state. Its contents are a shallow copy.
"""

from __future__ import annotations

import abc
import collections
import contextvars
import dataclasses
import operator
import types
from collections.abc import Iterable
from typing import Any, TypeAlias

from exporter.python import objects


class _Absent:
    def __repr__(self) -> str:
        return "<absent>"


ABSENT = _Absent()
"""What an unbound variable holds."""


@dataclasses.dataclass(frozen=True)
class Frozen:
    """State that is compared by value, and has no parts that could be merged."""

    key: object
    what: str = dataclasses.field(compare=False)
    """Whose state it is, for messages."""
    saved: Any = dataclasses.field(default=None, compare=False)
    """What its view needs to put it back."""
    held: Iterable[object] = dataclasses.field(default=(), compare=False)
    """The objects that it refers to."""


Contents: TypeAlias = dict[Any, object] | list[object] | set[object] | Frozen


class View(abc.ABC):
    """State that is not in a container of its own, seen as a holder."""

    table: dict[str, object] | None = None
    """A dict that changes whenever the state does."""

    @abc.abstractmethod
    def get(self) -> Contents: ...

    @abc.abstractmethod
    def put(self, new: Any) -> None:
        """Writes what `get` gave earlier, as far as that can be done."""

    def reached(self, now: Contents) -> Iterable[object]:
        """The objects to look into next."""
        return values(now)


Holder: TypeAlias = dict[Any, Any] | list[Any] | set[Any] | collections.deque[Any] | types.CellType | View
HOLDER_TYPES = (dict, list, set, collections.deque, types.CellType, View)
Changes: TypeAlias = dict[int, tuple[Holder, Contents]]
"""By id, a holder and the contents to give it."""


class Slots(View):
    """An object's `__slots__`."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def get(self) -> dict[str, object]:
        return objects.slot_values(self._owner)

    def put(self, new: dict[str, object]) -> None:
        for name in self.get().keys() - new.keys():
            objects.slots(type(self._owner))[name].__delete__(self._owner)
        objects.set_attributes(self._owner, new)


class ContextVariable(View):
    """What a `ContextVar` gives in the running context."""

    def __init__(self, variable: contextvars.ContextVar[object]) -> None:
        self._variable = variable

    def get(self) -> dict[str, object]:
        try:
            return {self._variable.name: self._variable.get()}
        except LookupError:
            return {}

    def put(self, new: dict[str, object]) -> None:
        if new:
            self._variable.set(new[self._variable.name])


_EMPTY_CELL = types.CellType()


def _dict_base(holder: dict[Any, Any]) -> type[dict[Any, Any]]:
    """Subclasses override methods to forbid or to mirror a change, and here it only needs seeing or undoing."""
    return collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict


def contents(holder: Holder) -> Any:
    """A dict, a list, a set, or `Frozen`; for a variable, a list of its one value."""
    if type(holder) is dict:
        return holder.copy()
    if isinstance(holder, dict):
        return dict(_dict_base(holder).items(holder))
    if isinstance(holder, types.CellType):
        return [ABSENT if holder == _EMPTY_CELL else holder.cell_contents]
    if isinstance(holder, list):
        return list.copy(holder)
    if isinstance(holder, set):
        return set(holder)
    return holder.get() if isinstance(holder, View) else list(collections.deque.__iter__(holder))


def fill(holder: Holder, new: Any) -> None:
    """Gives a holder these contents."""
    if isinstance(holder, dict):
        _fill_dict(holder, new)
    elif isinstance(holder, types.CellType):
        holder.cell_contents = new[0]
        if new[0] is ABSENT:
            del holder.cell_contents
    elif isinstance(holder, list):
        list.__setitem__(holder, slice(None), new)
    elif isinstance(holder, set):
        set.clear(holder)
        set.update(holder, new)
    elif isinstance(holder, View):
        holder.put(new)
    else:
        collections.deque.clear(holder)
        collections.deque.extend(holder, new)


def _fill_dict(holder: dict[Any, Any], new: dict[Any, Any]) -> None:
    """Keys stay where their order allows, since another thread may be looking them up."""
    base = _dict_base(holder)
    keys = list(base.keys(holder))
    kept = len(new) if all(map(operator.is_, keys, new)) else 0
    for _ in keys[kept:]:
        base.popitem(holder)  # a key may be a proxy, whose hash has changed
    for key, value in new.items():
        base.__setitem__(holder, key, value)


def values(held: Contents) -> Iterable[object]:
    """The objects in some contents."""
    if isinstance(held, dict):
        return held.values()
    return held.held if isinstance(held, Frozen) else held


def same(a: Any, b: Any) -> bool:
    """Whether two contents of one holder are the same objects in the same order."""
    if isinstance(a, Frozen | set):
        return bool(a == b)
    if len(a) != len(b) or not all(map(operator.is_, a, b)):
        return False
    return not isinstance(a, dict) or all(map(operator.is_, a.values(), b.values()))


def replace(holder: Holder, replacements: dict[int, object]) -> None:
    """Puts other objects in the place of those with these ids."""
    now = contents(holder)
    if isinstance(now, dict):
        fill(holder, {key: replacements.get(id(item), item) for key, item in now.items()})
    elif isinstance(now, list):
        fill(holder, [replacements.get(id(item), item) for item in now])
