"""The attributes that Python keeps in an object itself, such as its class, and so not in its `__dict__`."""

from __future__ import annotations

import collections
import itertools
import types
from collections.abc import Iterable

from exporter.python import bytecode, frames, objects
from exporter.python.holders import Contents, View

_OF_KINDS = {
    types.FunctionType: ("__defaults__", "__kwdefaults__"),
    collections.defaultdict: ("default_factory",),
    BaseException: ("args",),
}
_NAMES = frozenset({"__class__", "__dict__", *itertools.chain(*_OF_KINDS.values())})
_SETTING_UP = frozenset({"__new__", "__init__", "__post_init__", "__setstate__"})


def are_assigned_in(code: types.CodeType) -> bool:
    """Whether this code may assign one, other than to set up a new object."""
    if code.co_name in _SETTING_UP:
        return False
    if "setattr" in code.co_names and any(type(text) is str and text in _NAMES for text in code.co_consts):
        return True
    steps = () if _NAMES.isdisjoint(code.co_names) else bytecode.instructions_from(code, 0)
    return any(step.opname == "STORE_ATTR" and step.argval in _NAMES for step in steps)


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
