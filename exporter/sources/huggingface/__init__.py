"""Repositories on the Hugging Face Hub, and local folders laid out like them."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial

import torch

from exporter.errors import UsageError
from exporter.sources import vision
from exporter.sources.bundle import Bundle, Component, Request
from exporter.sources.huggingface import adapters, diffusion, sentences
from exporter.sources.huggingface.repository import ADAPTER_CONFIG, Repository
from exporter.sources.libraries import is_instance, loading

__all__ = ["infer_example", "load_repository"]

# The libraries' bars would fight with ours, and what they warn about we check ourselves.
_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error", "DIFFUSERS_VERBOSITY": "error"}


def load_repository(request: Request) -> Bundle:
    os.environ.update(_QUIET | dict(os.environ))
    with loading(request.name):
        repository = Repository.find(request.name, request.revision, request.subfolder)
        bundle = _load(repository, request)
    save_side_files = partial(repository.copy_side_files, then=bundle.save_side_files)
    return replace(bundle, save_side_files=save_side_files, external_data_suffix="_data")


def infer_example(model: torch.nn.Module, target: str) -> Component | None:
    if is_instance(model, "sentence_transformers", "SentenceTransformer"):
        return sentences.sentence_component(model)
    if is_instance(model, "transformers", "PreTrainedModel"):
        from exporter.sources.huggingface import models

        return models.single_component(model, target)
    return None


def _load(repository: Repository, request: Request) -> Bundle:
    adapters.require_peft(repository)
    if repository.read_json("model_index.json"):
        return diffusion.load_pipeline(repository, request)
    if sentences.applies(repository, request.task):
        return sentences.load_sentence_model(repository, request)
    base = adapters.base_of(repository)
    config = base.read_json("config.json")
    if not config:
        raise UsageError(
            f"{request.name} has no config.json, modules.json or model_index.json, so it is not a saved transformers, "
            "sentence-transformers, timm or diffusers model. For a bare checkpoint, write FILE.py:NAME --weights PATH."
        )
    if "_class_name" in config:
        return diffusion.load_network(repository, request, config["_class_name"])
    if "pretrained_cfg" in config and not request.task:
        name = f"{'local-dir' if repository.is_local else 'hf-hub'}:{repository.location}"
        if repository.has(ADAPTER_CONFIG):
            raise UsageError(f"{request.name} is an adapter of a timm model. Merge it with peft, and save that.")
        return vision.load_timm(replace(request, name=f"{name}@{repository.revision}" if repository.revision else name))
    from exporter.sources.huggingface import models

    return models.load_transformers_model(repository, base, request)
