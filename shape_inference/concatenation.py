"""Which operands of a concatenation count, and the sizes that they agree on."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference.expr import Size
from shape_inference.types import AnyShape, Unranked


def cat_operands(shapes: Sequence[AnyShape | None]) -> list[int]:
    """The positions of the operands that count: `cat` skips those of shape `(0,)`, whatever the others' rank."""
    ranked = [shape for shape in shapes if shape is not None and not isinstance(shape, Unranked)]
    vectors_are_empty = any(len(shape) > 1 for shape in ranked)
    skipped = [shape for shape in ranked if len(shape) == 1 and (vectors_are_empty or shape[0] == 0)]
    return [i for i, shape in enumerate(shapes) if shape not in skipped] or [0]


def agreed(sizes: Sequence[Size]) -> Size:
    """Of sizes that must be equal, the one that says most."""
    return min(sizes, key=lambda size: 0 if isinstance(size, int) else size.depth)
