"""The components of models that generate: their inputs, axes and files."""

from __future__ import annotations

from functools import partial

import torch
from transformers import PreTrainedModel

from exporter.sources.bundle import BATCH, SEQUENCE, Bundle, Component, DynamicAxes
from exporter.sources.huggingface import greedy
from exporter.sources.huggingface.examples import Inputs, Processors, make_examples, parameters_of
from exporter.sources.huggingface.wrappers import (
    PAST,
    PRESENT,
    Decoder,
    Encoder,
    Forward,
    MergedDecoder,
    as_past,
    has_key_value_cache,
)
from exporter.sources.samples import placed, token_ids

_PAST_LENGTH = "past_sequence_length"
_ENCODER_LENGTH = "encoder_sequence_length"
_NEW_TOKENS = 3


def decoder_bundle(model: PreTrainedModel, processors: Processors) -> Bundle:
    (text, _), _ = make_examples(model, processors, only="input_ids")
    prompt = _padded_on_the_left(text["input_ids"], text.get("attention_mask", torch.ones_like(text["input_ids"])))
    tokens = {name: tensor for name, tensor in greedy.decoder_inputs(**prompt).items() if name in parameters_of(model)}
    axes = {name: {0: BATCH, 1: SEQUENCE} for name in tokens}
    if has_key_value_cache(model, tokens):
        component = _decoder_with_cache(model, tokens, axes)
    else:
        component = Component(Forward(model), kwargs=tokens, dynamic_axes=axes)
    notes = (
        []
        if isinstance(component.model, Decoder)
        else ["The decoder has no cache: pass the whole sequence at each step."]
    )
    return Bundle([component], verify=partial(greedy.verify_decoder, model, prompt, component), notes=notes)


def _decoder_with_cache(model: PreTrainedModel, tokens: Inputs, axes: DynamicAxes) -> Component:
    """The example continues a prompt by several tokens: prefill and decode are both special cases of that."""
    decoder = Decoder(model)
    past = as_past(decoder(**{name: tensor[:, :-_NEW_TOKENS] for name, tensor in tokens.items()}))

    def step(new_tokens: int, past: Inputs, end: int | None = None) -> Inputs:
        seen = {name: tensor[:, :end] for name, tensor in tokens.items()}
        return {**{name: x.contiguous() for name, x in greedy.latest(seen, new_tokens).items()}, **past}

    prefill = step(tokens["input_ids"].shape[1], greedy.emptied(past))
    decode = step(1, past, end=1 - _NEW_TOKENS)
    total = f"{_PAST_LENGTH} + {SEQUENCE}"
    if "attention_mask" in axes:
        axes["attention_mask"][1] = total
    axes |= {name: {0: BATCH, 2: _PAST_LENGTH} for name in past}
    axes |= {name.replace(PAST, PRESENT): {0: BATCH, 2: total} for name in past}
    return Component(decoder, kwargs=step(_NEW_TOKENS, past), dynamic_axes=axes, examples=[prefill, decode])


def encoder_decoder_bundle(model: PreTrainedModel, processors: Processors) -> Bundle:
    encoder = Encoder(model.get_encoder())
    (source, other_source), encoder_axes = make_examples(encoder.model, processors, only=model.main_input_name)
    states = encoder(**source)["last_hidden_state"]
    context = {"encoder_hidden_states": states}
    axes = {
        "input_ids": {0: BATCH, 1: "decoder_sequence_length"},
        "encoder_hidden_states": {0: BATCH, 1: _ENCODER_LENGTH},
    }
    if "attention_mask" in source:
        mask = context["encoder_attention_mask"] = source["attention_mask"]
        subsampled = mask.shape[1] != states.shape[1]
        axes["encoder_attention_mask"] = {0: BATCH, 1: "encoder_input_length" if subsampled else _ENCODER_LENGTH}

    def step(length: int, past: Inputs, use_cache: bool) -> Inputs:
        ids = token_ids(model.config.get_text_config(decoder=True).vocab_size, len(states), length)
        branch = torch.tensor([use_cache])
        return {"input_ids": placed(ids, model), **context, **past, "use_cache_branch": placed(branch, model)}

    decoder = MergedDecoder(model)
    past = as_past(decoder(**step(_NEW_TOKENS + 1, {}, False)))
    # The encoder's part is not `_ENCODER_LENGTH` long in the first step.
    axes |= {name: {0: BATCH, 2: _PAST_LENGTH if ".decoder." in name else f"past_{_ENCODER_LENGTH}"} for name in past}
    components = [
        Component(
            encoder, kwargs=source, dynamic_axes=encoder_axes, examples=[other_source], file_name="encoder_model.onnx"
        ),
        Component(
            decoder,
            kwargs=step(_NEW_TOKENS, past, True),
            dynamic_axes=axes,
            examples=[step(1, greedy.emptied(past), False), step(1, past, True)],
            file_name="decoder_model_merged.onnx",
        ),
    ]
    return Bundle(components, verify=partial(greedy.verify_encoder_decoder, model, components[0], components[1]))


def _padded_on_the_left(input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Inputs:
    order = attention_mask.argsort(stable=True)
    return {"input_ids": input_ids.gather(1, order), "attention_mask": attention_mask.gather(1, order)}
