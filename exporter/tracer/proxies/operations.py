"""Operations on numbers as functions of the size algebra. `arithmetic` adds what Python does at their edges."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from exporter.tracer.core.context import current
from shape_inference import Expr, Number, algebra, bounds, kind_of
from shape_inference.magnitudes import INT64_MAX

Unary = Callable[[Number], Number]
Binary = Callable[..., Number]


def pin(x: Number, use: str) -> float:
    """`x` as the plain number that `use` needs."""
    if not isinstance(x, Expr):
        return x
    return current().conditions.pin(x, f"{use} needs a plain number", try_rewriting=True)


def _bitwise(logical: Binary, plain: Binary) -> Binary:
    def apply(a: Number, b: Number) -> Number:
        if kind_of(a) is bool and kind_of(b) is bool:
            return logical(a, b)
        if isinstance(b, Expr):
            a, b = b, a
        if plain is operator.and_ and isinstance(b, int) and 0 <= b < INT64_MAX and b & (b + 1) == 0:  # the low bits
            return algebra.mod(a, b + 1)
        if plain is operator.and_ and isinstance(b, int) and b > 0 and b & (b + 1) == 0 and bounds(a)[0] >= 0:
            return algebra.to_int(a)
        return plain(pin(a, "a bitwise operator"), pin(b, "a bitwise operator"))

    return apply


def _shifted_right(a: Number, b: Number) -> Number:
    shifted = algebra.floordiv(a, algebra.power(2, algebra.minimum(algebra.maximum(b, 0), 62)))
    return algebra.where(algebra.le(b, 62), shifted, algebra.floordiv(shifted, 2))


ARITHMETIC: dict[str, Binary] = {
    "add": algebra.add,
    "sub": algebra.sub,
    "mul": algebra.mul,
    "truediv": algebra.truediv,
    "floordiv": algebra.floordiv,
    "mod": algebra.mod,
    "pow": algebra.power,
    "lshift": lambda a, b: algebra.mul(a, algebra.power(2, algebra.maximum(b, 0))),
    "rshift": _shifted_right,
    "and": _bitwise(algebra.all_of, operator.and_),
    "or": _bitwise(algebra.any_of, operator.or_),
    "xor": _bitwise(algebra.ne, operator.xor),
    "sym_min": algebra.minimum,
    "sym_max": algebra.maximum,
}
COMPARISONS: dict[str, Binary] = {
    "eq": algebra.eq,
    "ne": algebra.ne,
    "lt": algebra.lt,
    "le": algebra.le,
    "gt": lambda a, b: algebra.lt(b, a),
    "ge": lambda a, b: algebra.le(b, a),
}
UNARY: dict[str, Unary] = {
    "neg": lambda x: algebra.mul(x, -1),
    "pos": lambda x: algebra.mul(x, 1),
    "abs": algebra.absolute,
    "invert": lambda x: algebra.sub(-1, x),
    "sym_float": algebra.to_float,
    "sym_not": lambda x: algebra.negate(algebra.to_bool(x)),
    "sym_sqrt": functools.partial(algebra.float_function, "sqrt"),
    **{how: functools.partial(algebra.rounded, how) for how in ("floor", "ceil", "trunc")},
}


def _dividing_ufunc(divide: Binary) -> Binary:
    """NumPy divides an integer by 0 to give 0."""

    def apply(a: Number, b: Number) -> Number:
        if float in (kind_of(a), kind_of(b)):
            return divide(a, b)
        is_zero = algebra.eq(b, 0)
        return 0 if is_zero is True else algebra.where(is_zero, 0, divide(a, b))

    return apply


def _extreme_ufunc(extreme: Binary) -> Binary:
    """NumPy gives NaN if either operand is one."""
    return lambda a, b: algebra.where(algebra.ne(b, b), b, extreme(a, b))


def _rounding_ufunc(how: str) -> Unary:
    """NumPy rounds a float to a float."""
    return lambda x: algebra.rounded_float(how, x) if kind_of(x) is float else x


UFUNCS: dict[str, Callable[..., Number]] = {
    "add": algebra.add,
    "subtract": algebra.sub,
    "multiply": algebra.mul,
    "divide": algebra.truediv,
    "floor_divide": _dividing_ufunc(algebra.floordiv),
    "remainder": _dividing_ufunc(algebra.mod),
    "power": lambda a, b: algebra.power(a, b if float in (kind_of(a), kind_of(b)) else algebra.maximum(b, 0)),
    "minimum": _extreme_ufunc(algebra.minimum),
    "maximum": _extreme_ufunc(algebra.maximum),
    "absolute": algebra.absolute,
    "negative": UNARY["neg"],
    "square": lambda x: algebra.mul(x, x),
    "rint": _rounding_ufunc("round"),
    **dict(zip(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"), COMPARISONS.values())),
    **{how: _rounding_ufunc(how) for how in ("floor", "ceil", "trunc")},
    **{name: functools.partial(algebra.float_function, name) for name in algebra.FLOAT_FUNCTIONS},
}
