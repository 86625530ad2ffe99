"""Strides, which decide what a view reads and what a write through it changes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from shape_inference.algebra import all_of, any_of, eq, floordiv, le, lt, maximum, mul, prod, where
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


def view_strides(shape: Shape, strides: Shape, target: Shape) -> tuple[Truth, Shape]:
    """When a reshape to `target` is a view, and its strides then."""
    if strides == dense_strides(shape):
        return True, dense_strides(target)
    old = [(size, stride) for size, stride in zip(shape, strides) if size != 1]
    new = list(target)
    conditions, result = [], []
    while old:
        cut = _first_group([size for size, _ in old], new)
        condition, group = _regroup(old[: cut[0]], new[: cut[1]])
        conditions.append(condition)
        result += group
        old, new = old[cut[0] :], new[cut[1] :]
    return any_of(all_of(*conditions), *(eq(size, 0) for size in shape)), (*result, *[1] * len(new))


def _first_group(old: list[Size], new: list[Size]) -> tuple[int, int]:
    """How many leading axes of each shape hold the same elements."""
    for i, j in itertools.product(range(1, len(old) + 1), range(1, len(new) + 1)):
        if prod(old[:i]) == prod(new[:j]):
            return i, j
    # The totals are equal, so axes that are provably the same at the end leave equal groups before them.
    return next(((1, j) for j in range(1, len(new) + 1) if prod(old[1:]) == prod(new[j:])), (len(old), len(new)))


def _regroup(old: list[tuple[Size, Size]], new: list[Size]) -> tuple[Truth, list[Size]]:
    """Sizes and strides that hold the same elements as the `new` sizes: when those can be a view, and its strides.

    Wherever one step along an old axis is not the whole of the axes inside it, a new axis has to begin too.
    """
    spans = [prod(new[axis + 1 :]) for axis in range(len(new))]
    (inner, stride), *outer = reversed(old)
    extent, strides, conditions = mul(stride, maximum(inner, 1)), [mul(stride, maximum(n, 1)) for n in spans], []
    for size, stride in outer:
        continues = any_of(le(size, 1), eq(stride, extent))
        conditions.append(any_of(continues, *(le(inner, 1) if span == 1 else eq(span, inner) for span in spans)))
        steps = [mul(stride, floordiv(span, maximum(inner, 1))) for span in spans]
        strides = [
            where(any_of(continues, lt(n, inner)), inside, here) for n, here, inside in zip(spans, steps, strides)
        ]
        extent, inner = where(eq(size, 1), extent, mul(stride, maximum(size, 1))), mul(inner, size)
    return all_of(*conditions), strides
