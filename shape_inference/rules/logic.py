"""Logic and selection that PyTorch does not tag as pointwise."""

from __future__ import annotations

from shape_inference.generic_rules import pointwise
from shape_inference.registry import shape_rule

shape_rule("__and__ __or__ __xor__ isfinite max.other min.other hardtanh")(pointwise)
shape_rule("masked_fill where.ScalarSelf where.ScalarOther where.Scalar")(pointwise)
