"""What a runtime has to offer. A new one is a file that implements these two protocols, and a row in `RUNTIMES`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import torch

from exporter.errors import ExportError

Feed = torch.Tensor | Sequence[torch.Tensor]
"""A tensor, or the tensors of a sequence."""
Feeds = Mapping[str, Feed]


class RunError(ExportError):
    """A runtime could not load or run a model. `failed_check` says that the input broke a check in the file."""

    def __init__(self, message: str, *, failed_check: bool = False) -> None:
        super().__init__(message)
        self.failed_check = failed_check


class RunTimeout(RunError):
    """A run was given up because it took too long."""


class ValueInfo(NamedTuple):
    """An input or output as the file declares it. A dynamic axis is its name, or None if it has none."""

    name: str
    shape: Sequence[int | str | None]


class LoadedModel(Protocol):
    """A model in a runtime's memory. It is fed real, contiguous CPU tensors, and fails with `RunError`."""

    inputs: list[ValueInfo]
    outputs: list[ValueInfo]

    def run(self, feeds: Feeds) -> list[torch.Tensor]:
        """The outputs, on the CPU. A sequence counts as its tensors."""

    def stop(self) -> None:
        """Called from another thread: makes the runs that are in progress fail soon. Later runs are not affected."""

    def bind(self, feeds: Feeds) -> Callable[[], None]:
        """A run to be timed: its inputs are already on the device, and its outputs stay there."""


class Runtime(Protocol):
    """One library on one device. It need not be installed."""

    name: str
    """The library, as messages call it."""
    device: str
    """PyTorch's name for the device."""
    alias: str
    """The library's own name for this provider, which users may give too."""

    def why_unavailable(self) -> str | None:
        """What is missing on this machine and how to get it, or None if models can be loaded."""

    def load(self, model: Path | bytes, *, optimize: bool, brief: bool) -> LoadedModel:
        """Raises `UsageError` if the runtime is too old for the file, and `RunError` if the file is at fault."""
