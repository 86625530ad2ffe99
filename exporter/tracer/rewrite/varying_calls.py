"""Calls whose result differs each time: readings of a clock, and random numbers from the operating system."""

from __future__ import annotations

import datetime
import functools
import os
import random
import secrets
import time
import types
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy

from exporter.python.compiled_state import GLOBAL_GENERATORS
from exporter.tracer.core.context import current

Function = Callable[..., Any]

CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time, time.thread_time)
_IN_NANOSECONDS = {getattr(time, f"{clock.__name__}_ns"): clock for clock in CLOCKS}
_DATE_METHODS = ("now", "utcnow", "today")
_UNSEEDED = (random.Random, numpy.random.default_rng, numpy.random.RandomState, numpy.random.SeedSequence)
_UNSEEDED += (numpy.random.PCG64, numpy.random.MT19937, numpy.random.Philox, numpy.random.SFC64)  # type: ignore[assignment]
_FROM_THE_SYSTEM = (os.urandom, os.getpid, uuid.uuid1, uuid.uuid4, random.SystemRandom)


def _seconds(clock: Callable[[], float]) -> float:
    ctx = current()
    ctx.session.surroundings.note("reads the clock", ctx.origin)
    return ctx.session.surroundings.seconds(clock, clock())


def _calendar(original: Function, seconds: float | None = None) -> object:
    return original(_seconds(time.time) if seconds is None else seconds)


def _as_text(original: Function, pattern: str, *when: object) -> str:
    return original(pattern, *(when or [_calendar(time.localtime)]))


def _draw(_: Function, *__: object, **___: object) -> object:
    current().session.surroundings.note("takes random numbers from the system", current().origin)
    return NotImplemented


def _draw_unless_seeded(original: Function, *args: object, **kwargs: object) -> object:
    return _draw(original) if all(each is None for each in (*args, *kwargs.values())) else NotImplemented


REPLACEMENTS: dict[Function, Function] = {
    **dict.fromkeys(CLOCKS, _seconds),
    **dict.fromkeys(_IN_NANOSECONDS, lambda clock: int(_seconds(_IN_NANOSECONDS[clock]) * 1e9)),
    **dict.fromkeys((time.localtime, time.gmtime, time.ctime), _calendar),
    time.strftime: _as_text,
    time.sleep: lambda _, seconds: current().session.surroundings.sleep(seconds),
    **dict.fromkeys(_UNSEEDED, _draw_unless_seeded),
    **dict.fromkeys((*_FROM_THE_SYSTEM, *(getattr(secrets, name) for name in secrets.__all__)), _draw),
}
"""Each takes the original first, and returns NotImplemented to leave the call to it."""
_NAMES = {function.__name__ for function in REPLACEMENTS} - {"choice", "sleep"}
_NAMES |= {*_DATE_METHODS, "secrets", "default_timer"}
_IDS = set(map(id, REPLACEMENTS))


def are_named_in(code: types.CodeType, namespace: Mapping[str, object]) -> bool:
    """Whether this code may make such a call."""
    names = code.co_names
    return not _NAMES.isdisjoint(names) or not _IDS.isdisjoint(map(id, filter(callable, map(namespace.get, names))))


def may_draw(code: types.CodeType, namespace: Mapping[str, object]) -> bool:
    """Whether this code may draw from a global generator."""
    named = [namespace.get(name) for name in code.co_names]
    owners = [each.__self__ for each in named if type(each) in (types.MethodType, types.BuiltinMethodType)]  # type: ignore[attr-defined]
    sources = (random, numpy.random, *GLOBAL_GENERATORS)
    return "random" in code.co_names or any(each is source for each in (*named, *owners) for source in sources)


def for_dates(method: types.BuiltinFunctionType) -> Function | None:
    """The replacement for `datetime.now` and its like, which are new objects at each use."""
    kind = method.__self__
    if isinstance(kind, type) and issubclass(kind, datetime.date) and method.__name__ in _DATE_METHODS:
        at = getattr(kind, "utcfromtimestamp" if method.__name__ == "utcnow" else "fromtimestamp")
        return functools.wraps(method)(lambda *zone, **named: at(_seconds(time.time), *zone, **named))
    return None
