"""Running ONNX files on tensors. `Session` is the way in; `interface` says what a runtime has to offer."""

from exporter.runtime.interface import RunError
from exporter.runtime.session import RUNTIMES, Session, available_providers, check_providers

__all__ = ["RUNTIMES", "RunError", "Session", "available_providers", "check_providers"]
