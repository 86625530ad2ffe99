"""Calls such as `list.copy(x)` and `operator.concat(a, b)`, which read a list's own memory and so bypass a proxy."""

from __future__ import annotations

import itertools
import operator
import types
from collections.abc import Callable, Mapping

from exporter.python.bytecode import instructions_from
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies.sequences import SymbolicList

_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)


def are_named_in(code: types.CodeType, namespace: Mapping[str, object]) -> bool:
    """Whether this code may make such a call."""
    names = code.co_names
    if "__add__" in names or {"operator", "concat"}.issubset(names):
        return True
    if any(each is operator.concat or is_slot(each) for each in map(namespace.get, names)):
        return True
    if "list" not in names or vars(list).keys().isdisjoint(names):
        return False
    pairs = itertools.pairwise(instructions_from(code, 0))
    return any(first.argval == "list" and then.opname in ("LOAD_ATTR", "LOAD_METHOD") for first, then in pairs)


def is_slot(function: object) -> bool:
    return type(function) in (*_DESCRIPTORS, types.MethodWrapperType) and function.__objclass__ is list  # type: ignore[attr-defined]


@acts_for_model
def call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    if type(function) in _DESCRIPTORS and args and isinstance(args[0], SymbolicList):
        return getattr(args[0], function.__name__)(*args[1:], **kwargs)
    return function(*(each.plain() if isinstance(each, SymbolicList) else each for each in args), **kwargs)
