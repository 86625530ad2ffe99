"""How large an expression can get, which tells ordinary size arithmetic from what may leave 64 bits.

Sizes have no upper bound of their own, but tensors fit in memory. Any other integer may be as large as an int64 is.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from shape_inference.expr import ROUNDINGS, Expr, Number, bounds, kind_of

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
_PRODUCT_OF_SIZES = 2.0**40
_PRODUCT_OF_SQUARES = 2.0**52
ANY_INT64 = 2.0**63 - 2.0**42
"""It leaves room to add a size, so that a counter needs no check."""
_ORDINARY_FACTOR = 2.0**30


class _Magnitude(NamedTuple):
    """At most `constant + factor * (a product of sizes, each to the power that `degrees` gives)`."""

    constant: float
    factor: float = 0.0
    degrees: Mapping[Expr, float] = {}

    @property
    def value(self) -> float:
        degree = max(self.degrees.values(), default=0)
        sizes = _PRODUCT_OF_SIZES if degree <= 1 else _PRODUCT_OF_SQUARES if degree <= 2 else math.inf
        return self.constant + _times(self.factor, sizes)


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


def _sum(a: _Magnitude, b: _Magnitude) -> _Magnitude:
    degrees = {size: max(a.degrees.get(size, 0), b.degrees.get(size, 0)) for size in {*a.degrees, *b.degrees}}
    return _Magnitude(a.constant + b.constant, a.factor + b.factor, degrees)


def _product(a: _Magnitude, b: _Magnitude) -> _Magnitude:
    degrees = {size: a.degrees.get(size, 0) + b.degrees.get(size, 0) for size in {*a.degrees, *b.degrees}}
    factor = _times(a.constant, b.factor) + _times(a.factor, b.constant) + _times(a.factor, b.factor)
    return _Magnitude(_times(a.constant, b.constant), factor, degrees)


def _power(base: float, exponent: float) -> float:
    return 1.0 if base <= 1 else math.inf if exponent * math.log2(base) > 1000 else base**exponent


def _absolute(x: float) -> float:
    return float(abs(x)) if abs(x) < 1e300 else math.inf


def _smallest(x: Number) -> float:
    """The least that `abs(x)` can be, other than 0."""
    if not isinstance(x, Expr):
        return _absolute(x)
    if x.kind is not float or x.op == "float":
        return 1.0
    if x.op == "sqrt":
        return math.sqrt(_smallest(x.args[0]))
    return _times(*map(_smallest, x.args)) if x.op == "mul" else max(x.lower, 0.0)


def _of_operation(x: Expr) -> _Magnitude:
    parts = [_magnitude(arg) for arg in x.args]
    match x.op:
        case "symbol":
            is_size = x.kind is int and x.lower >= 0 and x.upper != INT64_MAX
            return _Magnitude(0.0, 1.0, {x: 1}) if is_size else _Magnitude(math.inf)
        case "mul":
            return functools.reduce(_product, parts)
        case "min" if x.lower >= 0:
            return min(parts, key=lambda part: part.value)
        case "add" | "min" | "max" | "broadcast":
            return functools.reduce(_sum, parts)
        case "where":
            return _sum(*parts[1:])
        case "floordiv" | "truediv" if _smallest(x.args[1]):
            return _product(parts[0], _Magnitude(1 / _smallest(x.args[1])))
        case "mod":
            return parts[1]
        case "float":
            return parts[0]
        case "sqrt":
            constant, factor, degrees = parts[0]
            return _Magnitude(math.sqrt(constant), math.sqrt(factor), {size: d / 2 for size, d in degrees.items()})
        case "log" | "log2" | "log10" if _smallest(x.args[0]):
            return _Magnitude(math.log2(max(parts[0].value, 1 / _smallest(x.args[0]), 1)))
        case "bit_length":
            return _Magnitude(math.log2(max(parts[0].value, 1)) + 1)
        case "pow" if isinstance(x.args[1], float) and 0 <= x.args[1] <= 1:
            return _sum(parts[0], _Magnitude(1.0))
        case "pow" if bounds(x.args[1])[0] >= 0 or x.kind is int:
            return _Magnitude(_power(parts[0].value, parts[1].value))
        case "pow" if _smallest(x.args[0]) >= 1 and bounds(x.args[1])[1] <= 0:
            return _Magnitude(1.0)
        case "sin" | "cos" | "tanh" if parts[0].value < math.inf:
            return _Magnitude(1.0)
        case how if how in ROUNDINGS:
            return _sum(parts[0], _Magnitude(1.0))
    return _Magnitude(math.inf)


@functools.lru_cache(maxsize=8192)
def _magnitude(x: Number) -> _Magnitude:
    if not isinstance(x, Expr):
        return _Magnitude(_absolute(x))
    if x.kind is bool:
        return _Magnitude(1.0)
    candidates = [_of_operation(x)]
    if x.kind is int:
        candidates.append(_Magnitude(max(_absolute(x.lower), _absolute(x.upper))))
        if x.op not in ("add", "mul", "pow", "min", "max"):  # the file computes it from numbers that fit
            candidates.append(_Magnitude(ANY_INT64))
    return min(candidates, key=lambda candidate: candidate.value)


def largest(x: Number) -> float:
    """An upper bound of `abs(x)`. It is infinite for a float that may be infinite or NaN."""
    return _magnitude(x).value


def fits_int64(x: Number) -> bool:
    if not isinstance(x, Expr):
        return INT64_MIN <= x <= INT64_MAX
    if x.op in ("min", "max") and all(map(fits_int64, x.args)):
        return True
    return largest(x) < 2.0**63


def is_ordinary(x: Number) -> bool:
    """Whether `x` is of the order of a size, so that a float holds its whole part exactly."""
    constant, factor, degrees = _magnitude(x)
    if kind_of(x) is float or factor:
        return constant < 2.0**52 and factor < _ORDINARY_FACTOR and max(degrees.values(), default=0) <= 2
    return constant <= 2.0**53
