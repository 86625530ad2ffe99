"""The component of a decoder-only model: one step, with the state that it carries."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch
from transformers import PreTrainedModel

from exporter.parity.compare import compare
from exporter.sources.bundle import BATCH, SEQUENCE, Bundle, Component, DynamicAxes
from exporter.sources.huggingface import greedy
from exporter.sources.huggingface.examples import Inputs, Processors, make_examples, parameters_of
from exporter.sources.huggingface.state import PAST_LENGTH, Layout, NoCache, as_past, as_present, find_layout
from exporter.sources.huggingface.tokens import between, decoder_inputs, time_axis
from exporter.sources.huggingface.windows import has_window, narrowed
from exporter.sources.huggingface.wrappers import Decoder, Forward
from exporter.sources.libraries import MODEL_ERRORS

NEW_TOKENS = 3
NO_CACHE = "The decoder has no cache, so pass it the whole sequence at each step"
NOT_WANTED = "it was exported with --no-cache"
_ONE_AT_A_TIME = "After the prompt, pass one token at a time: with more, the model itself gives other logits."
_NARROW_WINDOW = 3
_LONG_PROMPT = 260
"""Long enough for a state that keeps one entry for many tokens to grow."""


def decoder_bundle(model: PreTrainedModel, processors: Processors, cache: bool = True) -> Bundle:
    prompt = text_prompt(model, processors)
    tokens = taken_by(model, decoder_inputs(**prompt))
    try:
        if not cache:
            raise NoCache(NOT_WANTED)
        decoder, notes = cached_decoder(model, prompt)
    except NoCache as reason:
        component = Component(Forward(model), kwargs=tokens, dynamic_axes=token_axes(tokens))
        verify = partial(greedy.verify_decoder, model, prompt, component, {})
        return Bundle([component], verify=verify, notes=[f"{NO_CACHE}: {reason}."])
    component = step_component(decoder, tokens)
    verify = partial(greedy.verify_decoder, model, prompt, component, decoder.layout.at_start(len(prompt["input_ids"])))
    return Bundle([component], verify=verify, notes=notes, may_drop_cache=not decoder.layout.is_plain)


def text_prompt(model: PreTrainedModel, processors: Processors) -> Inputs:
    """Two rows, padded on the left if the model takes a mask."""
    (text, _), _ = make_examples(model, processors, only="input_ids")
    mask = text.get("attention_mask", torch.ones_like(text["input_ids"]))
    order = mask.argsort(stable=True)
    return {"input_ids": text["input_ids"].gather(1, order), "attention_mask": mask.gather(1, order)}


def taken_by(model: PreTrainedModel, tokens: Inputs) -> Inputs:
    return {name: tensor for name, tensor in tokens.items() if name in parameters_of(model)}


def token_axes(tokens: Inputs) -> DynamicAxes:
    return {name: {time_axis(name, x) - 1: BATCH, time_axis(name, x): SEQUENCE} for name, x in tokens.items()}


def cached_decoder(model: PreTrainedModel, prompt: Inputs) -> tuple[Decoder, list[str]]:
    """One step of the model, and notes on its use. Any state but keys and values is first tried out in PyTorch."""
    config = model.config.get_text_config(decoder=True)
    length = min(_LONG_PROMPT, getattr(config, "max_position_embeddings", None) or _LONG_PROMPT)
    row = prompt["input_ids"][:1].repeat(1, _LONG_PROMPT)[:, :length]
    short, long = (taken_by(model, decoder_inputs(*each)) for each in (prompt.values(), (row, torch.ones_like(row))))
    try:
        decoder = _with_right_windows(Decoder(model, find_layout(model, short, long)), short)
        if decoder.layout.is_plain:
            return decoder, []
        if not all(_steps_as_the_model(decoder, tokens) for tokens in (short, long)):
            raise NoCache("it gives other logits from a cache that starts as zeros")
        continues = is_close(_in_steps(decoder, short, []), _in_steps(decoder, short, [-NEW_TOKENS]))
    except MODEL_ERRORS as error:
        raise NoCache(f"it fails on a cache that is given as tensors ({type(error).__name__}: {error})") from error
    return decoder, [] if continues else [_ONE_AT_A_TIME]


def _with_right_windows(decoder: Decoder, tokens: Inputs) -> Decoder:
    """A model may leave its sliding window to its cache, which only a prompt longer than that window would show."""
    cache = getattr(decoder.layout.template, "self_attention_cache", decoder.layout.template)
    layers = [layer for layer in getattr(cache, "layers", ()) if has_window(type(layer))]
    if not layers:
        return decoder
    evicting = Decoder(decoder.model, replace(decoder.layout, evicts=True))
    with narrowed(decoder.model.config.get_text_config(decoder=True), layers, _NARROW_WINDOW):
        is_masked = is_close(_in_steps(evicting, tokens, [-1]), _in_steps(decoder, tokens, [-1]))
    return decoder if is_masked else evicting


def is_close(want: torch.Tensor, got: torch.Tensor) -> bool:
    return compare("logits", want, got).ok


def _in_steps(decoder: Decoder, tokens: Inputs, cuts: list[int]) -> torch.Tensor:
    """The last token's logits, when a new step begins at each cut."""
    outputs, past = {}, decoder.layout.at_start(len(tokens["input_ids"]))
    for start, end in zip([0, *cuts], [*cuts, None]):
        outputs = decoder(**between(tokens, start, end), **past)
        past = as_past(outputs)
    return outputs["logits"][:, -1]


def _steps_as_the_model(decoder: Decoder, tokens: Inputs) -> bool:
    cache = None
    for start, end in ((0, -2), (-2, -1), (-1, None)):
        logits, cache = decoder.step(between(tokens, start, end), cache)
    return is_close(logits[:, -1], _in_steps(decoder, tokens, [-2, -1]))


def step_component(decoder: Decoder, tokens: Inputs) -> Component:
    """The example continues a prompt by several tokens: prefill and decode are both special cases of that."""
    start = decoder.layout.at_start(len(next(iter(tokens.values()))))
    past = as_past(decoder(**between(tokens, 0, -NEW_TOKENS), **start))
    return Component(
        decoder,
        kwargs=between(tokens, -NEW_TOKENS, None) | past,
        dynamic_axes=step_axes(decoder.layout, tokens),
        examples=[tokens | start, between(tokens, -NEW_TOKENS, 1 - NEW_TOKENS) | past],
    )


def step_axes(layout: Layout, tokens: Inputs, adds_tokens: bool = False) -> DynamicAxes:
    """A model `adds_tokens` if its cache also holds some that the prompt and its mask do not."""
    axes, total = token_axes(tokens), f"{PAST_LENGTH} + {SEQUENCE}"
    if "attention_mask" in axes:
        axes["attention_mask"][1] = total if layout.keeps_tokens and not adds_tokens else f"total_{SEQUENCE}"
    for name, slot in layout.slots.items():
        axes[name] = slot.axes
        renamed = {BATCH: BATCH} if adds_tokens else {BATCH: BATCH, PAST_LENGTH: total}
        axes[as_present(name)] = {axis: renamed[label] for axis, label in slot.axes.items() if label in renamed}
    return axes
