"""Proves that an attention mask keeps just a band of diagonals, as a causal mask or a sliding window does."""

from __future__ import annotations

from typing import NamedTuple

import torch

from exporter.ir.graph import Arg, Value
from exporter.passes.matching import has_type_of, number
from exporter.passes.rewriter import Rewriter
from exporter.passes.scores import HIDING
from shape_inference import Expr, Size

_ROWS, _COLUMNS = -2, -1


class Limit(NamedTuple):
    """A mask keeps only the places where `column - row` is at most `diagonal`, or else at least that."""

    is_upper: bool
    diagonal: Size


def limits_of(r: Rewriter, mask: Arg) -> set[Limit] | None:
    """The limits within which a boolean or additive mask keeps everything, or None if it is no such mask."""
    if not isinstance(mask, Value):
        return None
    if mask.dtype == torch.bool:
        return _limits(r, mask)
    match r.producer(mask):
        case ("expand", source, *_):
            return limits_of(r, source)
        case ("where.self" | "where.ScalarOther" | "where.ScalarSelf" | "where", keep, zero, low):
            return _limits(r, keep) if number(zero) == 0 and (number(low) or 0) <= HIDING else None
        case ("masked_fill", source, rows, _) if _is_hidden_throughout(r, rows, source):
            return limits_of(r, source)  # a causal band, the only kind that callers accept, leaves no row empty
    return None


def _is_hidden_throughout(r: Rewriter, rows: Value, mask: Value) -> bool:
    match r.producer(rows):
        case ("all.dim", hidden, -1, True):
            return r.producer(hidden) == ("eq", mask, -torch.inf)
    return False


def _limits(r: Rewriter, keep: Arg) -> set[Limit] | None:
    if not isinstance(keep, Value) or keep.dtype != torch.bool:
        return None
    match r.producer(keep):
        case ("expand", source, *_):
            return _limits(r, source) if source.sizes[-2:] == keep.sizes[-2:] else None
        case ("__and__" | "bitwise_and" | "logical_and", a, b):
            first, second = _limits(r, a), _limits(r, b)
            return None if first is None or second is None else first | second
        case ("le" | "lt" as name, small, large) | ("ge" | "gt" as name, large, small):
            return _comparison(r, small, large, gap=int(name in ("lt", "gt")))
    return None


def _comparison(r: Rewriter, small: Arg, large: Arg, gap: int) -> set[Limit] | None:
    """The limit that `small + gap <= large` sets, if one counts rows and the other columns."""
    for is_upper, axes in ((True, (_COLUMNS, _ROWS)), (False, (_ROWS, _COLUMNS))):
        low, high = _first_count(r, small, axes[0]), _first_count(r, large, axes[1])
        if low is not None and high is not None:
            return {Limit(is_upper, high - low - gap if is_upper else low + gap - high)}
    return None


def _first_count(r: Rewriter, x: Arg, axis: int) -> Size | None:
    """The first element of a tensor that counts upwards along this axis and has no other."""
    if not isinstance(x, Value) or len(x.sizes) < -axis:
        return None
    return _first(r, x) if [size for size in x.sizes if size != 1] == [x.sizes[axis]] else None


def _first(r: Rewriter, x: Value) -> Size | None:
    if x.dtype != torch.int64:
        return None
    match r.producer(x):
        case ("arange.start_step", start, _, 1, *_):
            return start
        case ("reshape" | "unsqueeze", source, *_):
            return _first(r, source)
        case ("add" | "sub" as name, source, int() | Expr() as offset, 1) if has_type_of(source, x):
            first = _first(r, source)
            return None if first is None else first + offset if name == "add" else first - offset
    return None
