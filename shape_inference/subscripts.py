"""Which axis each part of `x[...]` refers to, in the tensor as the user wrote it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from shape_inference.algebra import all_of, le, lt
from shape_inference.expr import Expr, Size, Truth, bounds
from shape_inference.types import Shape

Handle = TypeVar("Handle")


class IndexOutOfRange(IndexError):
    """An integer subscript that no size within the axis's bounds allows."""

    def __init__(self, index: Size, dimension: int, size: Size) -> None:
        limit = f"at most {bounds(size)[1]}" if isinstance(size, Expr) else size
        super().__init__(f"index {index} is out of bounds for dimension {dimension} with size {limit}")


class Advanced(NamedTuple, Generic[Handle]):
    """A tensor among the subscripts. A mask uses as many axes as it has, and any other tensor one."""

    tensor: Handle
    axes: int = 1


def axes_used(part: object) -> int:
    if isinstance(part, Advanced):
        return part.axes
    return 0 if part is None or part is Ellipsis else 1


def locate(parts: Sequence[object], shape: Shape | None) -> list[int]:
    """The first axis that each part uses; after `...` it counts from the end if the rank is unknown.

    Raises IndexError for too many parts, and for an integer that no size within the bounds allows.
    """
    used = sum(map(axes_used, parts))
    if shape is not None and used > len(shape):
        raise IndexError(f"too many indices for tensor of dimension {len(shape)}")
    axis, axes = 0, []
    for i, part in enumerate(parts):
        axes.append(axis)
        if part is Ellipsis:
            axis = (0 if shape is None else len(shape)) - sum(map(axes_used, parts[i + 1 :]))
        elif shape is not None and isinstance(part, int | Expr) and in_range(part, shape[axis]) is False:
            raise IndexOutOfRange(part, axis, shape[axis])
        axis += axes_used(part)
    return axes


def in_range(index: Size, size: Size) -> Truth:
    return all_of(lt(index, size), le(-size, index))


def indexed_axes(indices: Sequence[object]) -> list[int]:
    """The axes for which the `index` operator has a tensor."""
    return [axis for axis, index in enumerate(indices) if index is not None]


def are_adjacent(axes: Sequence[int]) -> bool:
    return axes[-1] - axes[0] < len(axes)
