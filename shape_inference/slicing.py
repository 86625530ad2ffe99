"""The bounds of slices and the lengths of ranges."""

from __future__ import annotations

import functools
from typing import cast

import torch

from shape_inference.algebra import ceildiv, lt, maximum, minimum, rounded, sub, to_int, truediv, where
from shape_inference.expr import Number, Size, bounds, kind_of

END = 2**62
"""Slice bounds from here on stand for "to the end"."""


def slice_bounds(size: Size, start: Size | None, end: Size | None) -> tuple[Size, Size]:
    """Python's slice bounds as positions within the axis, for a positive step."""

    def position(index: Size) -> Size:
        if bounds(index)[0] >= END:
            return size
        return where(lt(index, 0), maximum(index + size, 0), minimum(index, size))

    return 0 if start is None else position(start), size if end is None else position(end)


@functools.cache
def _truncates_bounds() -> bool:
    return len(torch.arange(0, 2.5, dtype=torch.int64)) == 2


def arange_bounds(start: Number, end: Number, step: Number, dtype: torch.dtype | None) -> tuple[Number, Number, Number]:
    """The bounds by which `torch.arange` counts. For an int64 result, older PyTorch truncates them first."""
    if dtype == torch.int64 and _truncates_bounds():
        return to_int(start), to_int(end), to_int(step)
    return start, end, step


def range_length(start: Number, end: Number, step: Number) -> Size:
    if type(step) is int and step > 0 and kind_of(start) is int and kind_of(end) is int:
        return maximum(ceildiv(cast(Size, sub(end, start)), step), 0)
    return maximum(rounded("ceil", truediv(sub(end, start), step)), 0)
