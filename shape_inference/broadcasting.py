"""The shape that several shapes broadcast to."""

from __future__ import annotations

import functools
import itertools
from typing import overload

from shape_inference.algebra import broadcast, maximum
from shape_inference.types import AnyShape, Shape, Unranked


@overload
def broadcast_shapes(*shapes: Shape) -> Shape: ...
@overload
def broadcast_shapes(*shapes: AnyShape) -> AnyShape: ...
def broadcast_shapes(*shapes: AnyShape) -> AnyShape:
    """The common shape, given that there is one."""
    ranked = [shape for shape in shapes if not isinstance(shape, Unranked)]
    if len(ranked) < len(shapes):
        return Unranked(functools.reduce(maximum, (s.rank if isinstance(s, Unranked) else len(s) for s in shapes)))
    distinct = set(ranked) - {()}
    if len(distinct) <= 1:
        return tuple(distinct.pop()) if distinct else ()
    columns = itertools.zip_longest(*(shape[::-1] for shape in ranked), fillvalue=1)
    return tuple(functools.reduce(broadcast, column) for column in columns)[::-1]
