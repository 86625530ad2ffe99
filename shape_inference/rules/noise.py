"""Random tensors."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference.expr import Size
from shape_inference.generic_rules import same_shape
from shape_inference.registry import shape_rule
from shape_inference.types import Shape

shape_rule("rand_like randn_like")(same_shape)


@shape_rule("rand randn")
def of_size(sizes: Sequence[Size]) -> Shape:
    return tuple(sizes)
