"""Modules with flat, named tensors in and out, in the layout that Optimum and transformers.js read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import torch
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from exporter.sources.huggingface.examples import Inputs, parameters_of
from exporter.sources.huggingface.state import PAST, PRESENT, Layout, cache_keyword, is_past
from exporter.sources.huggingface.tokens import count_of
from exporter.sources.huggingface.windows import with_whole_past
from exporter.sources.samples import tensors_in

ENCODER_STATES = "encoder_hidden_states"
ENCODER_MASK = "encoder_attention_mask"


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
    """Returns the last hidden state, and these other `fields` of the result under the names that the decoder takes."""

    def __init__(self, model: PreTrainedModel, fields: Sequence[str]) -> None:
        super().__init__(model)
        self.fields = fields

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        outputs = self.model(**inputs, **self.options, return_dict=True)
        return {"last_hidden_state": outputs["last_hidden_state"]} | {
            f"encoder_{name}": outputs[name] for name in self.fields
        }


def handed_over(source: Inputs, encoded: Inputs) -> Inputs:
    """What the decoder takes of the encoder's inputs and outputs. A mask that comes out replaces one that went in."""
    mask = {ENCODER_MASK: source["attention_mask"]} if "attention_mask" in source else {}
    others = {name: tensor for name, tensor in encoded.items() if name != "last_hidden_state"}
    return {ENCODER_STATES: encoded["last_hidden_state"]} | mask | others


class Decoder(torch.nn.Module):
    """One step of a decoder-only model. Prefill is a step from the layout's state at the start."""

    def __init__(self, model: PreTrainedModel, layout: Layout) -> None:
        super().__init__()
        self.model, self.layout = model, layout

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        tokens = {name: tensor for name, tensor in inputs.items() if not is_past(name)}
        logits, cache = self.step(tokens, self.layout.cache(inputs, count_of(tokens)))
        return {"logits": logits, **self.layout.present(cache)}

    def step(self, tokens: Inputs, cache: object) -> tuple[torch.Tensor, object]:
        """With the model's own kind of cache, or None. One that keeps no tokens wants no mask for them."""
        if "attention_mask" in tokens and not self.layout.keeps_tokens:
            tokens = tokens | {"attention_mask": tokens["attention_mask"][:, -count_of(tokens) :]}
        return self.layout.passing.step(self.model, tokens, cache)


class MergedDecoder(torch.nn.Module):
    """One step of an encoder-decoder's decoder. The first has `use_cache_branch` false and ignores the past."""

    codebooks: tuple[int, ...] = ()
    """The sizes of `input_ids` between the batch and the tokens."""

    def __init__(self, model: PreTrainedModel, encoded: type = BaseModelOutput, fields: Sequence[str] = ()) -> None:
        """`encoded` is the class of the encoder's result, and `fields` are those of `Encoder`."""
        super().__init__()
        self.model, self.encoded, self.fields = model, encoded, fields
        self.cache_keyword = cache_keyword(model)

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        caches = {"decoder.": DynamicCache(), "encoder.": DynamicCache()}
        cache = EncoderDecoderCache(*caches.values())
        if inputs["use_cache_branch"]:
            for part in caches:
                _fill(caches[part], inputs, part)
            cache.is_updated = dict.fromkeys(range(len(cache)), True)
        return {"logits": self.logits(inputs, **{self.cache_keyword: cache}), **dict(_present(caches))}

    def logits(self, inputs: Inputs, **cache: object) -> torch.Tensor:
        mask = {"attention_mask": inputs[ENCODER_MASK]} if ENCODER_MASK in inputs else {}
        others = {name: inputs[f"encoder_{name}"] for name in self.fields}
        return self.model(
            decoder_input_ids=inputs["input_ids"],
            encoder_outputs=self.encoded(last_hidden_state=inputs[ENCODER_STATES], **others),
            use_cache=True,
            return_dict=True,
            **mask,
            **cache,
        ).logits


def _fill(cache: DynamicCache, inputs: Mapping[str, torch.Tensor], part: str) -> None:
    while (prefix := f"{PAST}.{len(cache.layers)}.{part}") + "key" in inputs:
        cache.layers.append(with_whole_past(DynamicLayer)())
        cache.layers[-1].update(inputs[prefix + "key"], inputs[prefix + "value"])


def _present(caches: Mapping[str, DynamicCache]) -> Iterator[tuple[str, torch.Tensor]]:
    for index, layers in enumerate(zip(*(cache.layers for cache in caches.values()))):
        for part, layer in zip(caches, layers):
            yield f"{PRESENT}.{index}.{part}key", layer.keys
            yield f"{PRESENT}.{index}.{part}value", layer.values
