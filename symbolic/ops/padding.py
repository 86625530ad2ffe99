"""Padding in every mode."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference import Number, Size, algebra
from shape_inference.windows import padded
from symbolic.builder import Builder
from symbolic.ops.movement import slice_
from symbolic.registry import symbolic
from symbolic.values import Value

_MODES = {"constant": None, "reflect": "reflect", "replicate": "edge"}


@symbolic("pad")
def pad(g: Builder, x: Value, amounts: Sequence[Size], mode: str = "constant", value: Number | None = None) -> Value:
    """`amounts` holds a pair for each axis, from the last one on. A negative amount crops."""
    shape = None if x.shape is None else padded(x.shape, amounts)
    pairs = {-1 - i: pair for i, pair in enumerate(zip(amounts[::2], amounts[1::2])) if pair != (0, 0)}
    if mode == "circular":
        for axis, (before, after) in pairs.items():
            x = _wrapped(g, _cropped(g, x, axis, before, after), axis, *_growth(before, after))
        return x.shaped(shape)
    growth = {axis: _growth(*pair) for axis, pair in pairs.items()}
    if any(pair != (0, 0) for pair in growth.values()):
        x = _grown(g, x, growth, mode, value)
    for axis, pair in pairs.items():
        x = _cropped(g, x, axis, *pair)
    return x.shaped(shape)


@symbolic("constant_pad_nd")
def constant_pad(g: Builder, x: Value, amounts: Sequence[Size], value: Number) -> Value:
    return pad(g, x, amounts, value=value)


def _growth(before: Size, after: Size) -> tuple[Size, Size]:
    return algebra.maximum(before, 0), algebra.maximum(after, 0)


def _grown(g: Builder, x: Value, growth: dict[int, tuple[Size, Size]], mode: str, value: Number | None) -> Value:
    named = x.shape is None and g.opset >= 18
    axes = list(growth if named else range(-x.rank, 0))
    pads = [growth.get(axis, (0, 0))[side] for side in (0, 1) for axis in axes]
    return g.Pad(x, pads, None if value in (None, 0) else value, axes if named else None, mode=_MODES[mode])


def _cropped(g: Builder, x: Value, axis: int, before: Size, after: Size) -> Value:
    end = None if algebra.least(after) >= 0 else g.size(x, axis) + algebra.minimum(after, 0)
    return slice_(g, x, axis, algebra.maximum(-before, 0), end, 1)


def _wrapped(g: Builder, x: Value, axis: int, before: Size, after: Size) -> Value:
    head = [] if before == 0 else [slice_(g, x, axis, g.size(x, axis) - before, None, 1)]
    tail = [] if after == 0 else [slice_(g, x, axis, 0, after, 1)]
    return g.Concat(*head, x, *tail, axis=axis)
