"""PEFT adapters, which are merged into the weights of their base model."""

from __future__ import annotations

import importlib.util
import warnings
from typing import TYPE_CHECKING

import torch

from exporter.errors import UnsupportedError, UsageError
from exporter.sources.huggingface.repository import ADAPTER_CONFIG, Repository

if TYPE_CHECKING:
    from transformers import PreTrainedModel

WITHOUT_ADAPTER = {"adapter_kwargs": {"subfolder": "no adapter"}}
"""Has `from_pretrained` look for none. It would report that one's missing weights in place of the base model's."""

_TASKS = {
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
    "FEATURE_EXTRACTION": "feature-extraction",
}


def require_peft(repository: Repository) -> None:
    if repository.has(ADAPTER_CONFIG) and not importlib.util.find_spec("peft"):
        raise UsageError(f"{repository.location} holds a PEFT adapter. To merge it, run `pip install peft`.")


def base_of(repository: Repository) -> Repository:
    """Where the model itself is: beside its adapter, if it has one, or where that says."""
    settings = repository.read_json(ADAPTER_CONFIG)
    if not settings or repository.has("config.json"):
        return repository
    if not (name := settings.get("base_model_name_or_path")):
        raise UsageError(f"{ADAPTER_CONFIG} in {repository.location} names no model. Set base_model_name_or_path.")
    return Repository.find(name, settings.get("revision"))


def task_of(repository: Repository) -> str | None:
    """The task, if the adapter brings a head for another than its base model's."""
    return _TASKS.get(repository.read_json(ADAPTER_CONFIG).get("task_type"))


def merged(model: PreTrainedModel, missing: list[str], repository: Repository) -> tuple[PreTrainedModel, list[str]]:
    """The model with the adapter in its weights, and those of the missing weights that the adapter lacks too."""
    import peft

    weights = model.state_dict()
    for key in missing:
        weights[key].fill_(torch.nan)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*(missing|unexpected) adapter keys")
        adapted = peft.PeftModel.from_pretrained(model, repository.location, revision=repository.revision)
    if adapted.active_peft_config.is_prompt_learning:
        raise UnsupportedError(
            f"The adapter in {repository.location} is a learnt prompt, which cannot be merged into weights. "
            "Load it with peft, and pass that model with an example to `exporter.export`."
        )
    model = adapted.merge_and_unload().eval()
    weights = model.state_dict()
    return model, [key for key in missing if weights[key].isnan().any()]
