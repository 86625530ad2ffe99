"""What a source hands over: the models to export, and what goes with them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from exporter import targets
from exporter.errors import ParityError

DynamicAxes = dict[str, dict[int, str]]

BATCH = "batch_size"
SEQUENCE = "sequence_length"
IMAGE_AXES = {0: BATCH, 2: "height", 3: "width"}


class TaskMismatch(ParityError):
    """Files that match their models call by call do not do the task as PyTorch does."""

    def __init__(self, finding: str, remedy: str) -> None:
        super().__init__(f"{finding}. {remedy}")
        self.finding = finding


@dataclass(frozen=True)
class Request:
    """What a source is asked for."""

    name: str
    """The reference to the model, without its source's prefix."""
    task: str | None
    trust: bool
    """Whether code that comes with the model may run."""
    pretrained: bool
    """False if the caller brings the weights."""
    infer_inputs: bool
    """False if the caller brings the inputs, which are then those of a single component."""
    revision: str | None = None
    subfolder: str | None = None
    cache: bool = True
    """Whether a decoder is to take and return its state."""
    target: str = targets.DEFAULT


@dataclass(frozen=True)
class Component:
    """One ONNX file to be. All fields but the last three mean what they mean to `exporter.export`."""

    model: torch.nn.Module
    args: tuple[object, ...] = ()
    kwargs: Mapping[str, object] = field(default_factory=dict)
    input_names: list[str] | None = None
    output_names: list[str] | None = None
    dynamic_axes: DynamicAxes = field(default_factory=dict)
    examples: Sequence[tuple[object, ...] | Mapping[str, object]] = ()
    file_name: str = "model.onnx"
    is_extra: bool = False
    """Whether the other components do all that it does, so that only a folder gets it."""
    write_config: Callable[[Path], None] | None = None
    """Given the path of the file, writes beside it what its consumer needs to load it."""


@dataclass(frozen=True)
class Bundle:
    """Everything that one source puts into an output folder."""

    components: Sequence[Component]
    task: str | None = None
    # The library's own model inside the components, whose keys a checkpoint matches.
    model: torch.nn.Module | None = None
    # Writes config, tokenizer and processor files into the folder.
    save_side_files: Callable[[Path], None] | None = None
    # Given the written files by `file_name`, returns a line for the summary or raises TaskMismatch.
    verify: Callable[[Mapping[str, Path]], str] | None = None
    # The Hugging Face loaders look for external weights in `model.onnx_data`.
    external_data_suffix: str = ".data"
    # What the user should know of a model that did load.
    warning: str | None = None
    # Sentences for the summary, on what the files do not do.
    notes: Sequence[str] = ()
    # Whether to try again without a cache if these components cannot be exported.
    may_drop_cache: bool = False
