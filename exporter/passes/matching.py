"""What several patterns have to see through."""

from __future__ import annotations

import math
from typing import TypeGuard

from exporter.ir.graph import Arg, Value
from exporter.passes.rewriter import Rewriter
from shape_inference import Size
from shape_inference.axes import wrap_axis

_MOST_FACTORS = 4


def has_type_of(x: Arg, other: Value) -> TypeGuard[Value]:
    """Whether `x` is a tensor of the same dtype and provably the same shape: nothing promotes or broadcasts it."""
    return isinstance(x, Value) and x.dtype == other.dtype and x.shape == other.shape


def number(x: Arg) -> float | None:
    """The number that an argument is, be it a constant tensor of one element."""
    if isinstance(x, Value):
        x = x.constant.item() if x.constant is not None and x.constant.numel() == 1 else None
    return x if isinstance(x, int | float) else None


def operands(r: Rewriter, x: Arg, name: str) -> list[tuple[Arg, Arg]]:
    """The operands of a plain sum or product in both orders, or nothing if `x` is not that."""
    match r.producer(x):
        case (found, a, b) | (found, a, b, 1) if found == name:
            return [(a, b), (b, a)]
    return []


def scaled(r: Rewriter, x: Value) -> tuple[float, Value]:
    """`x` as a finite, positive number times another tensor of the same type."""
    total = 1.0
    for _ in range(_MOST_FACTORS):
        match r.producer(x):
            case ("mul", inner, other) if (factor := _scale(other)) and has_type_of(inner, x):
                total *= factor
            case ("mul", other, inner) if (factor := _scale(other)) and has_type_of(inner, x):
                total *= factor
            case ("div", inner, other) if (factor := _scale(other)) and has_type_of(inner, x):
                total /= factor
            case _:
                break
        x = inner
    return total, x


def _scale(x: Arg) -> float | None:
    factor = number(x)
    return factor if factor is not None and 0 < factor < math.inf else None


def is_last(axis: int, x: Value) -> bool:
    return axis in (-1, len(x.sizes) - 1)


def static_cut(name: str, x: Value, axis: int, *bounds: Size | None) -> tuple[int, range] | None:
    """The axis and the positions that a `slice` or a `narrow` takes, if they are constants."""
    size = x.sizes[axis]
    fixed = [bound for bound in bounds if bound is None or isinstance(bound, int)]
    if not isinstance(size, int) or len(fixed) < len(bounds):
        return None
    taken = range(size)[slice(*fixed)] if name == "slice" else range(size)[fixed[0] :][: fixed[1]]
    return wrap_axis(axis, len(x.sizes)), taken
