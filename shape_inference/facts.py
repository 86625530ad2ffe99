"""What is known along one path through a model, and what follows from it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from shape_inference.algebra import split_linear
from shape_inference.expr import Expr, Number, Size, Symbol, Truth, bounds, evaluate, order_of, subexpressions
from shape_inference.intervals import UNBOUNDED, Interval, interval_of
from shape_inference.magnitudes import largest

_MOST_TRIES = 400


class Facts:
    """Conditions assumed true or false. Never changed: `given` returns new facts."""

    def __init__(self) -> None:
        self._truths: dict[Expr, bool] = {}
        self._ranges: dict[Size, Interval] = {}
        self._found: dict[Expr, Interval] = {}
        """What `bounds` has given."""

    def given(self, condition: Truth, truth: bool = True) -> Facts:
        facts = Facts()
        facts._truths, facts._ranges = dict(self._truths), dict(self._ranges)
        facts._assume(condition, truth)
        return facts

    def _assume(self, condition: Truth, truth: bool) -> None:
        if not isinstance(condition, Expr):
            return None
        if condition.op == "not":
            return self._assume(condition.args[0], not truth)
        self._truths[condition] = truth
        self._found.clear()
        if condition.op == ("and" if truth else "or"):
            for part in condition.args:
                self._assume(part, truth)
        elif _about_integers(condition):
            body, limit = condition.args
            lower, upper = self.bounds(body)
            if condition.op == "le" and truth:
                self._narrow(body, lower, min(upper, limit))
            elif condition.op == "le":
                self._narrow(body, max(lower, limit + 1), upper)
            elif truth:
                self._narrow(body, limit, limit)
            else:
                self._narrow(body, lower + 1 if lower == limit else lower, upper - 1 if upper == limit else upper)
        return None

    def _narrow(self, body: Expr, lower: float, upper: float) -> None:
        self._ranges[body] = (lower, upper)
        self._found.clear()
        if body.op == "mul" and lower > 0:
            for factor in body.args[1:]:
                low, high = self.bounds(factor)
                if low == 0:
                    self._narrow(factor, 1, high)

    def settle(self, condition: Truth) -> bool | None:
        """Whether the condition holds, or None if the facts leave it open."""
        if not isinstance(condition, Expr):
            return bool(condition)
        if condition in self._truths:
            return self._truths[condition]
        if condition.op == "not":
            inner = self.settle(condition.args[0])
            return None if inner is None else not inner
        if condition.op in ("and", "or"):
            deciding, parts = condition.op == "or", {self.settle(part) for part in condition.args}
            if deciding in parts:
                return deciding
            return None if None in parts else not deciding
        if _about_integers(condition):
            (lower, upper), limit = self.bounds(condition.args[0]), condition.args[1]
            if lower > limit or (condition.op == "eq" and upper < limit):
                return False
            if upper <= limit and (condition.op == "le" or lower == limit):
                return True
        elif condition.op in ("lt", "le"):
            return _float_ordering(*condition.args)
        return None

    def bounds(self, x: Number) -> Interval:
        """The range of `x` under these facts."""
        if not isinstance(x, Expr):
            return x, x
        if x.kind is not int or not self._truths:
            return x.lower, x.upper
        if x not in self._found:
            candidates = [(x.lower, x.upper), self._ranges.get(x, UNBOUNDED)]
            if x.op == "where" and (taken := self.settle(x.args[0])) is not None:
                candidates.append(self.bounds(x.args[1 if taken else 2]))
            elif x.args:
                candidates.append(interval_of(x.op, int, list(map(self.bounds, x.args))))
            if x.op == "add":
                scale, body, offset = split_linear(x)
                scaled = interval_of("mul", int, [(scale, scale), self._ranges.get(body, UNBOUNDED)])
                candidates.append((scaled[0] + offset, scaled[1] + offset))
            self._found[x] = max(c[0] for c in candidates), min(c[1] for c in candidates)
        return self._found[x]

    def witness(self, condition: Expr, near: Mapping[Any, float]) -> dict[Symbol, float] | None:
        """New values for a few of the condition's symbols under which it holds along with these facts."""
        wanted = [(condition, True), *((c, t) for c, t in self._truths.items() if c.symbols & condition.symbols)]
        start = {symbol: near[symbol] for c, _ in wanted for symbol in c.symbols if symbol in near}
        change = _search(tuple(wanted), tuple(start.items()))
        return change and dict(change)


@functools.lru_cache(maxsize=256)
def _search(
    wanted: tuple[tuple[Expr, bool], ...], values: tuple[tuple[Symbol, float], ...]
) -> dict[Symbol, float] | None:
    """Each replay of a region asks the same, and a search that fails is long."""
    condition, start = wanted[0][0], dict(values)
    groups = dict.fromkeys([condition.symbols, frozenset(start)])
    tries = (itertools.islice(_changes(free, condition, start), _MOST_TRIES) for free in groups)
    for change in itertools.chain.from_iterable(tries):
        try:
            if all(evaluate(c, start | change) == truth for c, truth in wanted):
                return change
        except (ArithmeticError, ValueError, KeyError):
            continue
    return None


def _about_integers(condition: Expr) -> bool:
    return condition.op in ("le", "eq") and isinstance(condition.args[1], int)


def _float_ordering(a: Number, b: Number) -> bool | None:
    """`a < b` or `a <= b`, where their bounds lie apart. With NaN, both are false."""
    if bounds(a)[0] > bounds(b)[1]:
        return False
    return True if bounds(a)[1] < bounds(b)[0] and max(largest(a), largest(b)) < math.inf else None


def _constants(x: Number) -> set[int]:
    return {abs(int(part)) for part in subexpressions(x) if not isinstance(part, Expr) and math.isfinite(part)}


def _changes(
    chosen: frozenset[Symbol], condition: Expr, start: Mapping[Symbol, float]
) -> Iterator[dict[Symbol, float]]:
    """Likely values, nearest first, with 0 last: an empty tensor is the likeliest to make an op fail."""
    free = sorted(chosen, key=order_of, reverse=True)
    marks = _constants(condition) | {value for value in start.values() if isinstance(value, int)}
    options: list[list[float]] = []
    for symbol in free:
        now = start[symbol]
        if symbol.kind is bool:
            options.append([not now])
            continue
        values = {mark + step for mark in marks | {1} for step in (-1, 0, 1)} | {now + s for s in range(-8, 9)}
        values |= {
            now * 2,
            now // 2,
            *(now + mark for mark in marks),
            *(mark * k for mark in marks for k in (2, 4, 32)),
        }
        allowed = [symbol.kind(value) for value in values if symbol.lower <= value <= symbol.upper and value != now]
        options.append(sorted(allowed, key=lambda value: (value == 0, abs(value - now))))
    for values_in_turn in itertools.zip_longest(*options):
        yield from ({symbol: value} for symbol, value in zip(free, values_in_turn) if value is not None)
    if len(free) > 1:
        for value in options[0]:
            if all(symbol.kind is int and symbol.lower <= value <= symbol.upper for symbol in free):
                yield dict.fromkeys(free, value)
    for combination in itertools.product(*(values[:12] for values in options)):
        yield dict(zip(free, combination))
