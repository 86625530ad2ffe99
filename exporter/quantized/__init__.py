"""Traces models that are already quantised into `quantize`, `dequantize` and float operators between those.

Importing it is enough. It imports neither `torch.ao` nor torchao, and knows their operators and tensors by name.
"""

from exporter.quantized import calls, dynamic, fake, static
from exporter.tracer.dispatch.substitutes import FINDERS

__all__ = ["dynamic", "fake", "static"]

TRACED_AS = "helper"

FINDERS.append(calls.find)
