"""Loads a large checkpoint of 16-bit floats as a float32 model, without ever holding that in memory."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from safetensors import safe_open
from torch.nn.modules.module import register_module_parameter_registration_hook

from exporter.sources.huggingface.repository import Repository
from exporter.sources.huggingface.weights import load_pretrained
from exporter.sources.paging import widen_into_file

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_LARGE_MODEL = 10**8
_LARGE_PARAMETER = 2**16
"""Both in elements."""
_NARROW = {"BF16": torch.bfloat16, "F16": torch.float16}


def load_sparingly(
    model_class: type[PreTrainedModel], repository: Repository, **options: object
) -> tuple[PreTrainedModel, list[str]]:
    """Like `load_pretrained`. transformers gives a parameter the dtype that it has while it is still empty."""
    dtype = _narrow_dtype(repository)
    if dtype is None:
        return load_pretrained(model_class, repository, **options)

    def narrow(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter | None) -> None:
        if parameter is not None and parameter.is_meta and parameter.dtype == torch.float32 and _is_large(parameter):
            parameter.data = parameter.data.to(dtype)

    with register_module_parameter_registration_hook(narrow):
        model, missing = load_pretrained(model_class, repository, **options)
    widen_into_file([each for each in model.parameters() if each.dtype == dtype and _is_large(each)])
    return model, missing


def _is_large(parameter: torch.Tensor) -> bool:
    return parameter.dim() > 1 and parameter.numel() >= _LARGE_PARAMETER


def _narrow_dtype(repository: Repository) -> torch.dtype | None:
    """That of all its matrices, if the checkpoint is large. The config may say otherwise than the files."""
    if "transformers_weights" in repository.read_json("config.json"):  # it names another file
        return None
    kinds, count = set(), 0
    for path in repository.safetensors():
        with safe_open(path, "pt") as file:
            tensors = [file.get_slice(name) for name in file.keys()]  # noqa: SIM118
            matrices = [each for each in tensors if len(each.get_shape()) > 1 and not each.get_dtype().startswith("I")]
            kinds |= {each.get_dtype() for each in matrices}
            count += sum(math.prod(each.get_shape()) for each in matrices)
    return _NARROW.get(kinds.pop()) if len(kinds) == 1 and count >= _LARGE_MODEL else None
