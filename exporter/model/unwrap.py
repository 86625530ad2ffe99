"""Finding the module behind what the user passed, and holding it in eval mode."""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from exporter.errors import UnsupportedError, UsageError
from exporter.python.snapshot import Snapshot

_turns = threading.RLock()


def unwrap(model: Any) -> tuple[Callable[..., Any], nn.Module]:
    """What to call, without compilation or parallel wrappers, and the module that holds its weights."""
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise UnsupportedError(
            f"{type(model).__name__} is TorchScript, whose code cannot be followed. "
            "Export the Python module that it was scripted or traced from."
        )
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    if isinstance(model, nn.Module):
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise UsageError("The model has lazy layers without weights. Call the model once before the export.")
        compiled = dict(model.named_children()).get("_orig_mod")
        return (model, model) if compiled is None else unwrap(compiled)
    if type(model).__name__ == "ExportedProgram":
        module = model.module()
        for part in module.modules():  # its mode was fixed when it was made, and `eval` raises
            part.training = False
        return module, module
    if isinstance(model, type) or not callable(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else f"of type {type(model).__name__}"
        remedy = "Load the state dict into the model, and pass that." if isinstance(model, dict) else ""
        raise UsageError(f"The model must be a torch.nn.Module or a function, but it is {what}. {remedy}".strip())
    owner = getattr(model, "__self__", None)
    return model, owner if isinstance(owner, nn.Module) else modules_used_by(model)


def modules_used_by(function: Callable[..., Any]) -> nn.Module:
    """One module that holds those which the function closes over or names."""
    modules = Snapshot(function).modules()
    inner = {child for module in modules for child in module.children()}
    return nn.ModuleList(module for module in modules if module not in inner)


@contextlib.contextmanager
def evaluating(root: nn.Module) -> Iterator[None]:
    """Eval mode for a while. Threads take turns, as they may share modules."""
    with _turns, without_full_collections():
        flags = {module: module.training for module in root.modules()}
        tops = root.children() if isinstance(root, nn.ModuleList) else [root]
        training = [top for top in tops if any(module.training for module in top.modules())]
        try:
            for top in training:
                top.eval()
            yield
        finally:
            for top in training:
                top.train(flags[top])  # an override of `train` may do more than set flags
                for module in flags.keys() & set(top.modules()):
                    module.training = flags[module]


@contextlib.contextmanager
def without_full_collections() -> Iterator[None]:
    """With a model library imported, one pass of the garbage collector can take longer than a whole export."""
    thresholds = gc.get_threshold()
    try:
        gc.set_threshold(*thresholds[:2], 2**30)
        yield
    finally:
        gc.set_threshold(*thresholds)
