"""The kinds of place that a model can come from. A new kind is a module and a row of `SOURCES`."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass

import torch

from exporter import targets
from exporter.errors import UsageError
from exporter.sources import code, huggingface, inference, saved, vision
from exporter.sources.bundle import Bundle, Component, Request
from exporter.sources.libraries import guessing_inputs


@dataclass(frozen=True)
class Source:
    """One kind of place, and how to get a model from it."""

    load: Callable[[Request], Bundle]
    prefix: str = ""
    """Names this source outright, as in `timm:resnet18`."""
    accepts: Callable[[str], bool] | None = None
    """Whether a reference without a prefix is for this source."""
    has_tasks: bool = False
    infer_example: Callable[[torch.nn.Module, str], Component | None] | None = None
    """For a model library: example inputs for a model in memory and a target, or None if it is not the library's."""

    @property
    def is_library(self) -> bool:
        """Libraries load their models together with example inputs."""
        return self.infer_example is not None


def _is_folder(reference: str) -> bool:
    return os.path.isdir(os.path.expanduser(reference))


_CODE = Source(code.load_code)
SOURCES = (
    Source(huggingface.load_repository, "hf:", _is_folder, has_tasks=True, infer_example=huggingface.infer_example),
    Source(vision.load_timm, "timm:", infer_example=vision.infer_timm_example),
    Source(vision.load_torchvision, "torchvision:", infer_example=vision.infer_torchvision_example),
    Source(saved.load_saved, accepts=saved.is_saved_model),
    _CODE,
)


def find_source(reference: str) -> Source:
    """The source with this prefix, or else the first that accepts it. Anything else is taken for Python code."""
    named = [source for source in SOURCES if source.prefix and reference.startswith(source.prefix)]
    matching = named or [source for source in SOURCES if source.accepts and source.accepts(reference)]
    return matching[0] if matching else _CODE


def load_source(
    reference: str,
    *,
    task: str | None = None,
    trust: bool = False,
    pretrained: bool = True,
    infer_inputs: bool = True,
    revision: str | None = None,
    subfolder: str | None = None,
    cache: bool = True,
    target: str = targets.DEFAULT,
) -> Bundle:
    """Loads what the command line calls MODEL. The options are those of `Request`."""
    source = find_source(reference)
    if source.prefix and reference == source.prefix:
        raise UsageError(f"'{reference}' names no model. Write for example hf:google-t5/t5-small or timm:resnet18.")
    if task and not source.has_tasks:
        raise UsageError(f"--task chooses the head of a transformers model; {reference} has only one.")
    if (revision or subfolder) and source.load is not huggingface.load_repository:
        raise UsageError(f"--revision and --subfolder choose within a Hugging Face repository; {reference} is none.")
    name = reference.removeprefix(source.prefix)
    return source.load(Request(name, task, trust, pretrained, infer_inputs, revision, subfolder, cache, target))


def infer_example(model: torch.nn.Module, target: str = targets.DEFAULT) -> Component:
    """Works out example inputs and dynamic axes from the model alone, or says what to pass."""
    libraries = [source.infer_example for source in SOURCES if source.infer_example]
    with guessing_inputs(model), torch.no_grad():
        if component := inference.from_declared_example(model):
            return component
        for infer in libraries:
            if component := infer(model, target):
                return component
        return inference.from_first_layer(model)
