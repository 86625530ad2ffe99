"""Whether the files take all that the model is for."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from exporter.errors import UnsupportedError
from exporter.sources.bundle import Component
from exporter.sources.huggingface.examples import parameters_of
from exporter.sources.libraries import PASS_INPUTS

_KINDS = {
    "images": ("pixel_values", "flattened_patches", "image_patches"),
    "audio": ("input_features", "input_values"),
    "a prompt of points or boxes": ("input_points", "input_boxes"),
}
"""How the names of the parameters end that take each kind of input."""
_SIDE_INPUTS = {"pixel_values_videos": "video", "input_masks": "a mask as the prompt"}


def require_all_kinds(model: torch.nn.Module, components: Sequence[Component]) -> None:
    taken = [name for component in components for name in component.kwargs]
    for kind, endings in _KINDS.items():
        wanted = [name for name in parameters_of(model) if name.endswith(endings) and not name.startswith("decoder_")]
        if wanted and not any(name.endswith(endings) for name in taken):
            raise UnsupportedError(
                f"{type(model).__name__} takes {kind} ({wanted[0]}), but no file would. {PASS_INPUTS}"
            )


def side_inputs_left_out(model: torch.nn.Module, components: Sequence[Component]) -> list[str]:
    """Notes on the inputs that the model does its task without."""
    unused = set(parameters_of(model)).difference(*(component.kwargs for component in components))
    return [f"No file takes {what} ({name})." for name, what in _SIDE_INPUTS.items() if name in unused]
