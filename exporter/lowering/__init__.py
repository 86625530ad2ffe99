"""From the IR to ONNX."""

from exporter.lowering.model import Lowered, lower, lower_node

__all__ = ["Lowered", "lower", "lower_node"]
