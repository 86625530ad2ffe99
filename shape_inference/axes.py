"""Axes and indices as PyTorch's operators take them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from shape_inference.algebra import lt, where
from shape_inference.expr import Size
from shape_inference.types import Shape

Dims = int | Sequence[int] | None
Item = TypeVar("Item")
New = TypeVar("New")


def wrap_index(index: Size, size: Size) -> Size:
    """An index counted from the front, where a negative one counts from the end."""
    return where(lt(index, 0), index + size, index)


def wrap_axis(axis: int, rank: int) -> int:
    """An axis counted from the front. As in PyTorch, a scalar has the axis 0, also called -1."""
    return axis % max(rank, 1)


def listed(dims: Dims) -> list[int] | None:
    """The axes as a list, or None for all of them, which is also what an empty list means."""
    if isinstance(dims, int):
        return [dims]
    return list(dims) if dims else None


def replaced(x: Sequence[Item], dim: int, *sizes: New) -> tuple[Item | New, ...]:
    """`x` with these sizes in place of one axis."""
    if not len(x):
        return ()
    dim = wrap_axis(dim, len(x))
    return (*x[:dim], *sizes, *x[dim + 1 :])


def swapped(x: Sequence[Item], first: int, second: int) -> tuple[Item, ...]:
    """`x` with two axes exchanged."""
    sizes = list(x)
    if sizes:
        sizes[first], sizes[second] = sizes[second], sizes[first]
    return tuple(sizes)


def inserted(x: Shape, dim: int, size: Size) -> Shape:
    """`x` with a new axis, which is `dim` of the result."""
    dim = wrap_axis(dim, len(x) + 1)
    return (*x[:dim], size, *x[dim:])


def without_axes(x: Shape, *dims: int) -> Shape:
    dropped = {wrap_axis(dim, len(x)) for dim in dims}
    return tuple(size for axis, size in enumerate(x) if axis not in dropped)


def squeezed_axes(dims: Dims, rank: int) -> list[int]:
    """The axes that `squeeze` drops if their size is 1. Unlike in a reduction, an empty list means none."""
    if dims is None or rank == 0:
        return list(range(rank))
    return [wrap_axis(dim, rank) for dim in listed(dims) or ()]


def reduced_shape(x: Shape, dims: Dims, keepdim: bool) -> Shape:
    """The shape after a reduction over these axes."""
    gone = {wrap_axis(axis, len(x)) for axis in listed(dims) or range(len(x))}
    return tuple(1 if axis in gone else size for axis, size in enumerate(x) if keepdim or axis not in gone)
