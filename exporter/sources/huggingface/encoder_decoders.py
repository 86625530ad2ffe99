"""The components of an encoder-decoder that generates: their inputs, axes and files."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import torch
from transformers import PreTrainedModel

from exporter.sources.bundle import BATCH, Bundle, Component, DynamicAxes
from exporter.sources.huggingface import greedy
from exporter.sources.huggingface.decoders import NEW_TOKENS
from exporter.sources.huggingface.examples import Inputs, Processors, main_input_of, make_examples, text_config
from exporter.sources.huggingface.operands import read_by
from exporter.sources.huggingface.state import PAST_LENGTH, as_past
from exporter.sources.huggingface.wrappers import ENCODER_MASK, ENCODER_STATES, Encoder, MergedDecoder, handed_over
from exporter.sources.libraries import MODEL_ERRORS
from exporter.sources.samples import placed, tensors_in, token_ids

_ENCODER_LENGTH = "encoder_sequence_length"


def encoder_decoder_bundle(model: PreTrainedModel, processors: Processors) -> Bundle:
    network = model.get_encoder()
    examples, axes = make_examples(network, processors, only=main_input_of(model), owner=model)
    outputs = network(**examples[0], return_dict=True)
    fields = _read_by_decoder(model, outputs, examples[0])
    decoder = MergedDecoder(model, type(outputs), fields)
    return with_encoder(decoder, Encoder(network, fields), examples, axes)


def with_encoder(decoder: MergedDecoder, encoder: torch.nn.Module, sources: list[Inputs], axes: DynamicAxes) -> Bundle:
    """`sources` are examples for the encoder, and `axes` are theirs."""
    model = decoder.model
    context = handed_over(sources[0], encoder(**sources[0]))
    states = context[ENCODER_STATES]
    decoder_axes = {"input_ids": {0: BATCH, 1 + len(decoder.codebooks): "decoder_sequence_length"}}
    for name, tensor in context.items():
        own_length = "encoder_input_length" if name == ENCODER_MASK else f"{name}_length"
        length = _ENCODER_LENGTH if tensor.shape[1:2] == states.shape[1:2] else own_length
        decoder_axes[name] = {0: BATCH, 1: length} if tensor.dim() > 1 else {0: BATCH}

    def step(length: int, past: Inputs, use_cache: bool) -> Inputs:
        ids = token_ids(text_config(model, decoder=True).vocab_size, len(states), *decoder.codebooks, length)
        branch = torch.tensor([use_cache])
        return {"input_ids": placed(ids, model), **context, **past, "use_cache_branch": placed(branch, model)}

    past = as_past(decoder(**step(NEW_TOKENS + 1, {}, False)))
    # The encoder's part is not `_ENCODER_LENGTH` long in the first step.
    for name in past:
        decoder_axes[name] = {0: BATCH, 2: PAST_LENGTH if ".decoder." in name else f"past_{_ENCODER_LENGTH}"}
    continued = step(NEW_TOKENS, past, True)
    try:
        decoder(**continued)
    except MODEL_ERRORS:  # some take one token at a time, once they have a past
        continued = step(1, past, True)
    components = [
        Component(encoder, kwargs=sources[0], dynamic_axes=axes, examples=sources[1:], file_name="encoder_model.onnx"),
        Component(
            decoder,
            kwargs=continued,
            dynamic_axes=decoder_axes,
            examples=[step(1, greedy.emptied(past), False), step(1, past, True)],
            file_name="decoder_model_merged.onnx",
        ),
    ]
    return Bundle(components, verify=partial(greedy.verify_encoder_decoder, model, components[0], components[1]))


def _read_by_decoder(model: PreTrainedModel, outputs: Mapping[str, object], source: Inputs) -> list[str]:
    """Those of the encoder's other results that a step computes with."""
    others = {name: tensor for name, tensor in tensors_in(outputs).items() if name != "last_hidden_state"}
    if not others:
        return []
    start = placed(torch.zeros(len(next(iter(source.values()))), 1, dtype=torch.int64), model)
    mask = {name: tensor for name, tensor in source.items() if name == "attention_mask"}
    return read_by(partial(model, decoder_input_ids=start, encoder_outputs=outputs, **mask), others)
