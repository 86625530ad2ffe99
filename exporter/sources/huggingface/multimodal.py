"""The components of a model that generates from a prompt with images or audio in it.

If the media only take the place of some tokens' embeddings, the model is cut there. Otherwise one file takes them all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from transformers import PreTrainedModel

from exporter.errors import UsageError
from exporter.sources.bundle import BATCH, SEQUENCE, Bundle, Component, DynamicAxes
from exporter.sources.huggingface import decoders, greedy
from exporter.sources.huggingface.coverage import AUDIO, IMAGE
from exporter.sources.huggingface.encoder_decoders import with_encoder
from exporter.sources.huggingface.examples import Inputs, Processors, parameters_of
from exporter.sources.huggingface.media import Medium, find_medium, is_token_type, prompt_with
from exporter.sources.huggingface.misfits import is_misfit, misfit_note
from exporter.sources.huggingface.operands import read_by
from exporter.sources.huggingface.state import NoCache, as_past
from exporter.sources.huggingface.tokens import between, decoder_inputs, time_axis
from exporter.sources.huggingface.wrappers import Decoder, Forward, MergedDecoder
from exporter.sources.libraries import MODEL_ERRORS
from exporter.sources.samples import tensors_in

EMBEDDER_FILE = "embed_tokens.onnx"
DECODER_FILE = "decoder_model_merged.onnx"
WHOLE_FILE = "model.onnx"
_ENCODER_FILES = {IMAGE: "vision_encoder.onnx", AUDIO: "audio_encoder.onnx"}

Call = Callable[[Inputs], Inputs]


class Embedder(torch.nn.Module):
    """A placeholder may lie beyond the table. Its embedding is replaced anyway."""

    def __init__(self, model: PreTrainedModel, placeholders: Sequence[int]) -> None:
        super().__init__()
        self.table = model.get_input_embeddings()
        self.beyond = [token for token in placeholders if token >= len(self.table.weight)]

    def forward(self, input_ids: torch.Tensor) -> Inputs:
        for token in self.beyond:
            input_ids = input_ids.masked_fill(input_ids == token, 0)
        return {"inputs_embeds": self.table(input_ids)}


class WholeDecoder(torch.nn.Module):
    """A step that reads the inputs of a medium only if its flag, such as `use_image`, is set."""

    def __init__(self, decoder: Decoder, media: Sequence[Medium]) -> None:
        super().__init__()
        self.decoder = decoder
        self.flags = {f"use_{medium.kind}": list(medium.examples[0]) for medium in media}

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        for flag, names in self.flags.items():
            if not inputs.pop(flag):
                inputs = {name: tensor for name, tensor in inputs.items() if name not in names}
        return self.decoder(**inputs)


class PromptEncoder(Forward):
    """An encoder-decoder up to the end of its encoder. Nothing reads the step of the decoder, so no file has it."""

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        start = torch.zeros_like(inputs["input_ids"][:, :1])
        outputs = self.model(**inputs, **self.options, decoder_input_ids=start, return_dict=True)
        return {"last_hidden_state": outputs.encoder_last_hidden_state}


@dataclass(frozen=True)
class Generation:
    """What `generate` did with a prompt, for other arrangements of the model to repeat."""

    model: PreTrainedModel
    media: Sequence[Medium]
    prompt: Inputs
    tokens: Inputs
    """The inputs for each token, the generated ones included."""
    logits: Sequence[torch.Tensor]
    start: Inputs

    def step_inputs(self, index: int) -> Inputs:
        end = self.prompt["input_ids"].shape[1] + index
        return between(self.tokens, end - 1 if index else 0, end)

    def stepper(self, files: Mapping[str, Call]) -> greedy.Step:
        """Drives the files, or their models, as a consumer does."""
        past = dict(self.start)

        def step(ids: torch.Tensor, index: int) -> torch.Tensor:
            tokens = self.step_inputs(index) | {"input_ids": ids[:, -1:] if index else ids}
            if WHOLE_FILE in files:
                outputs = files[WHOLE_FILE](tokens | self.media_inputs(index == 0) | past)
            else:
                outputs = files[DECODER_FILE](self.embedded(tokens, files, index == 0) | past)
            past.update(as_past(outputs))
            return outputs["logits"]

        return step

    def media_inputs(self, used: bool) -> Inputs:
        flags = {f"use_{medium.kind}": torch.tensor([used]) for medium in self.media}
        return {name: tensor for medium in self.media for name, tensor in medium.examples[0].items()} | flags

    def embedded(self, tokens: Inputs, files: Mapping[str, Call], with_media: bool) -> Inputs:
        ids = tokens["input_ids"]
        embeddings = files[EMBEDDER_FILE]({"input_ids": ids})["inputs_embeds"]
        for medium in self.media if with_media else ():
            [features] = files[_ENCODER_FILES[medium.kind]](medium.examples[0]).values()
            embeddings = embeddings.masked_scatter((ids == medium.token)[..., None], features)
        return {"inputs_embeds": embeddings} | {name: x for name, x in tokens.items() if name != "input_ids"}

    def is_repeated_by(self, files: Mapping[str, Call]) -> bool:
        step, length = self.stepper(files), self.prompt["input_ids"].shape[1]
        try:
            return all(
                decoders.is_close(logits, step(self.tokens["input_ids"][:, : length + index], index)[:, -1])
                for index, logits in enumerate(self.logits)
            )
        except MODEL_ERRORS:
            return False

    def verify(self, paths: Mapping[str, Path]) -> str:
        files = {name: greedy.runner(path) for name, path in paths.items()}
        return greedy.compare_with_generate(self.model, self.prompt, self.stepper(files), use_cache=True)


def multimodal_bundle(model: PreTrainedModel, kinds: Sequence[str], processors: Processors, cache: bool) -> Bundle:
    media = [find_medium(model, kind, processors) for kind in kinds]
    text = decoders.text_prompt(model, processors)
    notes = [medium.note for medium in media if medium.note]
    try:
        bundle = _bundle(model, media, text, cache)
    except MODEL_ERRORS:
        misfits = [medium for medium in media if is_misfit(model, medium, text["input_ids"][0])]
        if not misfits:
            raise
        bundle = _bundle(model, [medium for medium in media if medium not in misfits], text, cache)
        bundle = replace(
            bundle, components=[*map(_encoder_component, misfits), *bundle.components], may_drop_cache=False
        )
        notes += [misfit_note(model, medium) for medium in misfits]
    for medium in (medium for medium in media if medium.is_token_ours):
        gap = f"config.json names no {medium.kind}_token_id"
        if all(component.file_name != EMBEDDER_FILE for component in bundle.components):
            raise UsageError(f"{gap}, which the file needs to find the placeholders. Add it there.")
        notes.append(f"{gap}. The files need none: put {medium.kind}_features wherever the prompt has them.")
    return replace(bundle, notes=[*bundle.notes, *notes])


def _bundle(model: PreTrainedModel, media: Sequence[Medium], text: Inputs, cache: bool) -> Bundle:
    prompt = prompt_with(model, media, text["input_ids"][0])
    axes = {name: {0: BATCH, 1: SEQUENCE} for name in prompt} | _media_axes(media)
    if model.config.is_encoder_decoder:
        if cache:
            return with_encoder(MergedDecoder(model), PromptEncoder(model), [prompt], axes)
        prompt["decoder_input_ids"] = prompt["input_ids"][:, :2].clone()
        axes["decoder_input_ids"] = {0: BATCH, 1: f"decoder_{SEQUENCE}"}
    try:
        if not cache:
            raise NoCache(decoders.NOT_WANTED)
        decoder, notes = decoders.cached_decoder(model, text)
        generation = _generate(decoder, media, prompt)
        components, generation = _in_parts(decoder, generation, text) or _whole(decoder, generation)
    except NoCache as reason:
        forward = Forward(model)
        forward(**prompt)
        return Bundle([Component(forward, kwargs=prompt, dynamic_axes=axes)], notes=[f"{decoders.NO_CACHE}: {reason}."])
    if len(components) == 1 and media:
        notes.append(f"Its media cannot be encoded apart, so {WHOLE_FILE} takes them together with the text.")
    return Bundle(components, verify=generation.verify, notes=notes, may_drop_cache=len(components) == 1)


def _media_axes(media: Sequence[Medium]) -> DynamicAxes:
    return {name: axes for medium in media for name, axes in medium.axes().items()}


def _generate(decoder: Decoder, media: Sequence[Medium], prompt: Inputs) -> Generation:
    """Only `generate` knows the positions of a prompt with media, so its calls are recorded."""
    model, calls = decoder.model, []
    with model.register_forward_pre_hook(lambda _, __, kwargs: calls.append(tensors_in(kwargs)), with_kwargs=True):
        try:
            logits = greedy.generate(model, prompt, use_cache=True).logits
        except MODEL_ERRORS as error:
            raise NoCache(f"it cannot generate in the usual way ({type(error).__name__}: {error})") from error
    names = [name for name in calls[0] if name in ("input_ids", "position_ids") or is_token_type(name)]
    if not all(name in call for call in calls for name in {"input_ids", *names} if not is_token_type(name)):
        raise NoCache("its steps do not all take tokens, or positions")
    later = [
        {name: call.get(name, torch.zeros_like(call["input_ids"]))[..., -1:] for name in names} for call in calls[1:]
    ]
    tokens = {name: torch.cat([call[name] for call in (calls[0], *later)], -1) for name in names}
    tokens = {"input_ids": tokens["input_ids"], "attention_mask": torch.ones_like(tokens["input_ids"])} | tokens
    return Generation(model, media, prompt, tokens, logits, decoder.layout.at_start(1))


def _call(module: torch.nn.Module) -> Call:
    return lambda inputs: module(**inputs)


def _in_parts(decoder: Decoder, generation: Generation, text: Inputs) -> tuple[list[Component], Generation] | None:
    """An encoder for each medium, the embedding table and a decoder of embeddings, if those repeat the generation."""
    media = generation.media
    if "inputs_embeds" not in parameters_of(decoder.model) or not all(medium.encoder for medium in media):
        return None
    embedder = Embedder(decoder.model, [medium.token for medium in media])
    files = {EMBEDDER_FILE: _call(embedder), DECODER_FILE: _call(decoder)}
    files |= {_ENCODER_FILES[each.kind]: lambda _, each=each: {"": each.features} for each in media}
    if not generation.is_repeated_by(files):
        return None
    generation = _with_fewest_inputs(generation, files)
    rows = _rows_like(generation.tokens, text)
    step = decoders.step_component(decoder, generation.embedded(rows, files, with_media=False))
    prefill = generation.embedded(generation.step_inputs(0), files, with_media=True) | generation.start
    ids = {"input_ids": text["input_ids"]}
    return [
        *map(_encoder_component, media),
        Component(embedder, kwargs=ids, dynamic_axes=decoders.token_axes(ids), file_name=EMBEDDER_FILE),
        replace(step, examples=[*step.examples, prefill], file_name=DECODER_FILE),
    ], generation


def _with_fewest_inputs(generation: Generation, files: Mapping[str, Call]) -> Generation:
    """Without token types that only gave the positions, and without the text's positions before three of space."""
    inputs = generation.embedded(generation.step_inputs(0), files, with_media=True)
    types = {name: tensor for name, tensor in inputs.items() if is_token_type(name)}
    unread = types.keys() - read_by(partial(files[DECODER_FILE], inputs | generation.start), types) if types else ()
    tokens = {name: tensor for name, tensor in generation.tokens.items() if name not in unread}
    if "position_ids" in tokens and tokens["position_ids"].shape[:-2] == (4,):
        spatial = replace(generation, tokens=tokens | {"position_ids": tokens["position_ids"][1:]})
        if spatial.is_repeated_by(files):
            return spatial
    return replace(generation, tokens=tokens)


def _rows_like(tokens: Inputs, text: Inputs) -> Inputs:
    """The same inputs, for a batch of text alone."""
    rows = decoder_inputs(**text)
    blank = torch.zeros_like(text["input_ids"])
    return {
        name: rows.get(name, blank).expand(*tensor.shape[: time_axis(name, tensor) - 1], -1, -1).clone()
        for name, tensor in tokens.items()
    }


def _encoder_component(medium: Medium) -> Component:
    """Several items are no example, so that an encoder which can only take one at a time gets a check for that."""
    assert medium.encoder
    first, second, _ = ({name: x for name, x in each.items() if medium.encoder.takes(name)} for each in medium.examples)
    axes = {name: axes for name, axes in medium.axes().items() if name in first}
    return Component(
        medium.encoder, kwargs=first, dynamic_axes=axes, examples=[second], file_name=_ENCODER_FILES[medium.kind]
    )


def _whole(decoder: Decoder, generation: Generation) -> tuple[list[Component], Generation]:
    whole = WholeDecoder(decoder, generation.media)
    if not generation.is_repeated_by({WHOLE_FILE: _call(whole)}):
        raise NoCache("it gives other logits from a cache that is given as tensors")
    prefill = generation.step_inputs(0) | generation.media_inputs(True) | generation.start
    decode = generation.step_inputs(1) | generation.media_inputs(False) | as_past(whole(**prefill))
    adds_tokens = any(len(medium.features) == 0 for medium in generation.media)
    axes = decoders.step_axes(decoder.layout, generation.tokens, adds_tokens) | _media_axes(generation.media)
    return [Component(whole, kwargs=prefill, dynamic_axes=axes, examples=[decode])], generation
