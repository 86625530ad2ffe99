"""Comparisons, logic, bit operations, and choices between elements."""

from __future__ import annotations

import math

import torch

from shape_inference import kind_of
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.ops.arithmetic import known_number
from symbolic.registry import symbolic
from symbolic.values import Operand, Value


def promoted(g: Builder, a: Operand, b: Operand) -> tuple[Value, Value]:
    """Both operands in their common dtype, for ops whose result does not show it."""
    if isinstance(a, Value) and isinstance(b, Value) and a.dtype == b.dtype:
        return a, b

    def stand_in(x: Operand, other: Operand) -> torch.Tensor | float:
        if not isinstance(x, Value):
            return kind_of(x)(1)
        # A tensor with no axes yields to one with axes, but only if both hold the same kind of number.
        has_axes = isinstance(other, Value) and _same_kind(x.dtype, other.dtype) and x.rank > 0
        return torch.empty((0,) if has_axes else (), dtype=x.dtype)

    dtype = torch.result_type(stand_in(a, b), stand_in(b, a))
    return g.cast(a, dtype), g.cast(b, dtype)


def _same_kind(a: torch.dtype, b: torch.dtype) -> bool:
    return torch.can_cast(a, b) == torch.can_cast(b, a)


def _comparison(name: str, op: str) -> None:
    @symbolic(f"{name}.Tensor {name}.Scalar")
    def compare(g: Builder, a: Operand, b: Operand) -> Value:
        return g.op(op, *promoted(g, a, b))


for _row in {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}.items():
    _comparison(*_row)


@symbolic("ne.Tensor ne.Scalar")
def ne(g: Builder, a: Operand, b: Operand) -> Value:
    return g.Not(g.Equal(*promoted(g, a, b)))


def _connective(op: str) -> None:
    name = op.lower()

    @symbolic(f"logical_{name}")
    def logical(g: Builder, a: Operand, b: Operand) -> Value:
        return g.op(op, g.cast(a, torch.bool), g.cast(b, torch.bool))

    @symbolic(f"bitwise_{name} __{name}__.Tensor __{name}__.Scalar")
    def bitwise(g: Builder, a: Operand, b: Operand) -> Value:
        return g.op(op if g.dtype == torch.bool else f"Bitwise{op}", g.cast(a, g.dtype), g.cast(b, g.dtype))


for _op in ("And", "Or", "Xor"):
    _connective(_op)


@symbolic("logical_not")
def logical_not(g: Builder, x: Value) -> Value:
    return g.Not(g.cast(x, torch.bool))


@symbolic("bitwise_not")
def bitwise_not(g: Builder, x: Value) -> Value:
    return g.Not(x) if x.dtype == torch.bool else g.Sub(-1, x)


def _shift_operands(g: Builder, x: Operand, places: Operand) -> tuple[Value, Value]:
    """BitShift takes unsigned integers only. A negative count becomes a huge one, which PyTorch treats alike."""
    return g.cast(g.cast(x, g.dtype), torch.int64), g.cast(g.cast(g.cast(places, g.dtype), torch.int64), torch.uint64)


@symbolic("bitwise_left_shift __lshift__.Tensor __lshift__.Scalar")
def left_shift(g: Builder, x: Operand, places: Operand) -> Value:
    x, places = _shift_operands(g, x, places)
    factor = g.BitShift(g.cast(g.Less(places, 64), torch.uint64), g.Min(places, 63), direction="LEFT")
    return g.Mul(x, g.cast(factor, torch.int64))


@symbolic("bitwise_right_shift __rshift__.Tensor __rshift__.Scalar")
def right_shift(g: Builder, x: Operand, places: Operand) -> Value:
    x, places = _shift_operands(g, x, places)
    negative = g.Less(x, 0)

    def mirrored(y: Value) -> Value:
        return g.Where(negative, g.Sub(-1, y), y)

    shifted = g.BitShift(g.cast(mirrored(x), torch.uint64), g.Min(places, 63), direction="RIGHT")
    return mirrored(g.cast(shifted, torch.int64))


@symbolic("isnan.default")
def isnan(g: Builder, x: Value) -> Value:
    return g.IsNaN(x) if x.dtype.is_floating_point else g.Less(x, x)


@symbolic("isinf.default")
def isinf(g: Builder, x: Value) -> Value:
    return g.IsInf(x) if x.dtype.is_floating_point else g.Less(x, x)


@symbolic("isfinite.default")
def isfinite(g: Builder, x: Value) -> Value:
    return g.Less(g.Abs(x), math.inf) if x.dtype.is_floating_point else g.Equal(x, x)


@symbolic("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(g: Builder, condition: Value, a: Operand, b: Operand) -> Value:
    return g.Where(g.cast(condition, torch.bool), g.cast(a, g.dtype), g.cast(b, g.dtype))


@symbolic("masked_fill")
def masked_fill(g: Builder, x: Value, mask: Value, value: Operand) -> Value:
    return where(g, mask, value, x)


@replaceable
def extreme_of_two(g: Builder, largest: bool, a: Value, b: Value) -> Value:
    """The larger or the smaller of each pair of elements."""
    return g.Max(a, b) if largest else g.Min(a, b)


@symbolic("maximum max.other")
def maximum(g: Builder, a: Operand, b: Operand) -> Value:
    return extreme_of_two(g, True, g.cast(a, g.dtype), g.cast(b, g.dtype))


@symbolic("minimum min.other")
def minimum(g: Builder, a: Operand, b: Operand) -> Value:
    return extreme_of_two(g, False, g.cast(a, g.dtype), g.cast(b, g.dtype))


@symbolic("clamp clamp_min hardtanh")
def clamp(g: Builder, x: Value, low: Operand | None, high: Operand | None = None) -> Value:
    x = g.cast(x, g.dtype)
    least, most = (None if limit is None else known_number(limit) for limit in (low, high))
    # Clip ignores a limit of NaN, turns infinity finite if a limit is absent, and fails to load after some Relus.
    if least is not None and most is not None and least <= most and x.dtype in (torch.float32, torch.float16):
        return g.Clip(x, least, most)
    x = x if low is None else maximum(g, x, _limit(low, x.dtype, "min"))
    return x if high is None else minimum(g, x, _limit(high, x.dtype, "max"))


def _limit(limit: Operand, dtype: torch.dtype, side: str) -> Operand:
    """A limit that a small integer cannot hold wraps around in some releases of PyTorch and saturates in others."""
    if not isinstance(limit, int) or dtype.is_floating_point or dtype == torch.bool:
        return limit
    furthest = torch.tensor(getattr(torch.iinfo(dtype), side), dtype=dtype)
    return int(furthest.clamp_min(limit) if side == "min" else furthest.clamp_max(limit))


@symbolic("clamp_max")
def clamp_max(g: Builder, x: Value, high: Operand) -> Value:
    return clamp(g, x, None, high)
