"""The range of each operation, given the ranges of its operands."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)


def interval_of(op: str, kind: type, operands: Sequence[Interval]) -> Interval:
    # An unbounded float may be NaN, of which no bound holds.
    if op not in _RULES or (kind is float and UNBOUNDED in operands):
        return UNBOUNDED
    try:
        return _RULES[op](*operands)
    except OverflowError:  # a bound is beyond the floats
        return UNBOUNDED


def hull(*operands: Interval) -> Interval:
    return min(lower for lower, _ in operands), max(upper for _, upper in operands)


def _product(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _rounded(x: float, rounding: Callable[[float], int]) -> float:
    return rounding(x) if math.isfinite(x) else x


def _floordiv(a: Interval, b: Interval) -> Interval:
    if b[0] < 0:
        return UNBOUNDED

    def quotient(x: float, y: float) -> float:
        if math.isinf(x):
            return x
        if math.isinf(y):
            return -1 if x < 0 else 0
        return x // y

    corners = [quotient(x, max(y, 1)) for x in a for y in b]  # Python raises on a divisor of 0
    return min(corners), max(corners)


def _truediv(a: Interval, b: Interval) -> Interval:
    if a[0] < 0 or b[0] < 0:
        return UNBOUNDED
    return 0, a[1] / b[0] if b[0] else math.inf


def _mod(a: Interval, b: Interval) -> Interval:
    if b[0] < 0:
        return UNBOUNDED
    below = b[1] if isinstance(b[1], float) else max(b[1] - 1, 0)
    return 0, min(below, a[1]) if a[0] >= 0 else below


def _endwise(combine: Callable[[list[float]], float]) -> Callable[..., Interval]:
    return lambda *operands: (combine([x[0] for x in operands]), combine([x[1] for x in operands]))


def _power(base: Interval, exponent: Interval) -> Interval:
    if base[0] < 0:
        return UNBOUNDED
    if base[0] < 1 or exponent[0] < 0:
        return 0, math.inf
    is_whole = isinstance(base[1], int) and exponent[1] < 64
    return 1, base[1] ** exponent[1] if is_whole else math.inf


def _logarithm(a: Interval) -> Interval:
    return (0, math.inf) if a[0] >= 1 else UNBOUNDED


def _rounding(a: Interval) -> Interval:
    return _rounded(a[0], math.floor), _rounded(a[1], math.ceil)


_RULES: dict[str, Callable[..., Interval]] = {
    "add": _endwise(sum),
    "mul": lambda *factors: functools.reduce(_product, factors),
    "floordiv": _floordiv,
    "truediv": _truediv,
    "mod": _mod,
    "pow": _power,
    "min": _endwise(min),
    "max": _endwise(max),
    "broadcast": hull,
    "where": lambda _, a, b: hull(a, b),
    "float": lambda a: (float(a[0]), float(a[1])),
    "sqrt": lambda a: (math.sqrt(max(a[0], 0)), math.sqrt(max(a[1], 0))),
    "bit_length": lambda a: (1 if a[0] > 0 else 0, 64),
    **dict.fromkeys(("log", "log2", "log10"), _logarithm),
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), _rounding),
}
