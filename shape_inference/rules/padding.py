"""Padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shape_inference.expr import Size
from shape_inference.registry import shape_rule
from shape_inference.types import Unranked


@shape_rule("pad constant_pad_nd")
def pad(x: Any, amounts: Sequence[Size]) -> Any:
    if isinstance(x, Unranked):
        return x
    sizes = list(x)
    for i, amount in enumerate(amounts):
        sizes[-1 - i // 2] += amount
    return tuple(sizes)
