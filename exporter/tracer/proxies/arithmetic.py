"""Python's arithmetic where it differs from a file's: integers have no limit, and some operations raise."""

from __future__ import annotations

import builtins
import math
import operator

import torch

from exporter.ir.graph import Control, Value
from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies.operations import ARITHMETIC, COMPARISONS, pin
from shape_inference import Expr, Number, Size, Truth, algebra, bounds, kind_of, symbols
from shape_inference.magnitudes import ANY_INT64, INT64_MAX, fits_int64, is_ordinary, largest

aten = torch.ops.aten

GROWING = ("add", "sub", "mul", "pow", "lshift")
"""The operations whose result may not fit in 64 bits though their operands do."""
_TOO_LARGE = "the file's integers have 64 bits"
_TOO_MANY_DIGITS = "a float does not have that many digits to round to"
_MOST_DIGITS = 11
"""Up to which a power of ten fills at most half of a float's bits."""
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def guard(condition: Truth, why: str) -> None:
    """A check that only extreme numbers fail. It assumes nothing of the model, so it is not among the conditions."""
    ctx = current()
    if ctx.recorder.facts.settle(condition) is not True and not ctx.retracer.is_dry_run:
        ctx.recorder.add(ctx.conditions.failing_node(condition, ctx.origin, f"{ctx.origin} assumes {condition}: {why}"))


def _guarded(condition: Truth, why: str) -> bool:
    """Guards the condition, unless the example itself breaks it."""
    recorder = current().recorder
    if condition is False or (recorder.on_example and not recorder.number(condition)):
        return False
    guard(condition, why)
    return True


@acts_for_model
def _expect(condition: Truth, error: type[Exception], message: str) -> None:
    """Raises where Python does."""
    if condition is False or (condition is not True and not current().conditions.expects(condition, error)):
        raise error(message)


@acts_for_model
def on_plain_numbers(name: str, a: complex, b: complex) -> Number:
    function = getattr(builtins, name) if name in ("min", "max") else getattr(operator, f"__{name}__")
    return function(a, b)


def _pinned(name: str, a: Number, b: Number, use: str = "an integer of over 64 bits") -> Number:
    return on_plain_numbers(name, pin(a, use), pin(b, use))


def is_int64(x: Number) -> Truth:
    near = algebra.to_float(x)
    below = algebra.lt(near, ANY_INT64)
    return below if bounds(x)[0] >= 0 else algebra.all_of(below, algebra.lt(-ANY_INT64, near))


def may_be_at_limit(x: Number) -> bool:
    """Whether it may lack the room that other integers leave below 2**63, as one that comes from a tensor may."""
    if kind_of(x) is not int or largest(x) < ANY_INT64:
        return False
    recorder = current().recorder
    if not isinstance(x, Expr) or not recorder.near_limit.isdisjoint(symbols(x)):
        return True
    nodes = filter(None, map(recorder.definers.get, symbols(x)))
    return any(node.op is Control.READ and not _counts(node.operand(0)) for node in nodes)


def _counts(value: Value) -> bool:
    """Whether it is a position or a count, or comes from a narrower dtype."""
    node = value.node
    if value.dtype != torch.int64 or node is None:
        return value.dtype != torch.int64
    packet = getattr(node.op, "overloadpacket", None)
    if packet in (aten.sum, aten.select, aten.reshape, aten.squeeze):
        return _counts(node.operand(0))
    return packet in (aten.argmax, aten.argmin, aten.count_nonzero, aten.nonzero)


def within_int64(name: str, a: Number, b: Number, result: Expr) -> Number:
    """The result of an operation, which the file checks to fit. If the example's does not, it is a plain number."""
    return result if _guarded(is_int64(result), _TOO_LARGE) else _pinned(name, a, b)


def is_finite(x: Number) -> Truth:
    return kind_of(x) is not float or largest(x) < math.inf or algebra.lt(algebra.absolute(x), math.inf)


def is_whole(x: Number) -> Truth:
    if kind_of(x) is not float:
        return True
    return algebra.all_of(is_finite(x), algebra.eq(algebra.rounded_float("floor", x), x))


def _is_nonzero(x: Number) -> Truth:
    if isinstance(x, Expr) and x.op in ("float", "sqrt"):
        return _is_nonzero(x.args[0])
    return bounds(x)[0] > 0 or algebra.ne(x, 0)


def _is_not_negative(x: Number) -> Truth:
    """True of NaN, which Python's functions pass on."""
    return bounds(x)[0] >= 0 or algebra.negate(algebra.lt(x, 0))


@acts_for_model
def binary(name: str, a: Number, b: Number) -> Number:
    """`a` and `b` under one of Python's operators, `min` or `max`. An integer result may not fit in 64 bits."""
    has_float = float in (kind_of(a), kind_of(b))
    if name in COMPARISONS:
        return _compare(name, a, b)
    if name in ("min", "max"):
        return algebra.minimum(a, b) if name == "min" else algebra.maximum(a, b)
    if name in ("truediv", "floordiv", "mod"):
        _expect(_is_nonzero(b), ZeroDivisionError, "division by zero")
    elif name in ("lshift", "rshift", "and", "or", "xor") and has_float:
        raise TypeError(f"unsupported operand type for {name}: 'float'")
    elif name in ("lshift", "rshift"):
        _expect(algebra.le(0, b), ValueError, "negative shift count")
    if not has_float and name not in ("truediv", "and") and any(type(x) is int and not fits_int64(x) for x in (a, b)):
        is_unchanged = name == "mod" and bounds(a)[0] >= 0 and bounds(b)[0] > INT64_MAX
        return algebra.to_int(a) if is_unchanged else _pinned(name, a, b)
    return _power(a, b) if name == "pow" else ARITHMETIC[name](a, b)


def _compare(name: str, a: Number, b: Number) -> Truth:
    """Python compares an int with a float exactly, without rounding it first."""
    if (kind_of(a) is float and kind_of(b) is not float) or (kind_of(a) is kind_of(b) and not isinstance(a, Expr)):
        name, a, b = _MIRRORED[name], b, a
    compare = COMPARISONS[name]
    if kind_of(a) is float:
        return algebra.to_bool(compare(a, b))
    if not isinstance(b, Expr):
        if (isinstance(b, float) and not math.isfinite(b)) or (not fits_int64(b) and fits_int64(a)):
            return bool(on_plain_numbers(name, 0, b))
        if isinstance(b, float) and name in ("eq", "ne") and not b.is_integer():
            return name == "ne"
        return algebra.to_bool(compare(a, math.ceil(b) if name in ("lt", "ge") else math.floor(b)))
    if b.kind is not float or is_ordinary(a):
        return algebra.to_bool(compare(a, b))
    if not isinstance(a, Expr):
        near = float(a)
        return algebra.where(
            algebra.eq(near, b), bool(on_plain_numbers(name, a, near)), algebra.to_bool(compare(near, b))
        )
    is_close = algebra.all_of(algebra.eq(a, b), algebra.lt(b, 2.0**63))
    whole = algebra.rounded("trunc", algebra.where(is_close, b, 0.0))
    stand_in = algebra.where(algebra.lt(b, 2.0**63), algebra.to_float(a), 0.0)  # `a` may round up to that
    return algebra.to_bool(algebra.where(is_close, compare(a, whole), compare(stand_in, b)))


def _power(base: Number, exponent: Number) -> Number:
    is_whole_power = float not in (kind_of(base), kind_of(exponent))
    if is_whole_power and current().conditions.decide(algebra.le(0, exponent)):
        return algebra.power(base, algebra.maximum(exponent, 0))
    _expect(
        algebra.any_of(_is_nonzero(base), _is_not_negative(exponent)),
        ZeroDivisionError,
        "0.0 cannot be raised to a negative power",
    )
    if not _guarded(algebra.any_of(_is_not_negative(base), is_whole(exponent)), "the power would be a complex number"):
        return _pinned("pow", base, exponent, "a complex number")
    return _in_range(algebra.power(algebra.to_float(base), exponent), base, exponent)


def _in_range(result: Number, *operands: Number) -> Number:
    if is_finite(result) is not True:
        were_finite = algebra.all_of(*map(is_finite, operands))
        _expect(algebra.any_of(is_finite(result), algebra.negate(were_finite)), OverflowError, "math range error")
    return result


def float_power(base: Number, exponent: Number) -> Number:
    """`math.pow`."""
    is_real = algebra.any_of(_is_not_negative(base), is_whole(exponent))
    has_no_pole = algebra.any_of(_is_nonzero(base), _is_not_negative(exponent))
    _expect(algebra.all_of(is_real, has_no_pole), ValueError, "math domain error")
    return _in_range(algebra.power(algebra.to_float(base), exponent), base, exponent)


def rounded(how: str, x: Number) -> Size:
    """A number as an integer, by `floor`, `ceil`, `trunc` or `round`."""
    if isinstance(x, Expr) and x.kind is float and not fits_int64(x):
        _expect(algebra.eq(x, x), ValueError, "cannot convert float NaN to integer")
        _expect(is_finite(x), OverflowError, "cannot convert float infinity to integer")
        if not _guarded(is_int64(x), _TOO_LARGE):
            x = pin(x, "an integer of over 64 bits")
    return algebra.rounded(how, x)


@acts_for_model
def rounded_to_digits(x: Number, digits: int) -> Number:
    """`round(x, digits)`, which goes by the exact value of `x` and not by its rounded product with a power of ten."""
    scale = 10.0 ** min(digits, _MOST_DIGITS)
    scaled = algebra.mul(x, scale)
    if not 0 <= digits <= _MOST_DIGITS or not _guarded(algebra.lt(algebra.absolute(scaled), 2.0**52), _TOO_MANY_DIGITS):
        return round(pin(x, "rounding to digits"), digits)
    # Dekker's product: each half of `x` multiplies exactly, which shows what rounding took from `scaled`.
    spread = algebra.mul(x, 2.0**27 + 1)
    upper = algebra.sub(spread, algebra.sub(spread, x))
    lost = algebra.add(algebra.sub(algebra.mul(upper, scale), scaled), algebra.mul(algebra.sub(x, upper), scale))
    below = algebra.rounded("floor", scaled)
    is_false_tie = algebra.all_of(algebra.eq(scaled, algebra.add(below, 0.5)), algebra.ne(lost, 0.0))
    nearest = algebra.add(below, algebra.to_int(algebra.lt(0.0, lost)))
    result = algebra.truediv(algebra.where(is_false_tie, nearest, algebra.rounded("round", scaled)), scale)
    if bounds(x)[0] > 0:
        return result
    return algebra.mul(algebra.sub(algebra.mul(algebra.mul(x, 0.0), -1), result), -1)  # a zero gets the sign of `x`


def float_function(name: str, x: Number) -> Number:
    """One of `math`'s functions in `FLOAT_FUNCTIONS`."""
    is_logarithm = name.startswith("log")
    if is_logarithm:
        _expect(bounds(x)[0] > 0 or algebra.negate(algebra.le(x, 0)), ValueError, "math domain error")
    elif name == "sqrt":
        _expect(_is_not_negative(x), ValueError, "math domain error")
    elif name in ("sin", "cos") and is_finite(x) is not True:
        _expect(algebra.ne(algebra.absolute(x), math.inf), ValueError, "math domain error")
    # The bound of 1 shows that the logarithm of a size is not negative.
    result = algebra.float_function(name, algebra.maximum(x, 1) if is_logarithm and kind_of(x) is not float else x)
    return _in_range(result, x) if name == "exp" else result


def logarithm(x: Number, base: Number | None = None) -> Number:
    natural = float_function("log", x)
    return natural if base is None else binary("truediv", natural, float_function("log", base))


def whole_root(x: Number) -> Number:
    """`math.isqrt`."""
    root = algebra.rounded("floor", float_function("sqrt", x))
    return root if is_ordinary(x) else algebra.where(algebra.lt(x, algebra.mul(root, root)), algebra.sub(root, 1), root)
