"""Where models and their example inputs come from. All knowledge of model libraries is kept here."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from exporter.errors import UsageError
from exporter.sources.bundle import Bundle, Component

if TYPE_CHECKING:
    import torch

__all__ = ["Bundle", "Component", "infer_example", "is_library_source", "load_library_source"]

_PREFIXES = ("hf:", "timm:", "torchvision:")


def is_library_source(source: str) -> bool:
    return source.startswith(_PREFIXES) or Path(source).expanduser().is_dir()


def load_library_source(
    source: str, *, task: str | None = None, trust: bool = False, pretrained: bool = True, infer_inputs: bool = True
) -> Bundle:
    """Load `hf:REPO`, `timm:NAME`, `torchvision:NAME` or a model folder.

    `pretrained=False` says that the caller brings the weights, and `infer_inputs=False` that it brings the inputs
    of a single component.
    """
    from exporter.sources import vision
    from exporter.sources.huggingface import Request, load_repository

    library, name = source.split(":", 1) if source.startswith(_PREFIXES) else ("hf", source)
    if not name:
        raise UsageError(f"'{source}' names no model. Write for example hf:google-t5/t5-small or timm:resnet18.")
    if library == "hf":
        return load_repository(Request(name, task, trust, pretrained, infer_inputs))
    if task:
        raise UsageError(f"--task chooses the head of a transformers model; {library} models have only one.")
    load = vision.load_timm if library == "timm" else vision.load_torchvision
    return load(name, pretrained=pretrained, infer_inputs=infer_inputs)


def infer_example(model: torch.nn.Module) -> Component:
    """Work out example inputs and dynamic axes from the model alone, or say what to pass."""
    from exporter.sources.inference import infer_component

    return infer_component(model)
