"""Records what a model does as IR, by running it eagerly on tensors whose sizes are symbolic."""

from exporter.tracer.driver import Input, trace

__all__ = ["Input", "trace"]
