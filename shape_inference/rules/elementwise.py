"""Ops whose result has the broadcast shape of their operands."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from shape_inference.algebra import broadcast, maximum
from shape_inference.registry import shape_rule
from shape_inference.types import Shape, TensorShape, Unranked


def broadcast_shapes(*shapes: Any) -> Any:
    if any(isinstance(shape, Unranked) for shape in shapes):
        return Unranked(functools.reduce(maximum, (s.rank if isinstance(s, Unranked) else len(s) for s in shapes)))
    if len(set(shapes) - {()}) <= 1:
        return tuple(max(shapes, key=len, default=()))
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(functools.reduce(broadcast, column) for column in columns)[::-1]


@shape_rule("<pointwise>")
def pointwise(*args: Any) -> Shape:
    """Also the rule of every op that PyTorch tags as pointwise."""
    return broadcast_shapes(*(arg for arg in args if isinstance(arg, TensorShape | Unranked)))


@shape_rule("_to_copy copy")
def same_shape(x: Shape) -> Shape:
    return x
