"""A transformers decoder as the folder that onnxruntime-genai loads."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from transformers import PreTrainedModel

from exporter.sources.bundle import Bundle
from exporter.sources.huggingface.decoders import cached_decoder, text_prompt
from exporter.sources.huggingface.examples import Processors
from exporter.sources.huggingface.genai.config import config_writer
from exporter.sources.huggingface.genai.step import step_component
from exporter.sources.huggingface.genai.verification import verify_generation
from exporter.sources.huggingface.state import PAST, NoCache
from exporter.targets.genai import refuse

__all__ = ["genai_bundle"]


def genai_bundle(model: PreTrainedModel, processors: Processors) -> Bundle:
    prompt = text_prompt(model, processors)
    try:
        decoder, _ = cached_decoder(model, prompt)
    except NoCache as reason:
        refuse(f"it has no cache, as {reason}")
    slots = decoder.layout.slots
    if other := next((name for name in slots if not name.startswith(PAST)), None):
        refuse(f"it has other state than keys and values, such as {other}")
    if len({slot.example.shape[1::2] for slot in slots.values()}) > 1:
        refuse("its keys and values do not all have the same number and size of heads")
    component = step_component(decoder, prompt)
    component = replace(component, write_config=config_writer(model, processors.tokenizer, component))
    return Bundle([component], verify=partial(verify_generation, model, prompt, component))
