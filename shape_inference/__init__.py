"""Sizes with bounds, tensor types, strides, and a shape rule per family of operators. Knows no ONNX."""

from shape_inference.expr import Expr, Number, Size, Symbol, Truth, bounds, evaluate, kind_of, symbols  # isort: skip
from shape_inference import algebra, rules
from shape_inference.facts import Facts
from shape_inference.registry import AtMost, shape_rule
from shape_inference.types import RankNeeded, Shape, TensorType, Unranked

__all__ = [
    "AtMost",
    "Expr",
    "Facts",
    "Number",
    "RankNeeded",
    "Shape",
    "Size",
    "Symbol",
    "TensorType",
    "Truth",
    "Unranked",
    "algebra",
    "bounds",
    "evaluate",
    "kind_of",
    "rules",
    "shape_rule",
    "symbols",
]
