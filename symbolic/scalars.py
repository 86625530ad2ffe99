"""Expressions as ONNX. Each becomes a vector of one element, so that shapes are made by Concat alone."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import torch

from shape_inference import Expr, Number, bounds
from symbolic.values import Value

if TYPE_CHECKING:
    from symbolic.builder import Builder

KIND_DTYPES = {int: torch.int64, float: torch.float64, bool: torch.bool}
_SAME_IN_ONNX = {
    "min": "Min",
    "max": "Max",
    "where": "Where",
    "truediv": "Div",
    "pow": "Pow",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "not": "Not",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "cos": "Cos",
    "tanh": "Tanh",
}
_BASES = {"log2": 2, "log10": 10}
_ROUNDINGS = {"floor": "Floor", "ceil": "Ceil", "round": "Round"}
_CHAINED = {"add": "Add", "mul": "Mul", "and": "And", "or": "Or"}


def compute(g: Builder, x: Expr) -> Value:
    args = x.args[1:] if x.op == "mul" and x.args[0] == 1 else x.args
    if x.op in ("floordiv", "mod") and x.kind is int:
        return _divide(g, x.op, *args)
    values = [g.vector(arg) for arg in args]
    if x.op in _SAME_IN_ONNX:
        return g.op(_SAME_IN_ONNX[x.op], *values)
    if x.op in _CHAINED:
        return functools.reduce(functools.partial(g.op, _CHAINED[x.op]), values)
    if x.op == "broadcast":
        return functools.reduce(lambda a, b: g.Where(g.Equal(a, 1), b, a), values)
    if x.op == "mod":
        rest = g.Mod(*values, fmod=1)
        return g.Where(g.Less(g.Mul(rest, values[1]), 0.0), g.Add(rest, values[1]), rest)
    if x.op in _BASES:
        return logarithm(g, values[0], _BASES[x.op])
    rounded = values[0] if x.op in ("float", "trunc") else g.op(_ROUNDINGS[x.op], values[0])
    return g.cast(rounded, KIND_DTYPES[x.kind])


def _divide(g: Builder, op: str, a: Number, b: Number) -> Value:
    dividend, divisor = g.vector(a), g.vector(b)
    if bounds(b)[0] <= 0 <= bounds(b)[1]:
        # Python has raised or taken another branch by then, but both sides of a `where` are computed.
        divisor = g.Max(divisor, 1) if bounds(b)[0] == 0 else g.Where(g.Equal(divisor, 0), 1, divisor)
    if op == "mod":
        return g.Mod(dividend, divisor)
    if bounds(a)[0] < 0 or bounds(b)[0] < 0:
        dividend = g.Sub(dividend, g.Mod(dividend, divisor))
    return g.Div(dividend, divisor)


def logarithm(g: Builder, x: Value, base: int) -> Value:
    """Exact at powers of the base, where a quotient of logarithms may fall just short."""
    near = g.Div(g.Log(x), math.log(base))
    whole = g.Round(near)
    return g.Where(g.Equal(g.Pow(g.const(base, torch.float64), whole), x), whole, near)
