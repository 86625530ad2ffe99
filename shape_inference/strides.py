"""Strides, which decide what a view reads and what a write through it changes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from shape_inference.algebra import all_of, any_of, eq, le, maximum, mul, prod, where
from shape_inference.expr import Size, Truth
from shape_inference.types import Shape


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage."""

    strides: Shape
    offset: Size = 0


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps, with the axes in `order` from outermost to innermost."""
    strides: list[Size] = [1] * len(shape)
    step: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step = mul(step, maximum(shape[axis], 1))
    return tuple(strides)


def channels_last_order(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def is_contiguous(shape: Shape, strides: Shape, order: Sequence[int] | None = None) -> Truth:
    """As in PyTorch: axes of size 1 do not count, and an empty tensor is contiguous in row-major order."""
    wanted = dense_strides(shape, order)
    fits = all_of(*(any_of(eq(size, 1), eq(have, want)) for size, have, want in zip(shape, strides, wanted)))
    return any_of(fits, *(eq(size, 0) for size in shape)) if order is None else fits


def view_strides(shape: Shape, strides: Shape, target: Shape) -> tuple[Truth, Shape] | None:
    """When a reshape to `target` is a view, and its strides then. None if the sizes are too tangled to tell."""
    if strides == dense_strides(shape):
        return True, dense_strides(target)
    old = [(size, stride) for size, stride in zip(shape, strides) if size != 1]
    new = list(target)
    conditions, result = [], []
    while old:
        cut = _first_group([size for size, _ in old], new)
        if cut is None:
            return None
        joins, inner = _join(old[: cut[0]])
        conditions.append(joins)
        result += [mul(stride, inner) for stride in dense_strides(tuple(new[: cut[1]]))]
        old, new = old[cut[0] :], new[cut[1] :]
    return any_of(all_of(*conditions), *(eq(size, 0) for size in shape)), (*result, *[1] * len(new))


def _first_group(old: list[Size], new: list[Size]) -> tuple[int, int] | None:
    """How many leading axes of each shape hold the same elements."""
    for i, j in itertools.product(range(1, len(old) + 1), range(1, len(new) + 1)):
        if prod(old[:i]) == prod(new[:j]):
            return i, j
    # The totals are equal, so axes that are provably the same at the end leave equal groups before them.
    return next(((1, j) for j in range(1, len(new) + 1) if prod(old[1:]) == prod(new[j:])), None)


def _join(axes: list[tuple[Size, Size]]) -> tuple[Truth, Size]:
    """Whether neighbouring axes can be walked with one stride, and that stride."""
    count, step = axes[-1]
    conditions = []
    for size, stride in reversed(axes[:-1]):
        conditions.append(any_of(le(size, 1), le(count, 1), eq(stride, mul(step, maximum(count, 1)))))
        step, count = where(eq(count, 1), stride, step), mul(count, size)
    return all_of(*conditions), step
