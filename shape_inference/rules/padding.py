"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from shape_inference.expr import Size
from shape_inference.registry import InferredShape, shape_rule
from shape_inference.types import AnyShape, Unranked
from shape_inference.windows import padded


@shape_rule("pad constant_pad_nd")
def pad(x: AnyShape, amounts: Sequence[Size]) -> InferredShape:
    return x if isinstance(x, Unranked) else padded(x, amounts)
