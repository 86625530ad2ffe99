"""Modules with flat, named tensors in and out, in the layout that Optimum and transformers.js read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import torch
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from exporter.sources.huggingface.examples import Inputs, parameters_of
from exporter.sources.samples import tensors_in

PAST = "past_key_values"
PRESENT = "present"


class Forward(torch.nn.Module):
    """One call without a cache. A model with a head returns only what the head computes."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model
        self.options = {"use_cache": False} if "use_cache" in parameters_of(model) else {}

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        outputs = tensors_in(self.model(**inputs, **self.options, return_dict=True))
        if "hidden_state" in next(iter(outputs)):
            return outputs
        return {name: output for name, output in outputs.items() if "hidden_state" not in name}


class Encoder(Forward):
    def forward(self, **inputs: torch.Tensor) -> Inputs:
        return {"last_hidden_state": super().forward(**inputs)["last_hidden_state"]}


class Decoder(torch.nn.Module):
    """One step of a decoder-only model. Prefill is a step with a past of length 0."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model
        self.cache_keyword = _cache_keyword(model)

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        cache = DynamicCache()
        _fill(cache, inputs, "")
        tokens = {name: tensor for name, tensor in inputs.items() if not name.startswith(PAST)}
        logits = self.model(**tokens, **{self.cache_keyword: cache}, use_cache=True, return_dict=True).logits
        return {"logits": logits, **dict(_present({"": cache}))}


class MergedDecoder(Decoder):
    """One step of an encoder-decoder's decoder. The first has `use_cache_branch` false and ignores the past."""

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        caches = {"decoder.": DynamicCache(), "encoder.": DynamicCache()}
        cache = EncoderDecoderCache(*caches.values())
        if inputs["use_cache_branch"]:
            for part in caches:
                _fill(caches[part], inputs, part)
            cache.is_updated = dict.fromkeys(range(len(cache)), True)
        options = {self.cache_keyword: cache}
        if "encoder_attention_mask" in inputs:
            options["attention_mask"] = inputs["encoder_attention_mask"]
        logits = self.model(
            decoder_input_ids=inputs["input_ids"],
            encoder_outputs=BaseModelOutput(last_hidden_state=inputs["encoder_hidden_states"]),
            use_cache=True,
            return_dict=True,
            **options,
        ).logits
        return {"logits": logits, **dict(_present(caches))}


class _PastLayer(DynamicLayer):
    """A layer's cache that is given, so that its length is that of an axis even if the batch is empty."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()
        self.update(keys, values)

    def get_seq_length(self) -> int:
        return self.keys.shape[-2]


def as_past(outputs: Mapping[str, torch.Tensor]) -> Inputs:
    """The cache that one step returned, named as the next step takes it."""
    return {PAST + name.removeprefix(PRESENT): tensor for name, tensor in outputs.items() if name.startswith(PRESENT)}


def has_key_value_cache(model: PreTrainedModel, example: Inputs) -> bool:
    """Whether the model's whole state is a key and a value per layer. That of a recurrent layer is not."""
    outputs = model(**example, use_cache=True, return_dict=True)
    return any(
        type(cache) is DynamicCache
        and all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers)
        for cache in outputs.values()
    )


def _cache_keyword(model: PreTrainedModel) -> str:
    """transformers renamed it during version 5."""
    return "cache" if "cache" in parameters_of(model) else PAST


def _fill(cache: DynamicCache, inputs: Mapping[str, torch.Tensor], part: str) -> None:
    """Every layer keeps its whole past, as consumers expect; a sliding window is then applied by the mask alone."""
    while (prefix := f"{PAST}.{len(cache.layers)}.{part}") + "key" in inputs:
        cache.layers.append(_PastLayer(inputs[prefix + "key"], inputs[prefix + "value"]))


def _present(caches: Mapping[str, DynamicCache]) -> Iterator[tuple[str, torch.Tensor]]:
    for index, layers in enumerate(zip(*(cache.layers for cache in caches.values()))):
        for part, layer in zip(caches, layers):
            yield f"{PRESENT}.{index}.{part}key", layer.keys
            yield f"{PRESENT}.{index}.{part}value", layer.values
