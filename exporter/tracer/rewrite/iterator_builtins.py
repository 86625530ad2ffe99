"""Versions of Python's functions on iterables, for those whose length varies."""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import torch

from exporter.tracer.control_flow import counters, generators, iteration
from exporter.tracer.core.context import current
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.iterators import SymbolicIterator
from exporter.tracer.proxies.sequences import SymbolicList, SymbolicRange, is_varying
from exporter.tracer.rewrite import identity, iterator_tools
from exporter.tracer.rewrite.replacements import (
    CHAIN_FROM_ITERABLE,
    REPLACEMENTS,
    Function,
    callee,
    number_of,
    replaces,
)
from shape_inference import Expr, Size, algebra, kind_of

replaces(itertools.count)(counters.count)
replaces(itertools.cycle)(counters.cycle)


@replaces(len)
def _length(_: Function, x: object) -> int:
    if isinstance(x, torch.Tensor) and x.dim() != 0:
        return x.size(0)
    return x.length if isinstance(x, SymbolicList) else NotImplemented


@replaces(min, max)
def _extreme(original: Function, *args: Any, key: Function | None = None, **rest: object) -> object:
    if not args or not rest.keys() <= ({"default"} if len(args) == 1 else set()):
        return NotImplemented
    items = args[0] if len(args) == 1 else args
    if generators.can_push(items):
        items = iteration.concatenate(items)
    if not is_varying(items) and not (items := list(items)):
        return original(items, **rest)
    if key is None and not is_varying(items) and not any(map(identity.is_proxy, items)):
        return original(items)
    return iteration.extreme(original.__name__, items, key and callee(key), list(rest.values()))


@replaces(range)
def _range(_: Function, *args: object) -> Sequence[int]:
    bounds = list(map(number_of, args))
    if not any(isinstance(x, Expr) for x in bounds) or any(kind_of(x) is float for x in bounds) or len(args) > 3:
        return NotImplemented
    start, stop, step = map(algebra.to_int, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    if not current().conditions.expects(algebra.ne(step, 0), ValueError):
        raise ValueError("range() arg 3 must not be zero")
    return SymbolicRange(numbers.wrap(start), numbers.wrap(stop), numbers.wrap(step))


def _indexable(part: object) -> bool:
    """Whether its items can be had by their position, with no effect on it."""
    if isinstance(part, SymbolicIterator):
        return not part.is_stepwise
    if isinstance(part, torch.Tensor):
        return part.dim() != 0
    return isinstance(part, Sized) and not isinstance(part, Iterator)


def _column(part: Any) -> Any:
    if isinstance(part, SymbolicIterator):
        return part.rest()
    if isinstance(part, torch.Tensor):
        return part.unbind()
    return part if isinstance(part, list) else list(part)


def _combined(original: Any, parts: Sequence[object], combine: Function, strict: bool = False) -> SymbolicIterator:
    """The iterator over `combine(position, *items)`, with one item of each part."""
    if not any(map(is_varying, parts)) or not all(map(_indexable, parts)):
        return NotImplemented
    columns = list(map(_column, parts))

    def count() -> Size:
        return functools.reduce(algebra.minimum, map(iteration.count_of, columns))

    def get(at: int) -> object:
        return combine(at, *(_item_at(column, at) for column in columns))

    if strict and not current().conditions.expects(
        algebra.all_of(*(algebra.eq(iteration.count_of(each), count()) for each in columns)), ValueError
    ):
        return original(*columns, strict=True)
    return SymbolicIterator(original, count, get, parts)


def _as_generator(original: Function, *args: Any, **kwargs: object) -> Any:
    """One of the `iterator_tools`, if it is given something whose length varies."""
    is_nested = original is CHAIN_FROM_ITERABLE and len(args) == 1 and type(args[0]) in (list, tuple)
    is_counted = original is itertools.repeat and len(args) == 2 and numbers.is_symbolic(args[1])
    parts = () if original is itertools.repeat else args[0] if is_nested else args
    if not is_counted and not any(map(iteration.needs_loop, parts)):
        return NotImplemented
    return iterator_tools.GENERATORS[original](*(callee(x) if callable(x) else x for x in args), **kwargs)


replaces(*iterator_tools.GENERATORS.keys() - {enumerate, map, CHAIN_FROM_ITERABLE}, CHAIN_FROM_ITERABLE)(_as_generator)


@replaces(functools.reduce)
def _reduce(_: Function, function: Function, items: Iterable[object], /, *initial: object) -> object:
    is_ours = iteration.needs_loop(items) or id(function) in REPLACEMENTS
    return iterator_tools.reduce(callee(function), items, *initial) if is_ours else NotImplemented


@replaces(operator.add, operator.concat, operator.iadd, operator.iconcat)
def _add(original: Function, a: Any, b: Any, /) -> object:
    """A list of varying length has to see whether it is added in place."""
    if original in (operator.add, operator.concat):
        return a + b
    a += b
    return a


@replaces(itertools.product)
def _product(original: Any, *parts: Iterable[object], repeat: int = 1) -> Iterable[object]:
    if not any(map(iteration.needs_loop, parts)):
        return NotImplemented
    columns = [callee(tuple)(part) for part in parts] * repeat
    counts = list(map(iteration.count_of, columns))

    def get(at: int) -> object:
        strides = [algebra.maximum(algebra.prod(counts[place + 1 :]), 1) for place in range(len(counts))]
        places = [algebra.floordiv(numbers.expression(at), stride) for stride in strides]
        places[1:] = [algebra.mod(place, algebra.maximum(count, 1)) for place, count in zip(places[1:], counts[1:])]
        return tuple(map(_item_at, columns, map(numbers.wrap, places)))

    return SymbolicIterator(original, lambda: algebra.prod(counts), get, [])


@replaces(itertools.pairwise)
def _pairwise(original: Any, items: Iterable[object], /) -> Iterable[object]:
    if not is_varying(items) or isinstance(items, SymbolicIterator):
        return NotImplemented
    rows = _column(items)
    return SymbolicIterator(
        original, lambda: algebra.maximum(rows.size - 1, 0), lambda at: (rows.item(at), rows.item(at + 1)), [items]
    )


def _item_at(column: Sequence[object], at: int) -> object:
    return column.item(at) if isinstance(column, SymbolicList) else iteration.subscript(column, at)


@replaces(zip)
def _zip(original: Function, *parts: Iterable[object], strict: bool = False) -> Iterable[object]:
    parts = tuple(map(iteration.rows_of_array, parts))
    lazy = [at for at, part in enumerate(parts) if not isinstance(part, list | tuple | range | torch.Tensor)]
    has_one_generator = len(lazy) == 1 and type(parts[lazy[0]]) is types.GeneratorType
    if has_one_generator and any(map(iteration.needs_loop, parts)) and not strict:
        return _zip_with_generator(
            list(map(_column, parts[: lazy[0]])), parts[lazy[0]], list(map(_column, parts[lazy[0] + 1 :]))
        )
    return _combined(original, parts, lambda _, *items: items, strict)


def _zip_with_generator(before: list[Any], generator: Iterable[object], after: list[Any]) -> Iterable[object]:
    """The generator is not asked for an item once a part before it has ended."""

    def all_reach(columns: list[Any], at: int) -> int:
        return numbers.wrap(
            algebra.all_of(*(algebra.lt(numbers.expression(at), iteration.count_of(x)) for x in columns))
        )

    def row(at: int, item: object) -> tuple[object, ...]:
        return *(_item_at(x, at) for x in before), item, *(_item_at(x, at) for x in after)

    return iterator_tools.zipped(
        generator, functools.partial(all_reach, before), functools.partial(all_reach, after), row
    )


@replaces(enumerate)
def _enumerate(original: Function, iterable: Iterable[object], start: Any = 0) -> Iterable[object]:
    if is_varying(iterable := iteration.rows_of_array(iterable)):
        first = callee(operator.index)(start)
        return _combined(original, [iterable], lambda at, item: (first + at, item))
    return _as_generator(original, iterable, start)


@replaces(map)
def _map(original: Function, function: Function, *parts: Iterable[object], **options: object) -> Iterable[object]:
    lazy = NotImplemented if options else _combined(original, parts, lambda _, *items: callee(function)(*items))
    if lazy is NotImplemented and len(parts) == 1 and not options:
        lazy = _as_generator(original, function, *parts)
    return original(callee(function), *parts, **options) if lazy is NotImplemented else lazy


@replaces(reversed)
def _reversed(_: Function, items: Any) -> Iterable[object]:
    if not isinstance(items, SymbolicList):
        return items.flip(0) if isinstance(items, torch.Tensor) and is_varying(items) else NotImplemented
    length, empty = items.length, range(0) if items.eager_type is range else items.eager_type()
    kind = type(reversed(empty))
    return SymbolicIterator(kind, lambda: numbers.expression(length), lambda at: items.item(length - 1 - at), [items])


@replaces(iter)
def _iterate(_: Function, *args: object) -> Iterable[object]:
    return iteration.iterator(args[0]) if len(args) == 1 and is_varying(args[0]) else NotImplemented


@replaces(next)
def _next(_: Function, items: object, *default: object) -> object:
    if default or not isinstance(items, SymbolicIterator):
        return NotImplemented
    if not current().conditions.expects(algebra.to_bool(numbers.expression(items.has_next())), StopIteration):
        raise StopIteration
    return items.advance()


@replaces(list, tuple)
def _copy(original: Any, *args: Any) -> Sequence[object]:
    if len(args) != 1 or not iteration.needs_loop(args[0]):
        return NotImplemented
    rows = args[0].unbind() if isinstance(args[0], torch.Tensor) else args[0]
    if isinstance(rows, SymbolicIterator | types.GeneratorType):
        return iteration.concatenate(rows, eager_type=original)
    if not isinstance(rows, SymbolicList) or isinstance(rows.size, int):
        return original(rows)
    return SymbolicList(rows.size, rows.get, original) if rows.eager_type is range else rows.copy().stand_for(original)


@replaces(sum)
def _sum(_: Function, items: Iterable[object], /, start: Any = 0) -> object:
    if not iteration.needs_loop(items) and type(start) is not list:
        return NotImplemented
    total = [start]
    iteration.for_each(items, lambda item: total.__setitem__(0, total[0] + item))
    return total[0]


@replaces(any, all)
def _quantify(original: Function, items: Iterable[object]) -> object:
    if type(items) in (list, tuple, torch.Size) and all(numbers.eager_type(x) in (bool, int, float) for x in items):
        connect = algebra.any_of if original is any else algebra.all_of  # one condition, and not a branch for each
        return numbers.wrap(connect(*(algebra.to_bool(numbers.expression(x)) for x in items)))
    if not iteration.needs_loop(items):
        return NotImplemented
    found = iteration.has_item(items, original is any)
    return found if original is any else found ^ True
