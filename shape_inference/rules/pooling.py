"""Pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from shape_inference.expr import Size
from shape_inference.registry import shape_rule
from shape_inference.types import Shape
from shape_inference.windows import PerAxis, per_axis, slid, windows


def _max_pool(count: int, results: int, x: Shape, *window: Any) -> list[Shape]:
    return [slid(x, windows(count, *window))] * results


def _average_pool(
    count: int, x: Shape, kernel: PerAxis, stride: PerAxis, padding: PerAxis, ceil: bool, *_: object
) -> Shape:
    return slid(x, windows(count, kernel, stride, padding, 1, ceil))


def _adaptive_pool(count: int, results: int, x: Shape, sizes: Sequence[Size]) -> list[Shape]:
    return [(*x[:-count], *per_axis(sizes, count))] * results


for _n in (1, 2, 3):
    shape_rule(f"max_pool{_n}d")(functools.partial(_max_pool, _n, 1))
    shape_rule(f"max_pool{_n}d_with_indices")(functools.partial(_max_pool, _n, 2))
    shape_rule(f"avg_pool{_n}d")(functools.partial(_average_pool, _n))
    shape_rule(f"adaptive_avg_pool{_n}d _adaptive_avg_pool{_n}d")(functools.partial(_adaptive_pool, _n, 1))
    shape_rule(f"adaptive_max_pool{_n}d")(functools.partial(_adaptive_pool, _n, 2))
