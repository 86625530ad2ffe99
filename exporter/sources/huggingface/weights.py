"""The libraries fill weights that a checkpoint lacks with random ones, and only warn. We never export those."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch

from exporter.errors import UsageError
from exporter.sources.huggingface.repository import Repository

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_LISTED_KEYS = 12


def load_pretrained(
    model_class: type[PreTrainedModel], repository: Repository, **options: object
) -> tuple[PreTrainedModel, list[str]]:
    """The model, and the keys of the weights that its files lack."""
    model, report = model_class.from_pretrained(
        repository.location, revision=repository.revision, output_loading_info=True, **options
    )
    weights: dict[str, torch.Tensor] = model.state_dict()
    return model, sorted(key for key in report["missing_keys"] if weights[key].is_floating_point())


def without_pooler(keys: Iterable[str]) -> list[str]:
    """Encoders have an optional pooler on the side, which most checkpoints leave out."""
    return [key for key in keys if not key.startswith("pooler.")]


def refuse_missing(name: str, model: torch.nn.Module, keys: list[str], remedy: str = "Save the model again.") -> None:
    if keys:
        more = f" and {len(keys) - _LISTED_KEYS} more" if len(keys) > _LISTED_KEYS else ""
        raise UsageError(
            f"{name} has no weights for these parts of {type(model).__name__}, which would be exported at random: "
            f"{', '.join(keys[:_LISTED_KEYS])}{more}. {remedy}"
        )
