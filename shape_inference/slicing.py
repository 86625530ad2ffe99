"""The bounds of slices and the lengths of ranges."""

from __future__ import annotations

from shape_inference.algebra import lt, maximum, minimum, rounded, sub, truediv, where
from shape_inference.expr import Number, Size, bounds

END = 2**62
"""Slice bounds from here on stand for "to the end"."""


def slice_bounds(size: Size, start: Size | None, end: Size | None) -> tuple[Size, Size]:
    """Python's slice bounds as positions within the axis, for a positive step."""

    def position(index: Size) -> Size:
        if bounds(index)[0] >= END:
            return size
        return where(lt(index, 0), maximum(index + size, 0), minimum(index, size))

    return 0 if start is None else position(start), size if end is None else position(end)


def range_length(start: Number, end: Number, step: Number) -> Size:
    return maximum(rounded("ceil", truediv(sub(end, start), step)), 0)
