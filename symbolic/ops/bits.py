"""`x.view(dtype)`. ONNX cannot reinterpret memory, so the bits are computed, and held in int64."""

from __future__ import annotations

import functools
import math

import torch

from symbolic.builder import INT64_MAX, Builder
from symbolic.registry import symbolic
from symbolic.values import Unsupported, Value


class _Format:
    """The fields of an IEEE 754 float: a sign, a biased exponent and a fraction."""

    def __init__(self, dtype: torch.dtype) -> None:
        if dtype.itemsize < 2:
            raise Unsupported(f"the bits of {dtype} cannot be reinterpreted")
        info = torch.finfo(dtype)
        self.sign = -(2 ** (info.bits - 1))
        self.one = round(1 / info.eps)
        """The implicit leading bit, just above the fraction."""
        self.lowest = round(math.log2(info.tiny))
        self.highest = 1 - self.lowest
        self.infinity = -self.sign - self.one


def _power_of_two(g: Builder, exponent: Value) -> Value:
    return g.Pow(g.const(2, torch.float64), g.cast(exponent, torch.float64))


def _encoded(g: Builder, x: Value) -> Value:
    form, x = _Format(x.dtype), g.cast(x, torch.float64)
    size = g.Abs(x)
    nearest = g.Clip(g.Round(g.Div(g.Log(size), math.log(2))), form.lowest + 1, form.highest)
    exponent = g.Sub(nearest, g.cast(g.Less(size, _power_of_two(g, nearest)), torch.float64))
    digits = g.cast(g.Mul(g.Div(size, _power_of_two(g, exponent)), form.one), torch.int64)
    bits = g.Add(g.Mul(g.cast(g.Sub(exponent, form.lowest), torch.int64), form.one), digits)
    bits = g.Where(g.IsNaN(x), form.infinity + form.one // 2, g.Where(g.IsInf(x), form.infinity, bits))
    return g.Where(g.Less(g.Add(x, g.Reciprocal(x)), 0), g.Add(bits, form.sign), bits)


def _decoded(g: Builder, bits: Value, dtype: torch.dtype) -> Value:
    form = _Format(dtype)
    bits = g.cast(g.cast(bits, {2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]), torch.int64)
    is_negative = g.Less(bits, 0)
    bits = g.Where(is_negative, g.Sub(bits, form.sign), bits)
    steps = g.Max(g.Sub(g.Div(bits, form.one), 1), 0)
    digits = g.cast(g.Sub(bits, g.Mul(steps, form.one)), torch.float64)
    size = g.Mul(g.Div(digits, form.one), _power_of_two(g, g.Add(steps, form.lowest)))
    size = g.Where(g.Greater(bits, form.infinity), math.nan, g.Where(g.Equal(bits, form.infinity), math.inf, size))
    return g.Mul(size, g.Where(is_negative, g.const(-1, torch.float64), 1))


def _split(g: Builder, bits: Value, width: int, count: int) -> Value:
    """Each element as `count` of this width, the lowest first. The cast that follows drops their upper bits."""
    wholes, places = g.Unsqueeze(bits, [-1]), [2 ** (width * i) for i in range(count)]
    parts = g.Div(g.Sub(wholes, g.Mod(wholes, places)), places)
    return g.reshape(parts, g.Concat(g.shape(bits, 0, -1), g.vector(g.size(bits, -1) * count), axis=0))


def _joined(g: Builder, bits: Value, width: int, count: int) -> Value:
    digits = g.Mod(bits, 2**width)
    terms = (g.Mul(g.Slice(digits, [i], [INT64_MAX], [-1], [count]), 2 ** (width * i)) for i in range(count))
    return functools.reduce(g.Add, terms)


@symbolic("view.dtype")
def reinterpret(g: Builder, x: Value, dtype: torch.dtype) -> Value:
    own, wanted = x.dtype.itemsize, dtype.itemsize
    if x.dtype == dtype or (own == wanted and not x.dtype.is_floating_point and not dtype.is_floating_point):
        return x
    if x.dtype.is_floating_point:
        g.notes.append("view(dtype) gives every NaN the same bits: ONNX cannot read a NaN's sign or payload.")
    bits = _encoded(g, x) if x.dtype.is_floating_point else g.cast(x, torch.int64)
    if own > wanted:
        bits = _split(g, bits, 8 * wanted, own // wanted)
    elif own < wanted:
        bits = _joined(g, bits, 8 * own, wanted // own)
    if dtype == torch.bool:
        return g.cast(bits, torch.uint8)
    return _decoded(g, bits, dtype) if dtype.is_floating_point else bits
