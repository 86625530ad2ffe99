"""Python's tools for iterators as generators, whose loops can be traced where compiled ones cannot."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

TRACED_AS = "helper"

Items = Iterable[Any]
Function = Callable[..., Any]


def _enumerate(iterable: Items, start: int = 0) -> Iterator[tuple[int, object]]:
    for item in iterable:
        yield start, item
        start += 1


def _map(function: Function, items: Items, /) -> Iterator[object]:
    for item in items:
        yield function(item)


def _starmap(function: Function, items: Items, /) -> Iterator[object]:
    for item in items:
        yield function(*item)


def _filter(keeps: bool, test: Function | None, items: Items, /) -> Iterator[object]:
    for item in items:
        if bool(item if test is None else test(item)) == keeps:
            yield item


def _takewhile(test: Function, items: Items, /) -> Iterator[object]:
    for item in items:
        if not test(item):
            return
        yield item


def _dropwhile(test: Function, items: Items, /) -> Iterator[object]:
    passed = 0
    for item in items:
        if passed or not test(item):
            passed = 1
            yield item


def _chain(parts: Iterable[Items], /) -> Iterator[object]:
    for part in parts:
        yield from part


def _accumulate(iterable: Items, func: Function | None = None, *, initial: object = None) -> Iterator[object]:
    total = initial
    if total is not None:
        yield total
    for item in iterable:
        total = item if total is None else (func or operator.add)(total, item)
        yield total


def _islice(items: Items, first: int | None, /, *rest: int | None) -> Iterator[object]:
    start, stop, step = (0, first, 1) if not rest else (first or 0, rest[0], (*rest, 1)[1] or 1)
    if start < 0 or step < 0 or (stop is not None and stop < 0):
        raise ValueError("Indices for islice() must not be negative")
    position = 0
    if stop is None or max(start, stop) > 0:
        for item in items:
            if position >= start and (position - start) % step == 0:
                yield item
            position += 1
            if stop is not None and position >= max(start, stop):
                return


def _repeat(object: object, times: int) -> Iterator[object]:
    for _ in range(times):
        yield object


def zipped(items: Items, may_ask: Function, has_row: Function, row: Function) -> Iterator[object]:
    """`zip` of a generator and some sequences. Each function takes a position, and `row` the item as well."""
    position = 0
    if may_ask(position):
        for item in items:
            if not has_row(position):
                return
            yield row(position, item)
            position += 1
            if not may_ask(position):
                return


def reduce(function: Function, items: Items, /, *initial: object) -> object:
    """`functools.reduce`."""
    total, is_first = initial[0] if initial else None, not initial
    for item in items:
        total, is_first = item if total is None and is_first else function(total, item), False
    if is_first:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


GENERATORS: dict[Function, Function] = {
    enumerate: _enumerate,
    map: _map,
    filter: functools.partial(_filter, True),
    itertools.filterfalse: functools.partial(_filter, False),
    itertools.starmap: _starmap,
    itertools.takewhile: _takewhile,
    itertools.dropwhile: _dropwhile,
    itertools.chain: lambda *parts: _chain(parts),
    itertools.chain.from_iterable: _chain,
    itertools.accumulate: _accumulate,
    itertools.islice: _islice,
    itertools.repeat: _repeat,
}
