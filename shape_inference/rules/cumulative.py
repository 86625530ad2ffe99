"""Ops that run along an axis."""

from __future__ import annotations

from shape_inference.generic_rules import same_shape, same_shape_twice
from shape_inference.registry import shape_rule

shape_rule("cumsum cumprod logcumsumexp _logcumsumexp")(same_shape)
shape_rule("cummax cummin")(same_shape_twice)
