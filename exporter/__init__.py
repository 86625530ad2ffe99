"""Export unmodified PyTorch models to ONNX, checked against PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from exporter.errors import ExportError, ExportWarning, ParityError, UnsupportedError, UsageError

if TYPE_CHECKING:
    from exporter import testing
    from exporter.api import export
    from exporter.axes import ANY_RANK
    from exporter.checking import check
    from exporter.custom import decomposition, shape_rule, symbolic_function
    from exporter.parity import ParityReport
    from exporter.program import Program

__all__ = [
    "ANY_RANK",
    "ExportError",
    "ExportWarning",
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
    "ANY_RANK": "exporter.axes",
    "ParityReport": "exporter.parity",
    "Program": "exporter.program",
    "check": "exporter.checking",
    "decomposition": "exporter.custom",
    "export": "exporter.api",
    "shape_rule": "exporter.custom",
    "symbolic_function": "exporter.custom",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("exporter.testing")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'exporter' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
