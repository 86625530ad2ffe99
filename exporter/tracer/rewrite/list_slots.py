"""Calls such as `list.copy(x)` and `heapq.heapify(x)`, which read a list's own memory and so bypass a proxy."""

from __future__ import annotations

import array
import heapq
import inspect
import itertools
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any

from exporter.python.bytecode import instructions_from
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies.sequences import SymbolicList

_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_READERS = {id(each) for each in (array, array.array, heapq, *filter(inspect.isbuiltin, vars(heapq).values()))}
"""By id, the standard library's other such functions, and their modules."""


def are_named_in(code: types.CodeType, namespace: Mapping[str, object]) -> bool:
    """Whether this code may make such a call."""
    names = code.co_names
    if "__add__" in names or {"operator", "concat"}.issubset(names):
        return True
    if any(each is operator.concat or reads_memory(each) for each in map(namespace.get, names)):
        return True
    if "list" not in names or vars(list).keys().isdisjoint(names):
        return False
    pairs = itertools.pairwise(instructions_from(code, 0))
    return any(first.argval == "list" and then.opname in ("LOAD_ATTR", "LOAD_METHOD") for first, then in pairs)


def reads_memory(function: object) -> bool:
    if id(function) in _READERS:
        return True
    return type(function) in (*_DESCRIPTORS, types.MethodWrapperType) and function.__objclass__ is list  # type: ignore[attr-defined]


@acts_for_model
def call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    if type(function) in _DESCRIPTORS and args and isinstance(args[0], SymbolicList):
        return getattr(args[0], function.__name__)(*args[1:], **kwargs)
    plain: list[Any] = [each.plain() if isinstance(each, SymbolicList) else each for each in args]
    result = function(*plain, **kwargs)
    if function.__name__ in vars(heapq) and isinstance(args[0], SymbolicList):
        args[0][:] = plain[0]
    return result
