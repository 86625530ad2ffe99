"""One step of a decoder, with the inputs and outputs that onnxruntime-genai has for it."""

from __future__ import annotations

import torch

from exporter.sources.bundle import Component
from exporter.sources.huggingface.decoders import NEW_TOKENS, step_axes, taken_by
from exporter.sources.huggingface.examples import Inputs
from exporter.sources.huggingface.genai.config import context_length_of
from exporter.sources.huggingface.state import as_past
from exporter.sources.huggingface.tokens import between
from exporter.sources.huggingface.wrappers import Decoder
from exporter.targets.genai import unpadded


class Step(torch.nn.Module):
    """Gives the logits of each row's last token. Padding, wherever it is, gets no position and stays out of the cache.

    The model is called without a mask, since the file's attention is told how long each row is.
    """

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.model, self.layout = decoder.model, decoder.layout
        self.context_length = context_length_of(self.model)

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        ids, positions, last = unpadded(inputs["input_ids"], inputs["attention_mask"], self.context_length)
        tokens = taken_by(self.model, {"input_ids": ids, "position_ids": positions})
        logits, cache = self.layout.passing.step(self.model, tokens, self.layout.cache(inputs, ids.shape[1]))
        return {"logits": logits.gather(1, last.expand(-1, 1, logits.shape[2])), **self.layout.present(cache)}


def step_component(decoder: Decoder, prompt: Inputs) -> Component:
    """The examples are a row that is continued by several tokens, and a batch's prompt and next token."""
    step, ids = Step(decoder), prompt["input_ids"]
    tokens, start = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, decoder.layout.at_start(len(ids))
    past = as_past(step(**between(tokens, 0, -NEW_TOKENS), **start))
    row = {name: tensor[:1].clone() for name, tensor in (between(tokens, -NEW_TOKENS, None) | past).items()}
    examples = [tokens | start, between(tokens, -NEW_TOKENS, 1 - NEW_TOKENS) | past]
    return Component(step, kwargs=row, dynamic_axes=step_axes(decoder.layout, tokens), examples=examples)
