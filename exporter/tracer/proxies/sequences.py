"""Lists whose length is known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, Self

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Value
from exporter.python import bytecode, frames
from exporter.tracer.core.context import Context, current, handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.slots import Content, Slot
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import to_tensor
from shape_inference import Expr, Size, algebra, torch_private
from shape_inference.axes import wrap_index
from shape_inference.slicing import range_length, slice_bounds
from shape_inference.subscripts import in_range

Getter = Callable[[int], Any]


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


class SymbolicList(list[Any]):
    """`length` items, each made on demand. It is a list so that PyTorch's argument parser lets it through."""

    def __init__(self, length: Size | None, get: Getter | None) -> None:
        """`get` takes a valid index, as a model would see it. A `length` of None has no end."""
        super().__init__([_tripwire()])
        self.length: Any = numbers.wrap(length)
        self.get = get

    @property
    def size(self) -> Size:
        """The length as an expression."""
        return numbers.expression(self.length)

    def __len__(self) -> int:
        return int(self.length)

    def __bool__(self) -> bool:
        return bool(self.length != 0)

    def __iter__(self) -> Iterator[Any]:
        ctx = current()
        frame = frames.innermost(ctx.recorder.root_frame)
        targets = None if frame is None else bytecode.unpacking_targets(frame)
        if targets is not None and ctx.conditions.require(algebra.eq(self.size, targets)):
            return map(self.item, range(targets))
        why = "only a `for` loop or a comprehension, with its source, can have a varying length"
        return map(self.item, range(ctx.conditions.pin(self.size, why, try_rewriting=True)))

    def item(self, index: int) -> Any:
        assert self.get is not None
        return self.get(index)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._slice(index)
        at = algebra.to_int(numbers.expression(index.item() if isinstance(index, torch.Tensor) else index))
        if not current().conditions.expects(in_range(at, self.size), IndexError):
            raise IndexError("list index out of range")
        return self.item(numbers.wrap(wrap_index(at, self.size)))

    def _slice(self, index: slice) -> list[Any]:
        frozen = self.copy()
        if index == slice(None, None, -1):
            return SymbolicList(self.size, lambda i: frozen.item(frozen.length - 1 - i))
        start, stop, step = (numbers.expression(bound) for bound in (index.start, index.stop, index.step or 1))
        if algebra.lt(0, step) is not True:
            return list(self)[index]
        first, last = slice_bounds(self.size, start, stop)
        length = range_length(first, last, step)
        return SymbolicList(length, lambda i: frozen.item(numbers.wrap(first) + i * numbers.wrap(step)))

    def __reversed__(self) -> Iterator[Any]:
        return iter(self[::-1])

    def copy(self) -> Self:
        twin = type(self).__new__(type(self))
        list.append(twin, _tripwire())
        vars(twin).update(vars(self))
        return twin

    __copy__ = copy

    def __add__(self, other: Iterable[object]) -> Any:
        return current().iteration.concatenate(self, other)

    def __radd__(self, other: Iterable[object]) -> Sequence[object]:
        return current().iteration.concatenate(other, self)

    def __contains__(self, item: object) -> bool:
        return item in list(self)

    def __eq__(self, other: object) -> bool:
        return not self if other in ([], ()) else list(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"<a list of {self.size} items>"

    def reverse(self) -> None:
        vars(self).update(vars(self[::-1]))


def _on_plain_list(name: str) -> Callable[..., object]:
    """Any other list method pins the length, and works on the items as a plain list."""

    @acts_for_model
    def method(self: SymbolicList, *args: object, **kwargs: object) -> object:
        items = list(self)
        result = getattr(items, name)(*args, **kwargs)
        self.length, self.get = len(items), lambda index: current().iteration.subscript(items, index)
        return self if result is items else result

    return method


for _name in ("append", "extend", "insert", "pop", "remove", "clear", "sort", "index", "count"):
    setattr(SymbolicList, _name, _on_plain_list(_name))
for _name in ("__setitem__", "__delitem__", "__iadd__", "__imul__", "__mul__", "__rmul__"):
    setattr(SymbolicList, _name, _on_plain_list(_name))


def register_as_plain_list(kind: type[SymbolicList]) -> None:
    """Makes PyTorch's pytrees iterate over such a list rather than look inside it."""
    torch_private.register_pytree_node(kind, lambda items: (list(items), None), lambda items, _: list(items))


register_as_plain_list(SymbolicList)


def sequence(ctx: Context, length: Size, get: Getter, plain: type = tuple) -> Sequence[Any]:
    """A `SymbolicList`, or a plain tuple or list where the length is known."""
    lower, upper = ctx.recorder.facts.bounds(length)
    if lower < upper:
        return SymbolicList(length, get)
    return ctx.interception.resume(lambda: plain(map(get, range(int(lower)))))


def is_varying(x: object) -> bool:
    """Whether iterating over `x` takes a number of rounds that is known only at run time."""
    if isinstance(x, torch.Tensor):
        return bool(x.dim() != 0) and isinstance(numbers.expression(x.size(0)), Expr)
    return isinstance(x, SymbolicList)
