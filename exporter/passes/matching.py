"""What several patterns have to see through."""

from __future__ import annotations

import math
from typing import Any

from exporter.ir.graph import Value
from exporter.passes.rewriter import Rewriter, shape_of

_MOST_FACTORS = 4


def number(x: Any) -> float | None:
    """The number that an argument is, be it a constant tensor of one element."""
    if isinstance(x, Value):
        x = x.constant.item() if x.constant is not None and x.constant.numel() == 1 else None
    return x if isinstance(x, int | float) else None


def operands(r: Rewriter, x: Any, name: str) -> list[tuple[Any, Any]]:
    """The operands of a plain sum or product in both orders, or nothing if `x` is not that."""
    match r.made(x):
        case (found, a, b) | (found, a, b, 1) if found == name:
            return [(a, b), (b, a)]
    return []


def scaled(r: Rewriter, x: Value) -> tuple[float, Value]:
    """`x` as a finite, positive number times another tensor."""
    total = 1.0
    for _ in range(_MOST_FACTORS):
        match r.made(x):
            case ("mul", Value() as inner, factor) if _is_scale(factor, inner, x):
                total *= number(factor)  # type: ignore[operator]
            case ("mul", factor, Value() as inner) if _is_scale(factor, inner, x):
                total *= number(factor)  # type: ignore[operator]
            case ("div", Value() as inner, factor) if _is_scale(factor, inner, x):
                total /= number(factor)  # type: ignore[operator]
            case _:
                break
        x = inner
    return total, x


def _is_scale(factor: Any, inner: Value, result: Value) -> bool:
    return 0 < (number(factor) or 0) < math.inf and inner.type == result.type


def is_last(axis: int, x: Value) -> bool:
    return axis in (-1, len(shape_of(x)) - 1)


def static_cut(name: str, x: Value, axis: int, *bounds: Any) -> tuple[int, range] | None:
    """The axis and the positions that a `slice` or a `narrow` takes, if they are constants."""
    sizes = shape_of(x)
    size = sizes[axis]
    if not isinstance(size, int) or not all(bound is None or isinstance(bound, int) for bound in bounds):
        return None
    taken = range(size)[slice(*bounds)] if name == "slice" else range(size)[bounds[0] :][: bounds[1]]
    return axis % len(sizes), taken
