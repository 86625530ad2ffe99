"""Finding the function to call and the module behind what the user passed."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from exporter import torchscript
from exporter.errors import UsageError
from exporter.python.snapshot import Snapshot
from shape_inference import torch_private

Function = Callable[..., object]
Model = Function | torch.export.ExportedProgram


def unwrap(model: object) -> tuple[Function, nn.Module]:
    """What to call, without compilation or parallel wrappers, and the module that holds its weights."""
    if isinstance(model, torch.ScriptMethod):
        return unwrap(torchscript.with_owner(model))
    if isinstance(model, torch.jit.ScriptModule):
        torchscript.require_forward(model)
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    if isinstance(model, nn.Module):
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise UsageError("The model has lazy layers without weights. Call the model once before the export.")
        original = torch_private.before_compile(model)
        return (model, model) if original is None else unwrap(original)
    if isinstance(model, torch.export.ExportedProgram):
        module = model.module()
        for part in module.modules():  # its mode was fixed when it was made, and `eval` raises
            part.training = False
        return module, module
    if isinstance(model, type) or not callable(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else f"of type {type(model).__name__}"
        remedy = "Load the state dict into the model, and pass that." if isinstance(model, dict) else ""
        raise UsageError(f"The model must be a torch.nn.Module or a function, but it is {what}. {remedy}".strip())
    owner = getattr(model, "__self__", None)
    return model, owner if isinstance(owner, nn.Module) else UsedModules(model)


class UsedModules(nn.ModuleList):
    """Holds the modules that a function closes over or names. Each keeps a mode of its own."""

    def __init__(self, function: Function) -> None:
        modules = Snapshot(function).follow_all().modules()
        inner = {child for module in modules for child in module.children()}
        super().__init__(module for module in modules if module not in inner)
        self.training = False
