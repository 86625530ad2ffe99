"""Whole models in a file: a pickled module, TorchScript or a `.pt2`. Loading each can run any code."""

from __future__ import annotations

import logging
from pathlib import Path

import torch

from exporter.errors import UsageError
from exporter.sources.bundle import Bundle, Component, Request
from exporter.sources.checkpoints import read_checkpoint
from exporter.sources.code import search_first
from exporter.torchscript import files as script_files

_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".bin", ".pkl", ".safetensors", ".jit", ".ts", ".torchscript")


def is_saved_model(reference: str) -> bool:
    return Path(reference).suffix.lower() in _SUFFIXES


def load_saved(request: Request) -> Bundle:
    model = load_saved_model(Path(request.name).expanduser(), trust=request.trust).eval()
    return Bundle([Component(model)], model=model)


def load_saved_model(path: Path, *, trust: bool) -> torch.nn.Module:
    if trust:
        search_first(Path.cwd(), path.resolve().parent)
    if path.suffix.lower() == ".pt2":
        return _load_exported_program(path, trust)
    if script_files.is_script_file(path):
        return script_files.load(path, trust=trust)
    saved = read_checkpoint(path, trust=trust)
    model = saved.get("model") if isinstance(saved, dict) else saved
    if not isinstance(model, torch.nn.Module):
        raise UsageError(f"{path} holds weights but no model; name the model's code too: file.py:name --weights {path}")
    return model


def _load_exported_program(path: Path, trust: bool) -> torch.nn.Module:
    with path.open("rb") as file:
        if not trust:
            raise UsageError(f"Loading {path} can run any code; pass --trust if you trust the file")
        logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs a traceback before it raises
        try:
            model = torch.export.load(file).module()
        except Exception as error:
            raise UsageError(f"{path} is truncated or was not saved by torch.export.save of this torch") from error
    # The mode was fixed when the program was saved; these two only raise.
    del model.train, model.eval
    return model
