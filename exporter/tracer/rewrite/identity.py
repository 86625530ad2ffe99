"""What a proxy stands for, as `type`, `is` and `match` need to know. Python answers these without calling it."""

from __future__ import annotations

from typing import Any

from exporter.python import frames
from exporter.tracer.core import twins
from exporter.tracer.core.context import Context, active
from exporter.tracer.core.slots import Slot
from exporter.tracer.proxies import numbers, sequences
from exporter.tracer.proxies.tensor import TracedTensor


def is_proxy(x: object) -> bool:
    return frames.is_our_module(type(x).__module__) and eager_type(x) is not type(x)


def eager_type(x: object) -> type:
    """The type that `x` has when the model is not traced."""
    if not frames.is_our_module(type(x).__module__):
        return type(x)
    return getattr(x, "eager_type", None) or x.__class__


def real(x: object) -> object:
    """An operand of `is`: a symbolic truth value is decided."""
    return x.eager_type(bool(x)) if isinstance(x, numbers.Bool) else x


def in_chain(x: object) -> object:
    """An operand of `a is b is c`, which does not get to see the others."""
    require_own_object(x)
    return real(x)


def identical(a: Any, b: Any) -> bool:
    """`a is b`. CPython has one object for each truth value and each small integer."""
    kind = eager_type(a)
    if a is not b and kind is list and eager_type(b) is list:
        for copy in (x for x in (a, b) if getattr(x, "place", None) is not None):
            sequences.needs_real_list(copy)
    if a is not b and active.context is not None:
        _require_distinct(active.context, a, b)
    if a is b or kind is not eager_type(b) or not (numbers.is_symbolic(a) or numbers.is_symbolic(b)):
        return a is b
    return bool((a == b) & (a >= -5) & (a <= 256)) if kind is int else real(a) is real(b)


def _twin_slot(ctx: Context, x: object) -> Slot | None:
    """The slot of a tensor, if another proxy may be the same object."""
    proxy = x if issubclass(type(x), TracedTensor) else ctx.captured.get(id(x), (None, None))[1]
    return proxy.slot if isinstance(proxy, TracedTensor) and proxy.slot.twin else None


def may_have_twin(ctx: Context, x: object) -> bool:
    return _twin_slot(ctx, x) is not None or x in ctx.copies


def _require_distinct(ctx: Context, a: object, b: object) -> None:
    if (first := _twin_slot(ctx, a)) and (second := _twin_slot(ctx, b)):
        twins.require_distinct(first, second)
    elif a in ctx.copies and b in ctx.copies:
        ctx.copies.give_up(a)


def require_own_object(x: object) -> None:
    """Called when the model may tell `x` from any other object, as by its `id`."""
    if (ctx := active.context) is None:
        return
    if slot := _twin_slot(ctx, x):
        twins.require_own_object(slot)
    elif x in ctx.copies:
        ctx.copies.give_up(x)


def subject(x: Any) -> object:
    """The subject of a `match` that asks for a list."""
    return x.eager_type(x) if isinstance(x, sequences.SymbolicList) and x.eager_type is tuple else x


class Singleton:
    """True or False, for the places in which only `==` or `in` can be put in place of `is`."""

    __array_ufunc__ = None

    def __init__(self, value: bool) -> None:
        self._value = value

    def __contains__(self, x: object) -> bool:
        return real(x) is self._value

    __eq__ = __contains__
    __hash__ = object.__hash__


TRUE, FALSE = Singleton(True), Singleton(False)
