"""The layout of a view, from that of the tensor that it views; and of a new tensor, from its operands'."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

from shape_inference.algebra import eq, le, lt, maximum, negate, prod, where
from shape_inference.axes import Dims, replaced, squeezed_axes, swapped, without_axes, wrap_axis, wrap_index
from shape_inference.expr import Expr, Size, Symbol, Truth, evaluate, subexpressions, symbols
from shape_inference.facts import Facts
from shape_inference.slicing import slice_bounds
from shape_inference.strides import Layout, dense_strides, view_strides
from shape_inference.types import Shape

_TYPICAL_SIZE = 1009
_MOST_TRIALS = 64
Numbers = Mapping[Symbol, float]


@functools.lru_cache(maxsize=1024)
def dense(shape: Shape, order: tuple[int, ...] | None = None) -> Layout:
    return Layout(dense_strides(shape, order))


def real_order(strides: Sequence[int]) -> tuple[int, ...]:
    """The axes of a real tensor, from the one with the longest stride to the one with the shortest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


@functools.lru_cache(maxsize=1024)
def axis_order(strides: Shape) -> tuple[int, ...]:
    """The axes from outermost to innermost, when no size is 0 or 1 by chance. Broadcast axes stay where they are."""
    typical = {symbol: min(_TYPICAL_SIZE, symbol.upper) for stride in strides for symbol in symbols(stride)}
    steps = [evaluate(stride, typical) for stride in strides]
    moving = iter(real_order(steps))
    return tuple(next(moving) if step else axis for axis, step in enumerate(steps))


@functools.lru_cache(maxsize=1024)
def has_fixed_order(shape: Shape, strides: Shape) -> bool:
    """Whether the axes lie in `axis_order` whichever way the conditions in the strides go.

    They may not after a reshape that is a view for some sizes and a copy for others.
    """
    conditions = {part for part in _operations(strides) if part.kind is bool}
    if not conditions:
        return True
    order = axis_order(strides)
    free = sorted({symbol for size in (*shape, *strides) for symbol in symbols(size)}, key=lambda each: each.order)
    apart = {symbol: max(symbol.lower, min(_TYPICAL_SIZE + 4 * at, symbol.upper)) for at, symbol in enumerate(free)}
    trials = _with_each_outcome(sorted(conditions, key=lambda each: each.order), apart)
    if trials is None:
        return False
    for numbers in trials:
        try:
            sizes, steps = ([evaluate(each, numbers) for each in part] for part in (shape, strides))
        except ArithmeticError:  # no tensor has such sizes
            continue
        in_order = [steps[axis] for axis in order if sizes[axis] > 1 and steps[axis]]
        if 0 not in sizes and in_order != sorted(in_order, reverse=True):
            return False
    return True


def _with_each_outcome(conditions: Sequence[Expr], start: Numbers) -> list[Numbers] | None:
    """Numbers that turn the conditions alone and together, since one may matter only where another fails."""
    trials = {tuple(start.values()): start}
    for condition in conditions:
        outcomes = [each for each in (condition, negate(condition)) if isinstance(each, Expr)]
        for numbers, outcome in itertools.product(list(trials.values()), outcomes):
            turned = {**numbers, **(Facts().witness(outcome, numbers) or {})}
            trials[tuple(turned.values())] = turned
        if len(trials) > _MOST_TRIALS:
            return None
    return list(trials.values())


def _operations(strides: Shape) -> set[Expr]:
    return {part for stride in strides for part in subexpressions(stride) if isinstance(part, Expr)}


@functools.lru_cache(maxsize=1024)
def dense_like(shape: Shape, strides: Shape) -> Layout | None:
    """Without gaps, and with the axes in the order that these strides have at run time; None if one may be 0."""
    if 0 in strides or any(part.op == "where" and 0 in part.args[1:] for part in _operations(strides)):
        return None

    def extent(axis: int, outer: int) -> Size:
        is_inside = (le if axis > outer else lt)(strides[axis], strides[outer])
        return where(is_inside, maximum(shape[axis], 1), 1)

    axes = range(len(shape))
    return Layout(tuple(prod(extent(axis, outer) for axis in axes if axis != outer) for outer in axes))


@functools.lru_cache(maxsize=1024)
def reshaped(shape: Shape, layout: Layout, target: Shape) -> tuple[Truth, Layout]:
    """When `reshape` gives a view rather than a copy, and the result's layout either way."""
    if layout.strides == dense(shape).strides:
        return True, Layout(dense(target).strides, layout.offset)
    is_view, strides = view_strides(shape, layout.strides, target)
    either = tuple(where(is_view, view, copy) for view, copy in zip(strides, dense(target).strides))
    return is_view, Layout(either, where(is_view, layout.offset, 0))


def _select(shape: Shape, strides: Shape, dim: int, index: Size) -> Layout:
    return Layout(replaced(strides, dim), strides[dim] * wrap_index(index, shape[dim]))


def _narrow(shape: Shape, strides: Shape, dim: int, start: Size, length: Size) -> Layout:
    return Layout(strides, strides[dim] * wrap_index(start, shape[dim]))


def _slice(shape: Shape, strides: Shape, dim: int, start: Size | None, end: Size | None, step: Size) -> Layout:
    first, _ = slice_bounds(shape[dim], start, end)
    return Layout(replaced(strides, dim, strides[dim] * step), strides[dim] * first)


def _unsqueeze(shape: Shape, strides: Shape, dim: int) -> Layout:
    dim = wrap_axis(dim, len(shape) + 1)
    return Layout((*strides[:dim], strides[dim] * shape[dim] if dim < len(shape) else 1, *strides[dim:]))


def _squeeze(shape: Shape, strides: Shape, dims: Dims = None) -> Layout:
    return Layout(without_axes(strides, *(dim for dim in squeezed_axes(dims, len(shape)) if shape[dim] == 1)))


def _expand(shape: Shape, strides: Shape, sizes: Sequence[Size], implicit: bool) -> Layout:
    added = len(sizes) - len(shape)
    kept = zip(shape, strides, sizes[added:])
    return Layout((0,) * added + tuple(s if new in (-1, old) else where(eq(old, 1), 0, s) for old, s, new in kept))


def _diagonal(shape: Shape, strides: Shape, offset: int, first: int, second: int) -> Layout:
    rest = without_axes(strides, first, second)
    start = where(lt(offset, 0), -offset * strides[first], offset * strides[second])
    return Layout((*rest, strides[first] + strides[second]), start)


def _unfold(shape: Shape, strides: Shape, dim: int, size: Size, step: Size) -> Layout:
    return Layout((*replaced(strides, dim, strides[dim] * step), strides[dim]) if shape else (1,))


_VIEWS: dict[str, Callable[..., Layout]] = {
    "permute": lambda shape, strides, dims: Layout(tuple(strides[dim] for dim in dims)),
    "transpose": lambda shape, strides, first, second: Layout(swapped(strides, first, second)),
    "select": _select,
    "narrow": _narrow,
    "slice": _slice,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "expand": _expand,
    "diagonal": _diagonal,
    "unfold": _unfold,
    "_conj": lambda shape, strides: Layout(strides),
}


@functools.lru_cache(maxsize=1024)
def viewed(name: str, shape: Shape, layout: Layout, args: tuple[object, ...]) -> Layout | None:
    """The layout after the view op `name`, if that is known."""
    if name in ("real", "imag", "view_as_real"):  # these count in parts, two to a complex number
        part = 1 if name == "imag" else 0
        inner = (1,) if name == "view_as_real" else ()
        return Layout((*(2 * stride for stride in layout.strides), *inner), 2 * layout.offset + part)
    if name == "view_as_complex":
        return Layout(tuple(stride // 2 for stride in layout.strides[:-1]), layout.offset // 2)
    if name not in _VIEWS:
        return None
    strides, shift = _VIEWS[name](shape, layout.strides, *args)
    return Layout(strides, layout.offset + shift)
