"""Running ONNX files on tensors. `Session` is the way in; `interface` says what a runtime has to offer."""

from exporter.runtime.interface import RunError, RunTimeout
from exporter.runtime.session import RUNTIMES, Run, Session, available_providers, check_providers, is_available

__all__ = [
    "RUNTIMES",
    "Run",
    "RunError",
    "RunTimeout",
    "Session",
    "available_providers",
    "check_providers",
    "is_available",
]
