"""The ONNX builder, the registry, and the export of each PyTorch operator. Knows no tracer."""

from symbolic import decompositions, ops
from symbolic.builder import Builder
from symbolic.dialect import Dialect
from symbolic.registry import decomposition, symbolic
from symbolic.values import ONNX_TYPES, TORCH_TYPES, Operand, Unsupported, Value

__all__ = [
    "ONNX_TYPES",
    "TORCH_TYPES",
    "Builder",
    "Dialect",
    "Operand",
    "Unsupported",
    "Value",
    "decomposition",
    "decompositions",
    "ops",
    "symbolic",
]
