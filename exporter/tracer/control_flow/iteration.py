"""List operations that need a loop or a branch when a length or an index varies."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from exporter.python import frames
from exporter.tracer.control_flow import assigned_list, generators
from exporter.tracer.control_flow.statements import (
    BREAK,
    NEXT,
    WORTH_ROLLING,
    Ending,
    Names,
    ended,
    exploring,
    for_loop,
    statement,
    while_loop,
)
from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.holder import TensorHolder
from exporter.tracer.proxies.iterators import SymbolicIterator
from exporter.tracer.proxies.sequences import SymbolicList, is_varying
from exporter.tracer.proxies.tensor import TracedTensor
from exporter.tracer.proxies.text import Text
from shape_inference import Expr, Size, algebra
from shape_inference.subscripts import in_range
from symbolic.scalars import KIND_DTYPES

_CONTAINERS = (list, tuple, torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ParameterList)


def needs_loop(items: object) -> bool:
    """Whether the number of its items may be known only at run time."""
    return is_varying(items) or generators.can_push(items)


def rows_of_array(items: Any) -> Any:
    """Those of one of NumPy's arrays, if their number varies; anything else as it is."""
    return items.rows() if isinstance(items, TensorHolder) and is_varying(items.tensor) else items


def count_of(items: Any) -> Size:
    """`len(items)` as an expression."""
    if isinstance(items, SymbolicList):
        return items.size
    return numbers.expression(items.size(0) if isinstance(items, torch.Tensor) else len(items))


def _length(items: object) -> int:
    return numbers.wrap(count_of(items))


def iterator(items: Any) -> SymbolicIterator:
    """`iter(items)`, where their number varies."""
    if isinstance(items, SymbolicIterator):
        return items
    rows = items.unbind() if isinstance(items, torch.Tensor) else items
    if not isinstance(rows, SymbolicList):
        return SymbolicIterator(type(iter(())), lambda: len(rows), lambda i: subscript(rows, i), [])
    empty = range(0) if rows.eager_type is range else rows.eager_type()
    return SymbolicIterator(type(iter(empty)), lambda: rows.size, rows.item, [rows])


@acts_for_model
def loop(site: Site, items: Any, body: Callable[[object], Ending], dead: Names, is_innermost: bool) -> Ending:
    """Runs a `for` loop, also over an iterator that is used again, or over a list that changes meanwhile."""
    items = rows_of_array(items)
    if generators.can_push(items) and (ctx := exploring()):
        return generators.run(ctx, site, items, body, dead)
    is_changeable = isinstance(items, SymbolicList) and items.eager_type is list and is_varying(items)
    if exploring() is None or not (is_changeable or isinstance(items, SymbolicIterator)):
        return for_loop(site, _unrolled_if_fixed(items), body, dead, is_innermost)
    source = iterator(items)
    if source.is_stepwise:
        return while_loop(site, source.has_next, lambda: body(source.advance()), (), is_innermost)
    before = source.state_of_lists()
    ending = for_loop(site, _unrolled_if_fixed(source.rest()), body, dead, is_innermost)
    after = source.state_of_lists()
    if len(before) != len(after) or not all(map(operator.is_, before, after)):
        source.go_stepwise()
    return ending


def _unrolled_if_fixed(items: Iterable[object]) -> object:
    is_fixed = isinstance(items, SymbolicList) and isinstance(items.size, int)
    return iter(items) if is_fixed else items


def for_each(items: Iterable[object], visit: Callable[[Any], None]) -> None:
    """`for item in items: visit(item)`."""

    def body(item: object) -> Ending:
        visit(item)
        return ended(NEXT)

    loop((current().line, "each"), items, body, (), False)


def has_item(items: Iterable[object], truth: bool) -> bool:
    """Whether an item is true, or else whether one is false. It stops at the first."""
    how, _ = loop((current().line, "any"), items, lambda item: ended(BREAK if bool(item) is truth else NEXT), (), True)
    return how == BREAK


@acts_for_model
def extreme(name: str, items: Iterable[object], key: Callable[[Any], object] | None, default: Sequence[object]) -> Any:
    """`min` or `max`: the very item, the first among equals, found by the comparisons that Python makes."""
    rest: Iterable[object]
    if is_varying(items):
        rest = iterator(items)
        has_first = algebra.to_bool(numbers.expression(rest.has_next()))
        if default and not current().conditions.decide(has_first):
            return default[0]
        if not current().conditions.expects(has_first, ValueError):
            raise ValueError(f"{name}() arg is an empty sequence")
        first = rest.advance()
    else:
        first, *rest = items
    best: list[tuple[object, ...]] = [(first,) if key is None else (first, key(first))]

    def compare(item: object) -> None:
        best[0] = _better(name, best[0], (item,) if key is None else (item, key(item)))

    for_each(rest, compare)
    return best[0][0]


@acts_for_model
def _better(name: str, old: tuple[Any, ...], new: tuple[Any, ...]) -> tuple[object, ...]:
    """Each is an item, followed by its key if it has one."""
    kinds = {numbers.eager_type(x) for x in (*old, *new)}
    if len(old) == 1 and kinds in ({int}, {float}):
        return (numbers.calculate(name, old[0], new[0]),)
    beats = new[-1] < old[-1] if name == "min" else new[-1] > old[-1]
    if type(beats) is bool:
        return new if beats else old
    is_mixed = len(old) == 1 and int in kinds and any(map(_is_tensor_int, (*old, *new)))
    if is_mixed and not current().plan.has_exact_extremes:
        _loosen_types()
        # Bounds such as `max(box[0], 0)` act alike as either, and as two types each would double the paths after it.
        old, new = ((x if _is_tensor_int(x) else torch.scalar_tensor(x, dtype=torch.int64),) for x in (*old, *new))
    return statement((current().line, name), lambda: new if beats else old, (), True)


def _loosen_types() -> None:
    ctx = current()
    ctx.has_loose_extreme = True
    if not ctx.plan.watches_type_tests:
        ctx.plan.watches_type_tests = True
        ctx.retracer.later("`min` or `max` may give an int or a tensor")


def require_exact_type(x: object) -> None:
    """Called when the model asks what `x` is. It may have been computed from the result of such a `min` or `max`."""
    ctx = current()
    value = x.slot.value if ctx.has_loose_extreme and isinstance(x, TracedTensor) else None
    if value is None or value.shape != () or ctx.recorder.is_constant(value):
        return
    if (asker := frames.innermost(ctx.recorder.root_frame)) and frames.role_of(asker) is frames.Role.MODEL:
        ctx.plan.has_exact_extremes = True
        ctx.retracer.now("the model asks whether a number is a tensor")


def _is_tensor_int(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype == torch.int64 and x.dim() == 0


def mapped(function: Callable[[Any], object], *parts: Iterable[object], onto: Any = None) -> list[Any]:
    """`function` of the items of all parts, in a new list or `onto` one: a `GrowingList` if their number varies."""
    box: list[list[object]] = [[] if onto is None else onto]  # the loop replaces the list in it
    for part in parts:
        for_each(part, lambda item: box[0].append(function(item)))
    return box[0]


def concatenate(*parts: Iterable[object], eager_type: type = list) -> Any:
    """The items of all parts, as a list or a tuple."""
    items = mapped(lambda item: item, *parts)
    return items.stand_for(eager_type) if isinstance(items, SymbolicList) else eager_type(items)


def extended(target: Iterable[object], items: Iterable[object]) -> Sequence[object]:
    """`target += items`."""
    return mapped(lambda item: item, items, onto=target)


def repeat(item: object, count: Size) -> SymbolicList:
    """`[item] * count`."""
    return assigned_list.repeated(item, count)


@acts_for_model
def display(is_list: bool, *parts: Iterable[object]) -> Sequence[object]:
    """A list or tuple display with starred items, such as `[a, *b]`, given as its parts `[a]` and `b`."""
    if exploring() and any(map(needs_loop, parts)):
        return concatenate(*parts, eager_type=list if is_list else tuple)
    items = itertools.chain(*parts)
    return list(items) if is_list else tuple(items)


@acts_for_model
def unzipped(zip_: Callable[..., Any], rows: Sequence[Sequence[object]]) -> Iterator[Sequence[object]]:
    """`zip(*rows)`."""
    if not exploring() or not isinstance(rows, SymbolicList) or not is_varying(rows) or not rows:
        return zip_(*rows)
    ctx = current()
    ragged = (ctx.line, "ragged")
    width = count_of(rows[0])
    if ragged in ctx.plan.plain_lines:
        shortest = numbers.expression(extreme("min", mapped(_length, rows), None, ()))
        width = algebra.minimum(width, algebra.maximum(shortest, 0))

    def item_at(column: int, row: Sequence[object]) -> object:
        if ragged not in ctx.plan.plain_lines and not ctx.recorder.facts.settle(algebra.lt(column, count_of(row))):
            ctx.plan.plain_lines.add(ragged)
            ctx.retracer.now("rows that are zipped may differ in length")
        return row[column]

    columns = [mapped(functools.partial(item_at, column), rows) for column in range(numbers.wrap(width))]
    return iter([each.stand_for(tuple) if isinstance(each, SymbolicList) else tuple(each) for each in columns])


@acts_for_model
def subscript(container: Any, index: Any) -> object:
    """`container[index]`, where a varying index into a Python container explores each item."""
    ctx = exploring()
    if type(index) is Text and isinstance(container, torch.nn.ModuleDict | torch.nn.ParameterDict):
        index.expect_among(list(container))
    if ctx is None or not isinstance(container, _CONTAINERS) or isinstance(container, SymbolicList):
        return container[index]
    is_scalar = isinstance(index, torch.Tensor) and not index.is_floating_point()
    at = numbers.expression(index.item() if is_scalar else index)
    if not isinstance(at, Expr) or at.kind is float or not len(container):
        return container[index]
    conditions, count, position = ctx.conditions, len(container), algebra.to_int(at)
    if not conditions.demands(in_range(at, count), IndexError):
        raise IndexError(f"index {ctx.recorder.number(at)} is out of range")
    if count > WORTH_ROLLING and {type(item) for item in container} in ({int}, {float}):
        table = torch.tensor(container, dtype=KIND_DTYPES[type(container[0])])
        return table[numbers.wrap(position)].item()
    if ctx.recorder.facts.bounds(position)[0] < 0:
        position = algebra.mod(position, count)
    return container[conditions.choose(position, 0, count - 1)]
