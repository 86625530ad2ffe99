"""Export unmodified PyTorch models to ONNX, checked against PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from exporter.errors import ExportError, ExportWarning, InternalError, ParityError, UnsupportedError, UsageError

if TYPE_CHECKING:
    from exporter import testing
    from exporter.api.check import check
    from exporter.api.custom_ops import decomposition, shape_rule, symbolic_function
    from exporter.api.export import export
    from exporter.api.program import Program
    from exporter.model.dynamic_axes import ANY_RANK
    from exporter.parity import ParityReport

__all__ = [
    "ANY_RANK",
    "ExportError",
    "ExportWarning",
    "InternalError",
    "ParityError",
    "ParityReport",
    "Program",
    "UnsupportedError",
    "UsageError",
    "check",
    "decomposition",
    "export",
    "shape_rule",
    "symbolic_function",
    "testing",
]

# Loaded on first use, so that the command line can answer `--help` without importing torch.
_HOMES = {
    "ANY_RANK": "exporter.model.dynamic_axes",
    "ParityReport": "exporter.parity",
    "Program": "exporter.api.program",
    "check": "exporter.api.check",
    "decomposition": "exporter.api.custom_ops",
    "export": "exporter.api.export",
    "shape_rule": "exporter.api.custom_ops",
    "symbolic_function": "exporter.api.custom_ops",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("exporter.testing")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'exporter' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
