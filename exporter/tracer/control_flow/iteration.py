"""List operations that need a loop or a branch when a length or an index varies."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from exporter.tracer.control_flow.statements import NEXT, WORTH_ROLLING, Ending, ended, exploring, for_loop
from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.sequences import SymbolicList, is_varying
from shape_inference import Expr, Size, algebra
from shape_inference.subscripts import in_range
from symbolic.scalars import KIND_DTYPES

_CONTAINERS = (list, tuple, torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ParameterList)


def for_each(items: Iterable[object], visit: Callable[[Any], None]) -> None:
    """`for item in items: visit(item)`."""

    def body(item: object) -> Ending:
        visit(item)
        return ended(NEXT)

    for_loop((current().line, "each"), items, body, (), False)


def mapped(function: Callable[[Any], object], *parts: Iterable[object]) -> list[Any]:
    """One list of `function` of the items of all parts: a `GrowingList` if their number varies."""
    box: list[list[object]] = [[]]  # the loop replaces the list in it
    for part in parts:
        for_each(part, lambda item: box[0].append(function(item)))
    return box[0]


def concatenate(*parts: Iterable[object]) -> list[Any]:
    return mapped(lambda item: item, *parts)


def repeat(item: object, count: Size) -> SymbolicList:
    """`[item] * count`."""
    return SymbolicList(algebra.maximum(count, 0), lambda _: item)


@acts_for_model
def display(is_list: bool, *parts: Iterable[object]) -> Sequence[object]:
    """A list or tuple display with starred items, such as `[a, *b]`, given as its parts `[a]` and `b`."""
    if exploring() and any(map(is_varying, parts)):
        return concatenate(*parts)
    items = itertools.chain(*parts)
    return list(items) if is_list else tuple(items)


@acts_for_model
def unzipped(rows: Sequence[Sequence[object]]) -> Iterator[Sequence[object]]:
    """`zip(*rows)`."""
    if not exploring() or not isinstance(rows, SymbolicList) or not rows:
        return zip(*rows)
    return iter([mapped(operator.itemgetter(column), rows) for column in range(len(rows[0]))])


@acts_for_model
def subscript(container: Any, index: Any) -> object:
    """`container[index]`, where a varying index into a Python container explores each item."""
    ctx = exploring()
    if ctx is None or not isinstance(container, _CONTAINERS) or isinstance(container, SymbolicList):
        return container[index]
    is_scalar = isinstance(index, torch.Tensor) and not index.is_floating_point()
    at = numbers.expression(index.item() if is_scalar else index)
    if not isinstance(at, Expr) or at.kind is float or not len(container):
        return container[index]
    conditions, count, position = ctx.conditions, len(container), algebra.to_int(at)
    if not (conditions.expects(in_range(at, count), IndexError) and conditions.require(in_range(at, count))):
        raise IndexError(f"index {ctx.recorder.number(at)} is out of range")
    if count > WORTH_ROLLING and {type(item) for item in container} in ({int}, {float}):
        table = torch.tensor(container, dtype=KIND_DTYPES[type(container[0])])
        return table[numbers.wrap(position)].item()
    if ctx.recorder.facts.bounds(position)[0] < 0:
        position = algebra.mod(position, count)
    return container[conditions.choose(position, 0, count - 1)]
