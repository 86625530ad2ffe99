"""What a Python object is made of: its `__dict__`, its `__slots__`, and state that only compiled code can see."""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

Fact = TypeVar("Fact")

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device, torch.Size, types.CodeType}
)
"""The types whose objects never change, and hold nothing that does."""

_IMMUTABLE_TYPE = 1 << 8
"""The flag of most types that are written in C, and of no class that is written in Python."""


def once_per_class(function: Callable[[type], Fact]) -> Callable[[type], Fact]:
    return functools.lru_cache(maxsize=1024)(function)


@once_per_class
def compiled_base(kind: type) -> type | None:
    """The nearest base class that is written in C and has fields of its own."""
    for base in kind.__mro__:
        is_compiled = base.__flags__ & _IMMUTABLE_TYPE or type(vars(base).get("__new__")) is types.BuiltinFunctionType
        if is_compiled and base.__basicsize__ > object.__basicsize__:
            return base
    return None


@once_per_class
def slots(kind: type) -> dict[str, types.MemberDescriptorType]:
    """The `__slots__` of a class and all its bases, by the names that they have from outside."""
    return {
        name: member
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    }


def instance_dict(item: object) -> dict[str, object] | None:
    """The object's `__dict__`, without running any code of its class."""
    if issubclass(type(item), threading.local):
        return threading.local.__getattribute__(item, "__dict__")  # type: ignore[arg-type]
    try:
        found = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def slot_values(item: object) -> dict[str, object]:
    """The slots that are set."""
    values = {}
    for name, slot in slots(type(item)).items():
        try:
            values[name] = slot.__get__(item)
        except AttributeError:
            continue
    return values


def attributes(item: object) -> dict[str, object]:
    """What the object holds in its `__dict__` and its slots."""
    return {**(instance_dict(item) or {}), **slot_values(item)}


def set_attributes(item: object, values: Mapping[str, object]) -> None:
    """Stores what `attributes` gives, past any property or `__setattr__`."""
    own_slots, table = slots(type(item)), instance_dict(item)
    for name, value in values.items():
        if name in own_slots:
            own_slots[name].__set__(item, value)
        else:
            assert table is not None
            table[name] = value
