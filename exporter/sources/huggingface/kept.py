"""The state of a decoder that returns none: it fills the cache that it is lent, and its modules may keep more."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicCache

from exporter.sources.huggingface.examples import Inputs

Place = tuple[str, str]
"""The name of a module, and of one of its attributes."""


@dataclass
class Kept:
    """Stands where other decoders have their cache."""

    self_attention_cache: object
    modules: dict[str, list[torch.Tensor]]
    """For each name of an attribute, the tensors of the modules that have it."""


def places_of_state(model: PreTrainedModel, keyword: str, prompt: Inputs) -> list[Place]:
    """The attributes that get another tensor in every call."""
    calls = []
    for _ in range(2):
        model(**prompt, **{keyword: DynamicCache(config=model.config)}, use_cache=True)
        calls.append(dict(_tensor_attributes(model)))
    return [place for place, tensor in calls[1].items() if tensor is not calls[0].get(place)]


def step_with_kept(
    model: PreTrainedModel, keyword: str, places: Sequence[Place], tokens: Inputs, kept: Kept | None
) -> tuple[torch.Tensor, Kept]:
    """The logits and the next state. The modules are left as they were."""
    cache = kept.self_attention_cache if kept else DynamicCache(config=model.config)
    holders = [(model.get_submodule(module), name) for module, name in places]
    earlier = {name: iter(tensors) for name, tensors in kept.modules.items()} if kept else {}
    with contextlib.ExitStack() as stack:
        for holder, name in holders:
            stack.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, next(earlier[name]) if kept else None)
        logits = model(**tokens, **{keyword: cache}, use_cache=True, return_dict=True).logits
        later: dict[str, list[torch.Tensor]] = {}
        for holder, name in holders:
            later.setdefault(name, []).append(getattr(holder, name))
    return logits, Kept(cache, later)


def _tensor_attributes(model: PreTrainedModel) -> Iterator[tuple[Place, torch.Tensor]]:
    for path, module in model.named_modules():
        yield from (((path, name), x) for name, x in vars(module).items() if isinstance(x, torch.Tensor))
