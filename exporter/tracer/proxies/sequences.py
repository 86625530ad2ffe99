"""Lists whose length is known only at run time."""

from __future__ import annotations

import inspect
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence, Sized
from typing import Any, NoReturn, Self, SupportsIndex

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Value
from exporter.python import bytecode, frames, holders
from exporter.tracer.core.context import Context, active, current, handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.core.slots import Content, Slot
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import to_tensor
from shape_inference import Expr, Size, algebra, torch_private
from shape_inference.axes import wrap_index
from shape_inference.slicing import range_length, slice_bounds
from shape_inference.subscripts import in_range

Getter = Callable[[int], Any]
_LAZY_TOOLS = frozenset(name for name in dir(itertools) if not name.startswith("_"))

live_non_lists: weakref.WeakValueDictionary[int, SymbolicList] = weakref.WeakValueDictionary()
"""Those that stand for a tuple or a range. While there are none, `isinstance(x, list)` cannot be misled."""


class Unmaterialized(UnsupportedError):
    """A function read the inside of a `SymbolicList` directly; it is called again with a plain list."""


def _refuse() -> NoReturn:
    raise Unmaterialized(
        f"{current().origin} uses a list whose length varies in a way that cannot be exported. "
        "Index it, loop over it, append to it, or pass it to torch.stack or torch.cat."
    )


def _tripwire() -> torch.Tensor:
    """A tensor that cannot be read, to stand inside a list that is not what it seems."""
    return handle(lambda ctx: to_tensor(ctx, Slot(Content(Value(torch.float32, (0,)), torch.empty(0), stale=_refuse))))


def why_length_is_fixed(ctx: Context) -> str:
    """For items that Python takes one by one, outside a loop that the tracer runs."""
    frame = frames.innermost(ctx.recorder.root_frame)
    if frame is not None and frame.f_code.co_flags & inspect.CO_GENERATOR:
        return (
            "a generator can have a varying length only if it is in a file and a `for` loop takes all its items "
            "directly; make it a list first"
        )
    return "only a `for` loop or a comprehension that is in a file and takes the items itself can have a varying length"


def _rewrite_makers_of_iterators(ctx: Context) -> None:
    """A compiled iterator that asks for the items may have been made further up the stack."""
    root, is_dry_run = ctx.recorder.root_frame, ctx.retracer.is_dry_run
    for frame in frames.stack(root):
        makes_one = frames.role_of(frame) is frames.Role.MODEL and not _LAZY_TOOLS.isdisjoint(frame.f_code.co_names)
        if makes_one and ctx.session.lines.mark(root, outwards=False, is_dry_run=is_dry_run, start=frame):
            ctx.retracer.later("an iterator is made of something whose length varies")


def _as_number(index: object) -> Any:
    return numbers.expression(index.item() if isinstance(index, torch.Tensor) else index)


def _as_int(truth: object) -> int:
    return numbers.wrap(algebra.to_int(_as_number(truth)))


class Varying:
    """A proxy whose number of items is known only at run time."""


class SymbolicList(Varying, list[Any]):
    """`length` items, each made on demand. It is a list so that PyTorch's argument parser lets it through."""

    __class__ = property(lambda self: numbers.class_for_caller(self.eager_type, type(self)))
    place: Site = None
    """Set if a write to it would be lost, as to a `Row`: the place that has to make a plain list then."""

    def __init__(self, length: Size | None, get: Getter | None, eager_type: type = list) -> None:
        """`get` takes a valid index, as a model would see it. A `length` of None has no end."""
        super().__init__([_tripwire()])
        self.length: Any = numbers.wrap(length)
        self.get = get
        self.stand_for(eager_type)

    def stand_for(self, eager_type: type) -> Self:
        """Says which type it has when the model is not traced."""
        self.eager_type = eager_type
        if eager_type is not list:
            live_non_lists[id(self)] = self
        return self

    @property
    def size(self) -> Size:
        """The length as an expression."""
        return numbers.expression(self.length)

    def __len__(self) -> int:
        return int(self.length)

    def __bool__(self) -> bool:
        return bool(self.length != 0)

    @acts_for_model
    def __iter__(self) -> Iterator[Any]:
        ctx = current()
        frame = frames.innermost(ctx.recorder.root_frame)
        targets = None if frame is None else bytecode.unpacking_targets(frame)
        if targets is not None:
            fits = algebra.eq(self.size, targets)
            if not ctx.conditions.demands(fits, ValueError):
                raise ValueError(f"expected {targets} values to unpack")
            return map(self.item, range(targets))
        why = why_length_is_fixed(ctx)
        if isinstance(self.size, Expr):
            _rewrite_makers_of_iterators(ctx)
        ctx.conditions.pin(self.size, why, try_rewriting=True)
        return self._items(why)

    def _items(self, why: str) -> Iterator[Any]:
        """Like a list's own iterator, it sees items that are appended meanwhile."""
        more = lambda position: position < current().conditions.pin(self.size, why, try_rewriting=True)  # noqa: E731
        return map(self.item, itertools.takewhile(more, itertools.count()))

    def item(self, index: int) -> Any:
        assert self.get is not None
        return self.get(index)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._slice(index)
        at = algebra.to_int(_as_number(index))
        if not current().conditions.expects(in_range(at, self.size), IndexError):
            raise IndexError("list index out of range")
        return self.item(numbers.wrap(wrap_index(at, self.size)))

    def _slice(self, index: slice) -> list[Any]:
        frozen = self.copy()
        if index == slice(None, None, -1):
            return SymbolicList(self.size, lambda i: frozen.item(frozen.length - 1 - i), self.eager_type)
        bounds = (index.start, index.stop, 1 if index.step is None else index.step)
        start, stop, step = map(_as_number, bounds)
        if algebra.lt(0, step) is not True:
            return self.plain()[index]
        first, last = slice_bounds(self.size, start, stop)
        length = range_length(first, last, step)
        return SymbolicList(
            length, lambda i: frozen.item(numbers.wrap(first) + i * numbers.wrap(step)), self.eager_type
        )

    def plain(self) -> Any:
        """The list or tuple itself, with its length pinned."""
        return tuple(self) if self.eager_type is tuple else list(self)

    def __reversed__(self) -> Iterator[Any]:
        return iter(self[::-1])

    def copy(self) -> Self:
        twin = type(self).__new__(type(self))
        list.append(twin, _tripwire())
        vars(twin).update(vars(self))
        vars(twin).pop("place", None)
        return twin.stand_for(self.eager_type)

    __copy__ = copy

    def __add__(self, other: Iterable[object]) -> Any:
        return current().iteration.concatenate(self, other, eager_type=self.eager_type)

    def __radd__(self, other: Iterable[object]) -> Sequence[object]:
        sign = bytecode.running_operator(sys._getframe(1)) if isinstance(other, MutableSequence) else "+"
        if sign is None:
            _refuse()
        if sign == "+=":
            return current().iteration.extended(other, self)
        return current().iteration.concatenate(other, self, eager_type=self.eager_type)

    def __iadd__(self, other: Iterable[object]) -> Any:
        if self.eager_type is not list:
            return self + other
        self.extend(other)
        return self

    def __mul__(self, times: SupportsIndex) -> Any:
        return self.plain() * times

    __rmul__ = __mul__

    def __contains__(self, item: object) -> bool:
        return bool(self._search(item)[0] > 0) if self._is_searchable(item) else item in list(self)

    def count(self, item: object, /) -> int:
        return self._search(item)[0] if self._is_searchable(item) else list(self).count(item)

    @acts_for_model
    def index(self, item: object, /, *limits: SupportsIndex) -> int:
        if limits or not self._is_searchable(item):
            return list(self).index(item, *limits)
        matches, position = self._search(item)
        if not current().conditions.demands(algebra.lt(0, numbers.expression(matches)), ValueError):
            raise ValueError("the item is not in the list")
        return position

    def _is_searchable(self, item: object) -> bool:
        """Anything but a number may be found by its identity, which the items do not keep."""
        return is_varying(self) and numbers.eager_type(item) in (bool, int, float)

    def _search(self, number: object) -> list[int]:
        """How many items equal it, and how many come before the first of those."""
        counts = [0, 0]

        @acts_for_model
        def visit(item: object) -> None:
            counts[0] += _as_int(item == number)
            counts[1] += _as_int(counts[0] == 0)

        current().iteration.for_each(self, visit)
        return counts

    def __eq__(self, other: object) -> bool:
        if not issubclass(getattr(other, "eager_type", type(other)), self.eager_type):
            return False
        assert isinstance(other, Sized)
        length = other.length if isinstance(other, SymbolicList) else len(other)
        return bool(self.length == length) and list(self) == list(other)  # type: ignore[call-overload]

    def __hash__(self) -> int:  # type: ignore[override]
        if self.eager_type is list:
            raise TypeError("unhashable type: 'list'")
        return hash(tuple(self))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"<a list of {self.size} items>" if active.context is None else repr(self.plain())

    def reverse(self) -> None:
        if self.place is not None:
            needs_real_list(self)
        vars(self).update(vars(self[::-1]))


def _on_plain_list(name: str) -> Callable[..., object]:
    """Any other list method pins the length, and works on the items as a plain list."""

    @acts_for_model
    def method(self: SymbolicList, *args: object, **kwargs: object) -> object:
        if self.eager_type is not list:
            return getattr(self.plain(), name)(*args, **kwargs)
        if self.place is not None:
            needs_real_list(self)
        items = list(self)
        result = getattr(items, name)(*args, **kwargs)
        self.length, self.get = len(items), lambda index: current().iteration.subscript(items, index)
        return self if result is items else result

    return method


def of_lists_only(name: str, method: Callable[..., object]) -> Any:
    """A tuple or range has no such method, as `hasattr` may ask."""

    @acts_for_model
    def get(self: SymbolicList) -> Callable[..., object]:
        getattr(self.eager_type, name)
        return types.MethodType(method, self)

    return property(get)


for _name in ("append", "extend", "insert", "pop", "remove", "clear", "sort"):
    setattr(SymbolicList, _name, of_lists_only(_name, _on_plain_list(_name)))
for _name in ("__setitem__", "__delitem__", "__imul__"):
    setattr(SymbolicList, _name, _on_plain_list(_name))


def _ordering(name: str) -> Callable[[SymbolicList, object], object]:
    compare = getattr(operator, name)
    return lambda self, other: compare(self.plain(), other.plain() if isinstance(other, SymbolicList) else other)


for _name in ("__lt__", "__le__", "__gt__", "__ge__"):
    setattr(SymbolicList, _name, _ordering(_name))


class SymbolicRange(SymbolicList):
    """A `range` whose bounds are symbolic."""

    def __init__(self, start: int, stop: int, step: int) -> None:
        length = range_length(*map(numbers.expression, (start, stop, step)))
        super().__init__(length, lambda i: start + i * step, range)
        self.start, self.stop, self.step = start, stop, step

    def plain(self) -> range:
        return range(self.start, self.stop, self.step)

    def __contains__(self, item: object) -> bool:
        if not isinstance(item, int):
            return super().__contains__(item)
        position, rest = divmod(item - self.start, self.step)
        return bool((rest == 0) & (position >= 0) & (position < self.length))


class ListCopy(SymbolicList):
    """Stands for one list on some paths and another on the rest. That is right while none of the three changes."""

    def __init__(
        self, items: Sequence[object], sources: Iterable[tuple[list[object], Sequence[object]]], place: Site
    ) -> None:
        """Each source is a list with the items that it has now."""
        super().__init__(len(items), lambda index: current().iteration.subscript(self.items, index))
        self._held, self.place = tuple(items), place
        current().has_list_copies = True
        self.sources = list({id(pair[0]): pair for pair in sources}.values())

    @property
    def items(self) -> Sequence[object]:
        if not all(itertools.starmap(holders.same, self.sources)):
            needs_real_list(self)
        return self._held

    @property
    def size(self) -> Size:
        return len(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def copy(self) -> Any:
        return list(self.items)

    __copy__ = copy

    def _slice(self, index: slice) -> list[Any]:
        return list(self.items[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(len(self)))


class Row(list[Any]):
    """A list inside a `tolist()` of varying length. Each read makes it anew, so a write to it would be lost."""

    eager_type = list
    __class__ = property(lambda self: list)
    place: Site = None


def needs_real_list(row: Row | SymbolicList, *_: object, **__: object) -> NoReturn:
    current().plan.plain_lines.add(row.place)
    current().retracer.now("the model writes to a list that stands for several, or asks which it is")


for _name in ("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse"):
    setattr(Row, _name, needs_real_list)
for _name in ("__setitem__", "__delitem__", "__iadd__", "__imul__"):
    setattr(Row, _name, needs_real_list)


def register_as_plain_list(kind: type[list[Any]]) -> None:
    """Makes PyTorch's pytrees iterate over such a list rather than look inside it."""
    torch_private.register_pytree_node(kind, lambda items: (list(items), None), lambda items, _: list(items))


for _kind in (SymbolicList, SymbolicRange, ListCopy, Row):
    register_as_plain_list(_kind)


def sequence(ctx: Context, length: Size, get: Getter, plain: type = tuple) -> Sequence[Any]:
    """A `SymbolicList`, or a plain tuple or list where the length is known."""
    lower, upper = ctx.recorder.facts.bounds(length)
    if lower < upper:
        return SymbolicList(length, get, plain)
    return ctx.interception.resume(lambda: plain(map(get, range(int(lower)))))


def is_varying(x: object) -> bool:
    """Whether iterating over `x` takes a number of rounds that is known only at run time."""
    if isinstance(x, torch.Tensor):
        return bool(x.dim() != 0) and isinstance(numbers.expression(x.size(0)), Expr)
    return isinstance(x, Varying) and type(x) is not ListCopy
