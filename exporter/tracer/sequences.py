"""Lists whose length is known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Value
from exporter.python import frames
from exporter.tracer import metadata, numbers
from exporter.tracer.memory import Content, Slot
from exporter.tracer.session import current
from exporter.tracer.tensor import method
from shape_inference import Expr, Size, algebra, torch_private
from shape_inference.slicing import range_length, slice_bounds
from shape_inference.subscripts import in_range

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer


class Unmaterialized(UnsupportedError):
    """A function read the inside of a `Sequence` directly; it is called again with a plain list."""


def _refuse() -> NoReturn:
    raise Unmaterialized(
        f"{current().recorder.origin()} uses a list whose length varies in a way that cannot be exported. "
        "Index it, loop over it, append to it, or pass it to torch.stack or torch.cat."
    )


def _placeholder() -> torch.Tensor:
    """A tensor that cannot be read, to stand inside a list that is not what it seems."""
    return current().handle(
        lambda tracer: tracer.tensor(Slot(Content(Value(torch.float32, (0,)), torch.empty(0), stale=_refuse)))
    )


class Sequence(list[Any]):
    """`length` items, each made on demand. It is a list so that PyTorch's argument parser lets it through."""

    def __init__(self, length: Size | None, get: Any) -> None:
        """`get` takes a valid index, as a model would see it. A `length` of None has no end."""
        super().__init__([_placeholder()])
        self.length = numbers.wrap(length)
        self.get = get

    def __len__(self) -> int:
        return int(self.length)

    def __bool__(self) -> bool:
        return bool(self.length != 0)

    def __iter__(self) -> Iterator[Any]:
        tracer = current()
        targets = frames.is_unpacking(tracer.recorder.root_frame)
        if targets is not None and tracer.conditions.require(algebra.eq(numbers.expression(self.length), targets)):
            return map(self.item, range(targets))
        why = "this iteration is not a `for` loop or comprehension whose source is at hand"
        return map(self.item, range(tracer.pin(numbers.expression(self.length), why, liftable=True)))

    def item(self, index: Any) -> Any:
        return self.get(index)

    def __getitem__(self, index: Any) -> Any:
        length = numbers.expression(self.length)
        if not isinstance(index, slice):
            at = numbers.expression(index.item() if isinstance(index, torch.Tensor) else index)
            if not current().conditions.expects(in_range(at, length), IndexError):
                raise IndexError("list index out of range")
            return self.item(numbers.wrap(algebra.where(algebra.lt(at, 0), at + length, at)))
        frozen = self.copy()
        if index == slice(None, None, -1):
            return Sequence(length, lambda i: frozen.item(frozen.length - 1 - i))
        start, stop, step = (numbers.expression(bound) for bound in (index.start, index.stop, index.step or 1))
        if algebra.lt(0, step) is not True:
            return list(self)[index]
        first, last = slice_bounds(length, start, stop)
        return Sequence(
            range_length(first, last, step), lambda i: frozen.item(numbers.wrap(first) + i * numbers.wrap(step))
        )

    def __reversed__(self) -> Any:
        return iter(self[::-1])

    def __copy__(self) -> Any:
        twin = type(self).__new__(type(self))
        list.append(twin, _placeholder())
        vars(twin).update(vars(self))
        return twin

    copy = __copy__

    def __add__(self, other: Any) -> Any:
        return current().joined(self, other)

    def __radd__(self, other: Any) -> Any:
        return current().joined(other, self)

    def __contains__(self, item: Any) -> bool:
        return item in list(self)

    def __eq__(self, other: Any) -> bool:
        return not self if other in ([], ()) else list(self) == other

    def __ne__(self, other: Any) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"<a list of {numbers.expression(self.length)} items>"

    def reverse(self) -> None:
        vars(self).update(vars(self[::-1]))


def _as_plain_list(name: str) -> Callable[..., Any]:
    """Any other list method pins the length, and works on the items as a plain list."""

    def method(self: Sequence, *args: Any, **kwargs: Any) -> Any:
        items = list(self)
        result = getattr(items, name)(*args, **kwargs)
        self.length, self.get = len(items), lambda index: current().subscript(items, index)
        return self if result is items else result

    return method


for _name in "append extend insert pop remove clear sort index count".split():  # noqa: SIM905
    setattr(Sequence, _name, _as_plain_list(_name))
for _name in ("setitem", "delitem", "iadd", "imul", "mul", "rmul"):
    setattr(Sequence, f"__{_name}__", _as_plain_list(f"__{_name}__"))


def transparent_to_pytrees(kind: type) -> None:
    torch_private.register_pytree_node(kind, lambda items: (list(items), None), lambda items, _: list(items))


transparent_to_pytrees(Sequence)


def sequence(tracer: Tracer, length: Size, get: Callable[[Any], Any], plain: type = tuple) -> Any:
    """A plain tuple or list where the length is known."""
    lower, upper = tracer.recorder.facts.bounds(length)
    if lower < upper:
        return Sequence(length, get)
    return tracer.resume(lambda: plain(map(get, range(int(lower)))))


def _size(tracer: Tracer, x: torch.Tensor, dim: int) -> Any:
    return numbers.expression(metadata.size(tracer, x, dim))


def _count(tracer: Tracer, number: Any) -> Any:
    return tracer.item(tracer.slot(number)) if isinstance(number, torch.Tensor) else numbers.expression(number)


@method("unbind")
def unbind(tracer: Tracer, input: torch.Tensor, dim: int = 0) -> Any:
    return sequence(tracer, _size(tracer, input, dim), lambda i: input.select(dim, i))


@method("__iter__")
def iterate(tracer: Tracer, x: torch.Tensor) -> Iterator[torch.Tensor]:
    metadata.symbolic_length(tracer, x)
    rows = unbind(tracer, x)
    return tracer.resume(lambda: iter(tuple(rows)))


@method("split")
def split(
    tracer: Tracer, tensor: torch.Tensor, split_size: Any = None, dim: int = 0, split_size_or_sections: Any = None
) -> Any:
    sizes = split_size_or_sections if split_size is None else split_size
    if isinstance(sizes, Sequence):
        lengths = tracer.resume(lambda: torch.tensor(sizes))
        starts = tracer.resume(lambda: lengths.cumsum(0) - lengths)
        return Sequence(
            numbers.expression(sizes.length), lambda i: tensor.narrow(dim, starts[i].item(), lengths[i].item())
        )
    if isinstance(sizes, list | tuple):
        return tracer.resume(lambda: tuple(tensor.split_with_sizes(sizes, dim)))
    total, each = _size(tracer, tensor, dim), _count(tracer, sizes)
    if not tracer.conditions.require(algebra.any_of(algebra.lt(0, each), algebra.eq(total, 0))):
        raise RuntimeError("split_size can only be 0 if dimension size is 0")
    count = algebra.maximum(algebra.ceildiv(total, algebra.maximum(each, 1)), 1)
    return _pieces(tracer, tensor, dim, count, each)


@method("chunk")
def chunk(tracer: Tracer, input: torch.Tensor, chunks: Any, dim: int = 0) -> Any:
    total, wanted = _size(tracer, input, dim), _count(tracer, chunks)
    if not tracer.conditions.require(algebra.lt(0, wanted)):
        raise RuntimeError("chunk expects `chunks` to be greater than 0")
    if algebra.mod(total, wanted) == 0:
        return _pieces(tracer, input, dim, wanted, total // wanted)
    each = algebra.ceildiv(total, wanted)
    filled = algebra.minimum(algebra.ceildiv(total, algebra.maximum(each, 1)), wanted)
    return _pieces(tracer, input, dim, algebra.where(algebra.eq(total, 0), wanted, algebra.maximum(filled, 1)), each)


def _pieces(tracer: Tracer, x: torch.Tensor, dim: int, count: Size, each: Size) -> Any:
    total, even = _size(tracer, x, dim), algebra.mul(count, each) == _size(tracer, x, dim)

    def piece(i: Any) -> torch.Tensor:
        start = numbers.expression(i) * each
        length = each if even else algebra.minimum(each, total - start)
        return x.narrow(dim, numbers.wrap(start), numbers.wrap(length))

    return sequence(tracer, count, piece)


@method("tolist")
def to_list(tracer: Tracer, x: torch.Tensor) -> Any:
    slot = tracer.memory.copy_of(tracer.slot(x))
    if tracer.recorder.is_fixed(slot.held.value):
        return slot.held.real.tolist()
    shape, frozen = tracer.sizes(slot), tracer.tensor(slot)
    return sequence(tracer, shape[0], lambda i: frozen[i].tolist(), list) if shape else metadata.item(tracer, frozen)


def is_varying(x: Any) -> bool:
    """Whether iterating over `x` takes a number of rounds that is known only at run time."""
    return isinstance(x, Sequence) or (
        isinstance(x, torch.Tensor) and x.dim() != 0 and isinstance(numbers.expression(x.size(0)), Expr)
    )
