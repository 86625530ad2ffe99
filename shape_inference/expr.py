"""Expressions over sizes and other numbers, each with a lower and an upper bound.

They are interned: two that the algebra can show equal are one object, so `==` asks "provably the same?".
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, TypeVar, overload

import numpy

from shape_inference.intervals import UNBOUNDED, Interval, interval_of

Order = tuple[Any, ...]
_serials = itertools.count()
_interned: weakref.WeakValueDictionary[tuple[str, type, tuple[Number, ...]], Expr] = weakref.WeakValueDictionary()


class Expr:
    """An int, float or bool that is known only at run time. Build them with the functions in `algebra`."""

    __slots__ = ("__weakref__", "args", "depth", "kind", "lower", "op", "order", "symbols", "upper")

    def __init__(self, op: str, args: tuple[Any, ...], kind: type, interval: Interval) -> None:
        self.op = op
        self.args = args  # numbers and expressions; which stands where depends on `op`
        self.kind = kind
        self.lower, self.upper = interval
        inner = [arg for arg in args if isinstance(arg, Expr)]
        self.depth: int = 1 + max((arg.depth for arg in inner), default=0)
        self.order: Order = (self.depth, op, *map(order_of, args)) if args else (1, next(_serials))
        self.symbols: frozenset[Symbol] = frozenset().union(*(arg.symbols for arg in inner))

    def __bool__(self) -> bool:
        raise TypeError(f"`{self}` is not known until run time")

    def __repr__(self) -> str:
        return printing.text(self)

    def __add__(self, other: Num) -> Num:
        return algebra.add(self, other)

    def __sub__(self, other: Num) -> Num:
        return algebra.sub(self, other)

    def __rsub__(self, other: Num) -> Num:  # type: ignore[misc]
        return algebra.sub(other, self)

    def __mul__(self, other: Num) -> Num:
        return algebra.mul(self, other)

    def __neg__(self) -> Size:
        return algebra.mul(self, -1)

    def __floordiv__(self, other: Num) -> Num:
        return algebra.floordiv(self, other)

    def __rfloordiv__(self, other: Num) -> Num:  # type: ignore[misc]
        return algebra.floordiv(other, self)

    def __truediv__(self, other: Number) -> Number:
        return algebra.truediv(self, other)

    def __rtruediv__(self, other: Number) -> Number:
        return algebra.truediv(other, self)

    def __mod__(self, other: Num) -> Num:
        return algebra.mod(self, other)

    def __rmod__(self, other: Num) -> Num:  # type: ignore[misc]
        return algebra.mod(other, self)

    def __lt__(self, other: Number) -> Truth:
        return algebra.lt(self, other)

    def __le__(self, other: Number) -> Truth:
        return algebra.le(self, other)

    def __gt__(self, other: Number) -> Truth:
        return algebra.lt(other, self)

    def __ge__(self, other: Number) -> Truth:
        return algebra.le(other, self)

    __radd__ = __add__
    __rmul__ = __mul__


class Symbol(Expr):
    """A number with a name of its own. `limit` is an upper bound in terms of other symbols."""

    __slots__ = ("limit", "name")

    def __init__(
        self, name: str, lower: float = 0, upper: float = math.inf, *, kind: type = int, limit: Size | None = None
    ) -> None:
        super().__init__("symbol", (), kind, (lower, upper if limit is None else min(upper, bounds(limit)[1])))
        self.name = name
        self.limit = limit if isinstance(limit, Expr) else None
        self.symbols = frozenset((self,))

    @classmethod
    def unbounded(cls, name: str, kind: type) -> Symbol:
        return cls(name, *((0, 1) if kind is bool else UNBOUNDED), kind=kind)


Size = int | Expr
Number = int | float | bool | Expr
Truth = bool | Expr
Num = TypeVar("Num", Size, Number)
"""For arithmetic, which gives a `Size` if it takes only those, and otherwise a `Number`."""
Known = TypeVar("Known", bound=Expr)


def order_of(x: Number) -> Order:
    """A key for sorting operands: numbers, symbols by age, then the rest by form. So each trace writes them alike."""
    return x.order if isinstance(x, Expr) else (0, x)


@overload
def make(op: str, kind: type[bool], *args: Number) -> Expr: ...
@overload
def make(op: str, kind: type, *args: Number) -> Size: ...
def make(op: str, kind: type, *args: Number) -> Size:
    """The one object for this expression, or a plain number if its bounds leave only one."""
    key = (op, kind, args)
    found = _interned.get(key)
    if found is None:
        lower, upper = (0, 1) if kind is bool else interval_of(op, kind, [bounds(arg) for arg in args])
        if lower == upper and kind is int:
            return int(lower)
        found = _interned[key] = Expr(op, args, kind, (lower, upper))
    return found


def bounds(x: Number) -> Interval:
    return (x.lower, x.upper) if isinstance(x, Expr) else (x, x)


def kind_of(x: Number) -> type:
    return x.kind if isinstance(x, Expr) else type(x)


def symbols(x: object) -> frozenset[Symbol]:
    return x.symbols if isinstance(x, Expr) else frozenset()


def subexpressions(x: Number) -> set[Number]:
    """It and all that it is made of, down to the symbols and constants."""
    found: set[Number] = set()
    pending = [x]
    while pending:
        if (part := pending.pop()) not in found:
            found.add(part)
            pending += part.args if isinstance(part, Expr) else ()
    return found


FLOAT_FUNCTIONS = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tanh")
ROUNDINGS: dict[str, Callable[[float], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
}
_MOST_BITS = 1 << 20


def _power(base: float, exponent: float) -> float:
    if isinstance(base, float) or isinstance(exponent, float):
        return math.pow(base, exponent)
    if abs(base) > 1 and exponent > _MOST_BITS:
        raise OverflowError("a power has over a million bits")
    return base**exponent


MEANINGS: dict[str, Callable[..., float]] = {
    "add": lambda *terms: sum(terms),
    "mul": lambda *factors: math.prod(factors),
    "floordiv": operator.floordiv,
    "truediv": operator.truediv,
    "mod": operator.mod,
    "pow": _power,
    "bit_length": int.bit_length,
    "min": min,
    "max": max,
    "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1),
    "float": float,
    "eq": operator.eq,
    "lt": operator.lt,
    "le": operator.le,
    "not": operator.not_,
    **ROUNDINGS,
    **{name: getattr(math, name) for name in FLOAT_FUNCTIONS},
}


@overload
def evaluate(x: Size, values: Mapping[Known, float]) -> int: ...  # type: ignore[overload-overlap]
@overload
def evaluate(x: Number, values: Mapping[Known, float]) -> float: ...
def evaluate(x: Number, values: Mapping[Known, float]) -> float:
    """The number that `x` stands for when its symbols have these values."""
    return remember(x, dict(values)) if isinstance(x, Expr) else x


def remember(x: Number, values: MutableMapping[Any, Any]) -> Any:
    """Like `evaluate`, but adds each partial result to `values`."""
    if not isinstance(x, Expr):
        return x
    if x in values or x.op == "symbol":
        return values[x]
    if x.op == "where":
        result = remember(x.args[1 if remember(x.args[0], values) else 2], values)
    elif x.op in ("and", "or"):
        result = (all if x.op == "and" else any)(remember(arg, values) for arg in x.args)
    else:
        operands = [remember(arg, values) for arg in x.args]
        try:
            result = MEANINGS[x.op](*operands)
        except (ArithmeticError, ValueError):
            if x.kind is not float:
                raise
            result = _not_finite(x.op, operands)
    values[x] = result
    return result


def _not_finite(op: str, operands: list[float]) -> float:
    """The infinity or NaN that a file computes where Python raises."""
    if op == "float":
        return math.inf if operands[0] > 0 else -math.inf
    with numpy.errstate(all="ignore"):
        return float(getattr(numpy, {"truediv": "divide", "pow": "power"}.get(op, op))(*operands))


from shape_inference import algebra, printing  # noqa: E402  (they build on Expr, whose operators call them)
