"""The consumers that a file can be written for. Each is a `Target`, in a file of its own under `definitions/`."""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING

from exporter.errors import UsageError, suggest
from exporter.targets import definitions

if TYPE_CHECKING:  # the command line lists the names without importing torch
    from exporter.targets.target import Target

DEFAULT = "portable"


def names() -> list[str]:
    return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(definitions.__path__))


def find(name: str) -> Target:
    if name not in (known := names()):
        raise UsageError(f"There is no target {name!r}. {suggest(name, known)}")
    return importlib.import_module(f"{definitions.__name__}.{name.replace('-', '_')}").TARGET
