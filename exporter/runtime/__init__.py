"""ONNX Runtime, on the CPU or on CUDA, taking and returning tensors."""

from exporter.runtime.session import RunError, Session, available_providers, check_providers

__all__ = ["RunError", "Session", "available_providers", "check_providers"]
