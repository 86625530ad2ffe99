"""What rewritten Python calls in place of its own statements and loops. With no tracer about, it does as they did."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch

from exporter.python import snapshot as state
from exporter.python.snapshot import ABSENT
from exporter.tracer import loops, numbers
from exporter.tracer.regions import Region
from exporter.tracer.sequences import Sequence, is_varying
from exporter.tracer.session import active, current
from shape_inference import Expr, algebra, torch_private
from shape_inference.subscripts import in_range
from symbolic.scalars import KIND_DTYPES

NEXT, BREAK, RETURN = range(3)
"""How a round ends. A loop's body returns one of these and the value to return, if any."""

_WORTH_ROLLING = 8
_MOST_GUARDED_ROUNDS = 256


def ended(how: int) -> tuple[int, Any]:
    return how, ABSENT


def _is_exploring() -> bool:
    return active.tracer is not None and not active.tracer.lessons.scouting


def _cells(function: Any, names: Iterable[str]) -> list[Any]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    return [cells[name] for name in names if name in cells]


def statement(
    site: Hashable, body: Callable[[], Any], dead: tuple[str, ...], is_innermost: bool, looks: Any = ()
) -> Any:
    """`looks` are the variables of which the body only reads some attributes."""
    return _region(site, body, _cells(body, dead), is_innermost, looks)


def _roots(body: Any, looks: Any) -> list[Any]:
    """Without this, a test of `self.flag` in a loop over the layers would snapshot all of them in each round."""
    roots = [body]
    for name, attributes in looks:
        for cell in _cells(body, [name]):
            (module,) = state.contents(cell)
            tables = (vars(module), *torch_private.tables(module)) if isinstance(module, torch.nn.Module) else ()
            found = [table[attribute] for attribute in attributes for table in tables if attribute in table]
            if len(found) == len(attributes):
                roots += [*found, state.Ignored(cell)]
    return roots


def _region(site: Hashable, body: Callable[[], Any], dead: list[Any], is_needed: bool, looks: Any = ()) -> Any:
    if not _is_exploring() or site in current().lessons.transparent:
        return body()
    tracer = current()
    if is_needed or site in tracer.lessons.awake:
        return Region(tracer, site, body, _roots(body, looks), dead).run()
    dormant = tracer.conditions.dormant
    dormant.append(site)
    try:
        return body()
    finally:
        dormant.pop()


def _is_open(condition: Any) -> bool:
    truth = numbers.expression(condition)
    return _is_exploring() and isinstance(truth, Expr) and current().recorder.facts.settle(truth) is None


def _settled(site: Hashable, condition: Any) -> bool:
    """For a loop that is written out round by round: assume that it goes as it does for the example."""
    if _is_open(condition):
        tracer, truth = current(), numbers.expression(condition)
        why = tracer.lessons.unrolled.get(site, f"the loop has not ended after {_MOST_GUARDED_ROUNDS} rounds")
        tracer.conditions.check(truth if tracer.conditions.example(truth) else algebra.negate(truth), why)
    return bool(condition)


def for_loop(site: Hashable, items: Any, body: Callable[[Any], Any], dead: tuple[str, ...], is_innermost: bool) -> Any:
    """Returns how the loop ended, as its body does."""
    ending, cells = ended(NEXT), _cells(body, dead)
    can_roll = _is_exploring() and site not in current().lessons.unrolled
    if _is_exploring() and is_varying(items):
        rows = items if isinstance(items, Sequence) else items.unbind()
        if can_roll and isinstance(rows, Sequence):
            return _roll_over(site, rows.copy(), body, cells, ending)
        if isinstance(rows, Sequence):
            items = map(
                rows.item, range(current().pin(numbers.expression(rows.length), current().lessons.unrolled[site]))
            )
    guarded = 0
    for position, item in enumerate(items):
        is_open = _is_open(ending[0] == NEXT)
        ends_unevenly = is_open or (can_roll and (site, "round") in current().lessons.transparent)
        if can_roll and ends_unevenly and (rest := _counting(items, position, item)) is not None:
            return _roll_over(site, rest, body, cells, ending)
        guarded += is_open
        if guarded > _MOST_GUARDED_ROUNDS and not _settled(site, ending[0] == NEXT):
            break
        ending = _region((site, "round"), _guarded(ending, body, item), cells, is_innermost or is_open)
        if not _is_open(ending[0] == NEXT) and ending[0] != NEXT:
            break
    return ending


def _guarded(ending: Any, body: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    return lambda: body(*args) if ending[0] == NEXT else ending


def _counting(items: Any, position: int, item: Any) -> Sequence | None:
    """The rest of a long `range` or a `count`, from `item` on."""
    if type(items) is range and len(items) - position > _WORTH_ROLLING:
        return Sequence(len(items) - position, lambda i: item + i * items.step)
    if type(items) is itertools.count:
        step = next(items) - item
        return Sequence(None, lambda i: item + i * step)
    return None


def _roll_over(site: Hashable, items: Sequence, body: Callable[[Any], Any], dead: list[Any], ending: Any) -> Any:
    tracer = current()
    peeled = tracer.lessons.peeled[site]
    for position in range(peeled):
        if ending[0] != NEXT or (items.length is not None and items.length <= position):
            return ending
        ending = body(items.item(position))
    progress = list(ending)

    def one_round(index: Any) -> Any:
        progress[:] = body(items.item(index + peeled))
        return progress[0] == NEXT

    rounds = None if items.length is None else algebra.maximum(numbers.expression(items.length) - peeled, 0)
    going = numbers.expression(progress[0] == NEXT)
    if rounds != 0 and going is not False:
        loops.roll(tracer, site, rounds, going, one_round, [body, progress], dead)
    return tuple(progress)


def _as_number(test: Any) -> Any:
    """A truth value as 1 or 0, without asking which."""
    if active.tracer is None or not (isinstance(test, torch.Tensor) or numbers.is_symbolic(test)):
        return int(bool(test))
    return numbers.wrap(algebra.to_int(algebra.to_bool(numbers.expression(test.item()))))


def while_loop(
    site: Hashable, test: Callable[[], Any], body: Callable[[], Any], dead: tuple[str, ...], is_innermost: bool
) -> Any:
    progress, cells = list(ended(NEXT)), _cells(body, dead)

    def goes_on() -> Any:
        return _region((site, "test"), lambda: _as_number(test()) if progress[0] == NEXT else 0, [], True) != 0

    def one_round(_: Any) -> Any:
        progress[:] = body()
        return goes_on()

    going, peeled = goes_on(), 0
    while True:
        lessons = current().lessons if _is_exploring() else None
        if lessons and site in lessons.unrolled:
            going = _settled(site, going)
        elif lessons and going is not False and (_is_open(going) or (site, "round") in lessons.transparent):
            if peeled == lessons.peeled[site]:
                loops.roll(current(), site, None, numbers.expression(going), one_round, [test, body, progress], cells)
                break
            peeled += 1
        if not going:
            break
        progress[:] = _region((site, "round"), body, cells, is_innermost)
        going = goes_on()
    return tuple(progress)


def each(items: Any, visit: Callable[[Any], None]) -> None:
    """`for item in items: visit(item)`, for the tracer's own use."""

    def body(item: Any) -> Any:
        visit(item)
        return ended(NEXT)

    for_loop((current().site(), "each"), items, body, (), False)


def mapped(function: Callable[[Any], Any], *parts: Any) -> Any:
    """One list of `function` of the items of all parts: a `GrowingList` if their number varies."""
    box: list[Any] = [[]]
    for part in parts:
        each(part, lambda item: box[0].append(function(item)))
    return box[0]


def collected(*parts: Any) -> Any:
    return mapped(lambda item: item, *parts)


def display(kind: str, *parts: Any) -> Any:
    """A list or tuple display with starred items, such as `[a, *b]`, given as its parts `[a]` and `b`."""
    if _is_exploring() and any(map(is_varying, parts)):
        return collected(*parts)
    return (list if kind == "List" else tuple)(itertools.chain(*parts))


def unzipped(rows: Any) -> Any:
    """`zip(*rows)`."""
    if not _is_exploring() or not isinstance(rows, Sequence) or not rows:
        return zip(*rows)
    return iter([mapped(operator.itemgetter(column), rows) for column in range(len(rows[0]))])


def subscript(container: Any, index: Any) -> Any:
    """`container[index]`, where a varying index into a Python container explores each item."""
    if not _is_exploring() or not isinstance(container, _CONTAINERS) or isinstance(container, Sequence):
        return container[index]
    is_scalar = isinstance(index, torch.Tensor) and not index.is_floating_point()
    at = numbers.expression(index.item() if is_scalar else index)
    if not isinstance(at, Expr) or at.kind is float or not len(container):
        return container[index]
    conditions, count, position = current().conditions, len(container), algebra.to_int(at)
    if not (conditions.expects(in_range(at, count), IndexError) and conditions.require(in_range(at, count))):
        raise IndexError(f"index {current().recorder.number(at)} is out of range")
    if count > _WORTH_ROLLING and {type(item) for item in container} in ({int}, {float}):
        table = torch.tensor(container, dtype=KIND_DTYPES[type(container[0])])
        return table[numbers.wrap(position)].item()
    if current().recorder.facts.bounds(position)[0] < 0:
        position = algebra.mod(position, count)
    return container[conditions.choose(position, 0, count - 1)]


_CONTAINERS = (list, tuple, torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ParameterList)
