"""Arithmetic that PyTorch does not tag as pointwise."""

from __future__ import annotations

from shape_inference.generic_rules import pointwise
from shape_inference.registry import shape_rule

shape_rule("rsub floor_divide square")(pointwise)
