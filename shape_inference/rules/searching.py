"""Searching sorted tensors."""

from __future__ import annotations

from shape_inference.registry import shape_rule
from shape_inference.types import Shape


@shape_rule("searchsorted.Tensor")
def searchsorted(table: Shape, keys: Shape) -> Shape:
    return keys
