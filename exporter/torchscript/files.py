"""Files that `torch.jit.save` wrote."""

from __future__ import annotations

import contextlib
import importlib
import warnings
import zipfile
from pathlib import Path

import torch

from exporter.errors import UsageError


def is_script_file(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())
    return False


def load(path: Path, *, trust: bool) -> torch.nn.Module:
    if not trust:
        raise UsageError(f"{path} is TorchScript, and loading that runs its code; pass --trust if you trust the file")
    if not hasattr(torch.jit, "load"):
        raise UsageError(f"{path} is TorchScript, which torch {torch.__version__} cannot load; use an earlier torch")
    try:
        if _calls_torchvision(path):
            importlib.import_module("torchvision")  # it registers its operators
        with warnings.catch_warnings(action="ignore"):
            return torch.jit.load(path, map_location="cpu")
    except Exception as error:  # a damaged archive can raise anything
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"The TorchScript in {path} cannot be loaded: {reason}\nIf it needs a library's operators, write a "
            "function that imports the library and returns torch.jit.load(...), and name that as file.py:function"
        ) from error


def _calls_torchvision(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(b"ops.torchvision." in archive.read(name) for name in archive.namelist() if name.endswith(".py"))
