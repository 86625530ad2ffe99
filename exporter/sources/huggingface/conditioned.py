"""A model that prepares something to attend to, and leaves the generating to a decoder inside it.

BLIP does so with an image, and MusicGen with a text. The cut at that decoder gives the files of an encoder-decoder.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from transformers import PreTrainedModel

from exporter.sources.bundle import BATCH, Bundle, Component
from exporter.sources.huggingface import greedy
from exporter.sources.huggingface.encoder_decoders import with_encoder
from exporter.sources.huggingface.examples import Inputs, Processors, make_examples, parameters_of
from exporter.sources.huggingface.wrappers import ENCODER_MASK, ENCODER_STATES, Forward, MergedDecoder
from exporter.sources.samples import placed, tensors_in, token_ids

_FRAMES = 12


def inner_decoder(model: PreTrainedModel) -> PreTrainedModel | None:
    decoders = [child for child in model.children() if isinstance(child, PreTrainedModel) and child.can_generate()]
    return next((each for each in decoders if ENCODER_STATES in parameters_of(each)), None)


class InnerDecoder(MergedDecoder):
    """With several codebooks, tokens and logits have an axis for those after the batch."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        if count := getattr(model.config, "num_codebooks", None):
            self.codebooks = (count,)

    def logits(self, inputs: Inputs, **cache: object) -> torch.Tensor:
        ids = inputs["input_ids"]
        context = {name: inputs[name] for name in (ENCODER_STATES, ENCODER_MASK) if name in inputs}
        logits = self.model(input_ids=ids.flatten(0, -2), **context, **cache, use_cache=True, return_dict=True).logits
        return logits.unflatten(0, ids.shape[:-1])


class Context(Forward):
    """What the model hands to its decoder. Nothing reads the step of that, so no file has it."""

    def __init__(self, model: PreTrainedModel, decoder: InnerDecoder) -> None:
        super().__init__(model)
        self.decoder = decoder
        self.tokens = "decoder_input_ids" if "decoder_input_ids" in parameters_of(model) else "input_ids"

    def whole(self, inputs: Inputs, ids: torch.Tensor) -> torch.Tensor:
        """The model's own logits for these tokens, without a cache."""
        logits = self.model(**inputs, **{self.tokens: ids.flatten(0, -2)}, **self.options, return_dict=True).logits
        return logits.unflatten(0, ids.shape[:-1])

    def start(self, inputs: Inputs) -> torch.Tensor:
        first = next(iter(inputs.values()))
        return first.new_zeros((first.shape[0], *self.decoder.codebooks, 1), dtype=torch.int64)

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        given: Inputs = {}
        hook = self.decoder.model.register_forward_pre_hook
        with hook(lambda _, __, kwargs: given.update(tensors_in(kwargs)), with_kwargs=True):
            self.whole(inputs, self.start(inputs))
        mask = {ENCODER_MASK: given[ENCODER_MASK]} if ENCODER_MASK in given else {}
        return {"last_hidden_state": given[ENCODER_STATES]} | mask


class AudioDecoder(torch.nn.Module):
    """The sound for the tokens of all codebooks."""

    def __init__(self, codec: PreTrainedModel) -> None:
        super().__init__()
        self.codec = codec

    def forward(self, audio_codes: torch.Tensor) -> Inputs:
        return {"audio_values": self.codec.decode(audio_codes[None], [None], return_dict=True).audio_values}


def conditioned_bundle(model: PreTrainedModel, inner: PreTrainedModel, processors: Processors) -> Bundle:
    decoder = InnerDecoder(inner)
    context = Context(model, decoder)
    skipped = ["input_values", *(["input_ids"] if context.tokens == "input_ids" else [])]
    bundle = with_encoder(decoder, context, *make_examples(model, processors, without=skipped))
    verify = partial(_verify, context, bundle.components[0], bundle.components[1])
    components = [*bundle.components, *_audio_decoders(model, decoder)]
    return replace(bundle, components=components, verify=verify, may_drop_cache=not decoder.codebooks)


def _audio_decoders(model: PreTrainedModel, decoder: InnerDecoder) -> list[Component]:
    """Each channel of the sound has codebooks of its own, and is decoded by itself."""
    codec = next((child for child in model.children() if hasattr(child, "decode")), None)
    if codec is None or not decoder.codebooks:
        return []
    count = decoder.codebooks[0] // getattr(decoder.model.config, "audio_channels", 1)
    codes = {"audio_codes": placed(token_ids(codec.config.codebook_size, 1, count, _FRAMES), model)}
    axes = {"audio_codes": {0: BATCH, 2: "frame_count"}}
    return [Component(AudioDecoder(codec), kwargs=codes, dynamic_axes=axes, file_name="audio_decoder.onnx")]


def _verify(context: Context, encoder: Component, decoder: Component, files: Mapping[str, Path]) -> str:
    """Such models have a `generate` of their own, so the files are held to `forward` on all the tokens so far."""
    source = tensors_in(encoder.kwargs)
    ids, expected = context.start(source), []
    with torch.no_grad():
        for _ in range(greedy.STEPS):
            expected.append(context.whole(source, ids)[..., -1, :])
            ids = torch.cat([ids, expected[-1].argmax(-1, keepdim=True)], -1)
    step = greedy.encoder_decoder_step(encoder, decoder, files)
    return greedy.compare_steps(ids, expected, step, "`forward`", greedy.WITHOUT_CACHE)
