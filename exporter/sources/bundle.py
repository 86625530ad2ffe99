"""What a source hands over: the models to export, and what goes with them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

DynamicAxes = dict[str, dict[int, str]]

BATCH = "batch_size"
SEQUENCE = "sequence_length"
IMAGE_AXES = {0: BATCH, 2: "height", 3: "width"}


@dataclass(frozen=True)
class Component:
    """One ONNX file to be. All fields but the last mean what they mean to `exporter.export`."""

    model: torch.nn.Module
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    input_names: list[str] | None = None
    output_names: list[str] | None = None
    dynamic_axes: DynamicAxes = field(default_factory=dict)
    examples: Sequence[tuple[Any, ...] | dict[str, Any]] = ()
    file_name: str = "model.onnx"


@dataclass(frozen=True)
class Bundle:
    """Everything that one source puts into an output folder."""

    components: Sequence[Component]
    task: str | None = None
    # The library's own model inside the components, whose keys a checkpoint matches.
    model: torch.nn.Module | None = None
    # Writes config, tokenizer and processor files into the folder.
    save_side_files: Callable[[Path], None] | None = None
    # Given the written files by `file_name`, returns a line for the summary or raises ParityError.
    verify: Callable[[Mapping[str, Path]], str] | None = None
    # The Hugging Face loaders look for external weights in `model.onnx_data`.
    external_data_suffix: str = ".data"
