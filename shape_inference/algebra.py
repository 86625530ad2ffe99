"""Python's arithmetic and logic on numbers and expressions alike, simplifying as it builds.

An integer is kept as a sum of terms, each a coefficient times a product of factors. Sums inside a product are not
multiplied out, so that `numel // known sizes` cancels. Floats are not reordered, so they round as Python's do.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeVar, cast, overload

from shape_inference.expr import (
    FLOAT_FUNCTIONS,
    MEANINGS,
    ROUNDINGS,
    Expr,
    Known,
    Num,
    Number,
    Size,
    Symbol,
    Truth,
    bounds,
    kind_of,
    make,
    order_of,
)
from shape_inference.magnitudes import is_ordinary

Terms = dict[tuple[Expr, ...], int]
Binary = TypeVar("Binary", bound=Callable[..., Number])
Operand = TypeVar("Operand", bound=Number)
_PROOF_DEPTH = 4
_FEW_TERMS = 5
_MOST_FACTORS = 8


def _binary(op: str) -> Callable[[Binary], Binary]:
    """Fold plain numbers, give both operands one kind, and remember results."""

    def decorate(build: Binary) -> Binary:
        @functools.lru_cache(maxsize=8192, typed=True)
        def promoted(a: Number, b: Number) -> Number:
            convert = to_float if float in (kind_of(a), kind_of(b)) else to_int
            return build(convert(a), convert(b))

        @functools.wraps(build)
        def apply(a: Number, b: Number) -> Number:
            return promoted(a, b) if isinstance(a, Expr) or isinstance(b, Expr) else MEANINGS[op](a, b)

        return cast(Binary, apply)

    return decorate


class Arithmetic(Protocol):
    """An operation that gives a size for two sizes."""

    @overload
    def __call__(self, a: Size, b: Size, /) -> Size: ...
    @overload
    def __call__(self, a: Number, b: Number, /) -> Number: ...


def _arithmetic(op: str) -> Callable[[Callable[[Number, Number], Number]], Arithmetic]:
    return lambda build: cast(Arithmetic, _binary(op)(build))


def _operands(x: Number, op: str) -> tuple[Any, ...]:
    """The arguments of `x` if it is this operation, and otherwise none."""
    return x.args if isinstance(x, Expr) and x.op == op else ()


def _ordered(operands: Iterable[Operand]) -> list[Operand]:
    return sorted(operands, key=order_of)


def _terms(x: Number) -> Terms:
    if not isinstance(x, Expr):
        return {(): int(x)} if x else {}
    if x.op == "add":
        return {factors: c for arg in x.args for factors, c in _terms(arg).items()}
    return {x.args[1:]: x.args[0]} if x.op == "mul" else {(x,): 1}


def _from_terms(terms: Terms) -> Size:
    parts: list[Size] = []
    for factors, c in sorted(terms.items(), key=lambda term: [f.order for f in term[0]]):
        if c == 1 and len(factors) == 1:
            parts.append(factors[0])
        elif c:
            parts.append(make("mul", int, c, *factors) if factors else c)
    if len(parts) > 1:
        return make("add", int, *parts)
    return parts[0] if parts else 0


def split_linear(x: Number) -> tuple[int, Size, int]:
    """`(scale, body, offset)` with `x == scale * body + offset`, the same body for every scale and offset."""
    terms = _terms(x)
    offset = terms.pop((), 0)
    if not terms:
        return 0, 0, offset
    scale = math.gcd(*terms.values()) * (1 if next(iter(terms.values())) > 0 else -1)
    return scale, _from_terms({factors: c // scale for factors, c in terms.items()}), offset


def _factors(x: Number) -> tuple[int, list[Expr]]:
    terms = _terms(x)
    if len(terms) <= 1:
        return next(((c, list(factors)) for factors, c in terms.items()), (0, []))
    common = math.gcd(*terms.values())
    return common, [cast(Expr, _from_terms({factors: c // common for factors, c in terms.items()}))]


def _from_factors(scale: int, factors: list[Expr]) -> Size:
    if len(factors) == 1:
        return _from_terms({inner: c * scale for inner, c in _terms(factors[0]).items()})
    return _from_terms({tuple(_ordered(factors)): scale})


@_arithmetic("add")
def add(a: Number, b: Number) -> Number:
    if kind_of(a) is float:
        return make("add", float, a, b)
    terms = _terms(a)
    for factors, c in _terms(b).items():
        terms[factors] = terms.get(factors, 0) + c
    return _from_terms(terms)


@overload
def sub(a: Size, b: Size) -> Size: ...
@overload
def sub(a: Number, b: Number) -> Number: ...
def sub(a: Number, b: Number) -> Number:
    return add(a, mul(b, -1))


@_arithmetic("mul")
def mul(a: Number, b: Number) -> Number:
    if kind_of(a) is float:
        if b == 1:
            return a
        return b if a == 1 else make("mul", float, a, b)
    (scale, factors), (other_scale, others) = _factors(a), _factors(b)
    return _from_factors(scale * other_scale, factors + others)


def prod(sizes: Iterable[Size]) -> Size:
    product: Size = 1
    for size in sizes:
        product = mul(product, size)
    return product


def _cancel(a: Number, b: Number) -> tuple[Size, Size]:
    (scale, factors), (divisor, divisors) = _factors(a), _factors(b)
    for factor in list(divisors):
        if factor in factors:
            factors.remove(factor)
            divisors.remove(factor)
    common = (math.gcd(scale, divisor) or 1) * (-1 if divisor < 0 else 1)
    return _from_factors(scale // common, factors), _from_factors(divisor // common, divisors)


@_arithmetic("floordiv")
def floordiv(a: Number, b: Number) -> Number:
    if kind_of(a) is float:
        return rounded_float("round", truediv(sub(a, mod(a, b)), b))
    return _quotient(*_cancel(a, b))


def _quotient(a: Size, b: Size) -> Size:
    if isinstance(b, Expr):
        return 0 if a == 0 else make("floordiv", int, a, b)
    terms = _terms(a)
    carry, offset = divmod(terms.pop((), 0), b)
    whole = add(_from_terms({factors: c // b for factors, c in terms.items() if c % b == 0}), carry)
    rest = {factors: c for factors, c in terms.items() if c % b}
    if not rest:
        return whole
    common = math.gcd(b, *rest.values())
    body, offset, b = _from_terms({f: c // common for f, c in rest.items()}), offset // common, b // common
    if (inner := _operands(body, "floordiv")) and isinstance(inner[1], int):
        return add(whole, floordiv(add(inner[0], offset * inner[1]), inner[1] * b))
    return add(whole, make("floordiv", int, add(body, offset), b))


@_arithmetic("mod")
def mod(a: Number, b: Number) -> Number:
    if kind_of(a) is float:
        return make("mod", float, a, b)
    if a == 0 or _cancel(a, b)[1] == 1:
        return 0
    if isinstance(b, int) and b > 0:
        rest: Size = 0
        for factors, c in _terms(a).items():
            inner = _operands(factors[0], "mod") if len(factors) == 1 else ()
            if inner and inner[1] == b and is_ordinary(unreduced := mul(c, inner[0])):
                rest = add(rest, unreduced)
            elif c % b:
                rest = add(rest, _from_terms({factors: c if factors else c % b}))
        if rest != a:
            return mod(rest, b)
    return a if least(a) >= 0 and least(sub(b, a)) > 0 else make("mod", int, a, b)


@_binary("truediv")
def truediv(a: Number, b: Number) -> Number:
    return make("truediv", float, to_float(a), to_float(b))


def power(a: Number, b: Number) -> Number:
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        return a**b
    if float in (kind_of(a), kind_of(b)) or bounds(b)[0] < 0:
        return make("pow", float, to_float(a), to_float(b))
    if isinstance(b, Expr) or b > _MOST_FACTORS:
        return make("pow", int, to_int(a), to_int(b))
    return prod([to_int(a)] * int(b))


def bit_length(x: Size) -> Size:
    return make("bit_length", int, x) if isinstance(x, Expr) else x.bit_length()


def absolute(x: Number) -> Number:
    if kind_of(x) is float:
        return where(lt(x, 0), mul(x, -1), x)
    return maximum(maximum(x, mul(x, -1)), 0)


@functools.lru_cache(maxsize=8192, typed=True)
def least(x: Number, depth: int = _PROOF_DEPTH) -> float:
    """A lower bound that sees relations which intervals miss, such as `n - min(n, 4) >= 0`."""
    best = bounds(x)[0]
    if depth == 0 or best >= 0 or kind_of(x) is float:  # the terms are those of integers
        return best
    terms = _terms(x)
    deeper = depth - 1 if len(terms) <= _FEW_TERMS else 0  # the search grows as terms ** depth
    for factors, c in terms.items():
        if len(factors) != 1:
            continue
        (atom,) = factors
        candidates, combine = _stand_ins(atom, larger=c < 0)
        if candidates:
            rest = sub(x, mul(c, atom))
            best = max(best, combine(least(add(rest, mul(c, other)), deeper) for other in candidates))
        if best >= 0:
            break
    return best


def _stand_ins(atom: Expr, larger: bool) -> tuple[tuple[Size, ...], Callable[..., float]]:
    """What may replace `atom` in a bound, and whether the best (`max`) or the worst (`min`) of them counts."""
    if atom.op in ("min", "max"):
        return atom.args, max if (atom.op == "min") == larger else min
    if atom.op == "where":
        return atom.args[1:], min
    if larger and isinstance(atom, Symbol) and atom.limit is not None:
        return (atom.limit,), max
    if larger and atom.op in ("floordiv", "mod") and min(bounds(arg)[0] for arg in atom.args) >= 0:
        return atom.args[:1], max
    return (), max


def _extreme(op: str, a: Number, b: Number) -> Number:
    if kind_of(a) is float:
        return where(lt(b, a) if op == "min" else lt(a, b), b, a)
    kept: list[Number] = []

    def beats(x: Number, y: Number) -> bool:
        return least(sub(y, x) if op == "min" else sub(x, y)) >= 0

    for x in (_operands(a, op) or (a,)) + (_operands(b, op) or (b,)):
        if not any(beats(y, x) for y in kept):
            kept = [y for y in kept if not beats(x, y)] + [x]
    return make(op, int, *_ordered(kept)) if len(kept) > 1 else kept[0]


@_arithmetic("min")
def minimum(a: Number, b: Number) -> Number:
    return _extreme("min", a, b)


@_arithmetic("max")
def maximum(a: Number, b: Number) -> Number:
    return _extreme("max", a, b)


@_binary("broadcast")
def broadcast(a: Size, b: Size) -> Size:
    """The size that two sizes broadcast to, given that they do."""
    sizes = _ordered({x for size in (a, b) for x in _operands(size, "broadcast") or (size,)} - {1})
    for size in sizes:
        if eq(size, 1) is False:
            return size
    for size in list(sizes):
        if any(_one_if_one(size, other) for other in sizes if other is not size):
            sizes.remove(size)
    return make("broadcast", int, *sizes) if len(sizes) > 1 else sizes[0]


def _one_if_one(size: Expr, other: Expr) -> bool:
    try:
        return bool(substitute(size, {other: 1}) == 1)
    except ArithmeticError:
        return False


@overload
def where(condition: Truth, a: Truth, b: Truth) -> Truth: ...
@overload
def where(condition: Truth, a: Size, b: Size) -> Size: ...
@overload
def where(condition: Truth, a: Number, b: Number) -> Number: ...
def where(condition: Truth, a: Number, b: Number) -> Number:
    if not isinstance(condition, Expr):
        return a if condition else b
    if condition.op == "not":
        return where(condition.args[0], b, a)
    if kind_of(a) is bool and kind_of(b) is bool:
        return any_of(all_of(condition, to_bool(a)), all_of(negate(condition), to_bool(b)))
    kind = float if float in (kind_of(a), kind_of(b)) else int
    a, b = (to_float(a), to_float(b)) if kind is float else (to_int(a), to_int(b))
    return a if a == b else make("where", kind, condition, a, b)


def _by_cases(compare: Callable[[Number, Number], Truth], body: Size, limit: int) -> Truth | None:
    """Turn a question about a choice between constants into a question about what chose."""
    if choice := _operands(body, "where"):
        condition, a, b = choice
        if not (isinstance(a, Expr) and isinstance(b, Expr)):
            return where(condition, compare(a, limit), compare(b, limit))
    return None


@_binary("le")
def le(a: Number, b: Number) -> Truth:
    if kind_of(a) is float:
        return make("le", bool, a, b)
    gap = sub(b, a)
    if least(gap) >= 0 or least(sub(-1, gap)) >= 0:
        return least(gap) >= 0
    scale, body, offset = split_linear(gap)
    if scale > 0:
        return negate(le(body, -(offset // scale) - 1))
    by_cases = _by_cases(le, body, offset // -scale)
    return make("le", bool, body, offset // -scale) if by_cases is None else by_cases


@_binary("lt")
def lt(a: Number, b: Number) -> Truth:
    return make("lt", bool, a, b) if kind_of(a) is float else le(add(a, 1), b)


@_binary("eq")
def eq(a: Number, b: Number) -> Truth:
    if kind_of(a) is float:
        return make("eq", bool, a, b)
    scale, body, offset = split_linear(sub(a, b))
    if not scale:
        return offset == 0
    if offset % scale or le(a, b) is False or le(b, a) is False:
        return False
    by_cases = _by_cases(eq, body, -offset // scale)
    return make("eq", bool, body, -offset // scale) if by_cases is None else by_cases


def ne(a: Number, b: Number) -> Truth:
    return negate(eq(a, b))


def negate(a: Truth) -> Truth:
    if not isinstance(a, Expr):
        return not a
    return a.args[0] if a.op == "not" else make("not", bool, a)


def _connect(op: str, *conditions: Truth) -> Truth:
    deciding = op == "or"
    parts = {part for c in conditions for part in _operands(c, op) or (c,)}
    parts.discard(not deciding)
    if deciding in parts or any(negate(part) in parts for part in parts):
        return deciding
    return make(op, bool, *_ordered(parts)) if len(parts) > 1 else next(iter(parts), not deciding)


def all_of(*conditions: Truth) -> Truth:
    return _connect("and", *conditions)


def any_of(*conditions: Truth) -> Truth:
    return _connect("or", *conditions)


def to_bool(x: Number) -> Truth:
    return cast(Truth, x) if kind_of(x) is bool else ne(x, 0)


def to_int(x: Number) -> Size:
    if not isinstance(x, Expr):
        return int(x)
    if x.kind is int:
        return x
    return where(x, 1, 0) if x.kind is bool else rounded("trunc", x)


def to_float(x: Number) -> Number:
    if not isinstance(x, Expr):
        return float(x)
    return x if x.kind is float else make("float", float, to_int(x))


def _whole(x: Number) -> Size | None:
    """The integer that a float is exactly, if it plainly is one."""
    if isinstance(x, Expr):
        return x.args[0] if x.op == "float" and is_ordinary(x) else None
    return int(x) if float(x).is_integer() and is_ordinary(x) else None


def rounded(how: str, x: Number) -> Size:
    """`floor`, `ceil`, `trunc` or `round`, giving an integer."""
    if not isinstance(x, Expr):
        return ROUNDINGS[how](x)
    if x.kind is not float:
        return to_int(x)
    if (exactly := _whole(x)) is not None:
        return exactly
    if how == "trunc" and x.lower >= 0:
        how = "floor"
    if x.op == "mul" and how != "round":
        for size, scale in (x.args, x.args[::-1]):
            # A short binary fraction multiplies without rounding, so the product is a ratio of integers.
            if isinstance(scale, float) and (scale * 1024).is_integer() and (whole := _whole(size)) is not None:
                x = truediv(mul(whole, int(scale * 1024)), 1024)
    if how in ("floor", "ceil") and (ratio := _operands(x, "truediv")):
        a, b = map(_whole, ratio)
        if a is not None and b is not None:
            return floordiv(a, b) if how == "floor" else ceildiv(a, b)
    return make(how, int, x) if isinstance(x, Expr) else ROUNDINGS[how](x)


def rounded_float(how: str, x: Number) -> Number:
    """`rounded`, giving a float. One that is huge, infinite or NaN stays as it is."""
    is_small = is_ordinary(x) or lt(absolute(x), 2.0**52)
    return x if is_small is False else where(is_small, to_float(rounded(how, x)), x)


def ceildiv(a: Size, b: Size) -> Size:
    return floordiv(add(a, sub(b, 1)), b) if bounds(b)[0] >= 0 else mul(floordiv(mul(a, -1), b), -1)


def float_function(name: str, x: Number) -> Number:
    """One of `FLOAT_FUNCTIONS`."""
    return make(name, float, to_float(x)) if isinstance(x, Expr) else MEANINGS[name](x)


def _fold(combine: Callable[..., Number]) -> Callable[..., Number]:
    return lambda *operands: functools.reduce(combine, operands)


_BUILDERS: dict[str, Callable[..., Number]] = {
    "add": _fold(add),
    "mul": _fold(mul),
    "min": _fold(minimum),
    "max": _fold(maximum),
    "broadcast": _fold(broadcast),
    "floordiv": floordiv,
    "truediv": truediv,
    "mod": mod,
    "pow": power,
    "bit_length": bit_length,
    "where": where,
    "float": to_float,
    "eq": eq,
    "lt": lt,
    "le": le,
    "not": negate,
    "and": all_of,
    "or": any_of,
    **{how: functools.partial(rounded, how) for how in ROUNDINGS},
    **{name: functools.partial(float_function, name) for name in FLOAT_FUNCTIONS},
}


def substitute(x: Num, replacements: Mapping[Known, Number]) -> Num:
    """`x` with some of its symbols or subexpressions replaced."""
    done: dict[Expr, Number] = dict(replacements.items())

    def rebuild(part: Number) -> Number:
        if not isinstance(part, Expr):
            return part
        if part not in done:
            args = tuple(map(rebuild, part.args))
            done[part] = part if args == part.args else _BUILDERS[part.op](*args)
        return done[part]

    return cast(Num, rebuild(x))
