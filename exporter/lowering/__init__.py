"""From the IR to ONNX."""

from exporter.lowering.exposure import holds_non_finite
from exporter.lowering.model import Lowered, lower, lower_node
from exporter.lowering.translate import needs_rank

__all__ = ["Lowered", "holds_non_finite", "lower", "lower_node", "needs_rank"]
