"""The attributes that Python keeps in an object itself, such as its class, and so not in its `__dict__`."""

from __future__ import annotations

import collections
import itertools
import types
from collections.abc import Iterable

from exporter.python import frames, objects
from exporter.python.holders import Contents, View

_OF_KINDS = {
    types.FunctionType: ("__defaults__", "__kwdefaults__"),
    collections.defaultdict: ("default_factory",),
    BaseException: ("args",),
}
NAMES = frozenset({"__class__", "__dict__", *itertools.chain(*_OF_KINDS.values())})


@objects.once_per_class
def _names_of(kind: type) -> list[str]:
    if frames.is_our_module(kind.__module__) or issubclass(kind, type | types.ModuleType):
        return []
    names = [name for base, own in _OF_KINDS.items() if issubclass(kind, base) for name in own]
    if objects.compiled_base(kind) is None:
        names += ["__class__", "__dict__"]
    return [name for name in names if _is_stored(kind, name)]


def _is_stored(kind: type, name: str) -> bool:
    """As opposed to missing, or computed by the class's own code."""
    member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    return type(member) in (types.GetSetDescriptorType, types.MemberDescriptorType)


class Fields(View):
    """Those of many objects at once."""

    def __init__(self, items: Iterable[object]) -> None:
        places = [(item, name) for item in items for name in _names_of(type(item))]
        self._owners, self._names = [item for item, _ in places], [name for _, name in places]

    def get(self) -> list[object]:
        return list(map(object.__getattribute__, self._owners, self._names))

    def put(self, new: list[object]) -> None:
        for owner, name, old, value in zip(self._owners, self._names, self.get(), new):
            if value is not old:
                object.__setattr__(owner, name, value)

    def reached(self, now: Contents) -> Iterable[object]:
        assert isinstance(now, list)
        return [value for value in now if not issubclass(type(value), type)]
