"""Records what a model does as IR, by running it eagerly on tensors whose sizes are symbolic."""

from exporter.tracer import indexing
from exporter.tracer.tracing import Input, trace

__all__ = ["Input", "indexing", "trace"]
