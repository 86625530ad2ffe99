"""Axes and indices as PyTorch's operators take them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from shape_inference.algebra import lt, where
from shape_inference.expr import Size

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
