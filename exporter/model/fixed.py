"""Whether an argument that is no tensor is the one that the file was made for."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import reprlib
import types

import torch


@dataclasses.dataclass(frozen=True)
class Fixed:
    """A fixed argument as it was at some moment. Two are equal only if no model could tell the arguments apart."""

    key: object
    value: object = dataclasses.field(compare=False)

    @classmethod
    def of(cls, value: object) -> Fixed:
        return cls(_key(value, ()), value)

    def __str__(self) -> str:
        return reprlib.repr(self.value)


@dataclasses.dataclass(frozen=True, eq=False)
class _Identity:
    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _key(value: object, outer: tuple[object, ...]) -> object:
    """Something that `==` can compare. `outer` are the values that this one lies in."""
    if any(value is each for each in outer):
        return "cycle"
    if (parts := _parts(value)) is not None:
        return type(value), [_key(part, (*outer, value)) for part in parts]
    for kind in (bool, numbers.Integral, numbers.Real):  # an integer tensor times 2 and times 2.0 differ in dtype
        if isinstance(value, kind):
            return kind, value
    if isinstance(value, set | frozenset):
        return frozenset(value)
    if isinstance(value, bytearray):
        return bytes(value)
    is_plain_value = type(value).__hash__ is not None and not isinstance(value, torch.Tensor)
    return value if is_plain_value else _Identity(value)


def _parts(value: object) -> list[object] | None:
    """What a value consists of, for those that are made anew each time their expression is evaluated."""
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        return [value.__code__, id(value.__globals__), value.__defaults__, value.__kwdefaults__, cells]
    if getattr(value, "__dict__", None) == {} and type(value).__new__ is object.__new__:
        return []  # an object without any state
    return None
