"""A model that speaks frame by frame: its decoder reads the frames of a spectrogram, and not tokens."""

from __future__ import annotations

import contextlib

import torch
from transformers import PreTrainedModel

from exporter.sources.bundle import BATCH, Bundle, Component
from exporter.sources.huggingface.examples import Inputs, Processors, make_examples, parameters_of
from exporter.sources.huggingface.wrappers import Forward
from exporter.sources.samples import noise, placed

FRAMES = "decoder_input_values"
_SPEAKER = "speaker_embeddings"
_NOTE = (
    f"The file has no cache. Start {FRAMES} with a frame of zeros, and append the last of `frames` until stop_logits "
    "say to end. A vocoder, which is a model of its own, makes sound of `spectrogram`."
)


class Speaker(Forward):
    """`forward` returns only the refined spectrogram. To go on and to stop takes the other results of its head."""

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        results: list[tuple[torch.Tensor, ...]] = []
        with contextlib.ExitStack() as hooks:
            for child in self.model.children():
                hooks.enter_context(child.register_forward_hook(lambda _, __, result: results.append(result)))
            spectrogram = self.model(**inputs, **self.options, return_dict=True).spectrogram
        others = {each.dim(): each for each in results[-1] if each is not spectrogram}
        return {"spectrogram": spectrogram, "frames": others[3], "stop_logits": others[2]}


def spectrogram_bundle(model: PreTrainedModel, processors: Processors) -> Bundle:
    examples, axes = make_examples(model, processors, only="input_ids")
    axes[FRAMES] = {0: BATCH, 1: "decoder_sequence_length"}
    for length, example in enumerate(examples, 3):
        batch_size = len(example["input_ids"])
        example[FRAMES] = placed(noise(batch_size, length, model.config.num_mel_bins), model)
        if _SPEAKER in parameters_of(model):
            example[_SPEAKER] = placed(noise(batch_size, model.config.speaker_embedding_dim), model)
            axes[_SPEAKER] = {0: BATCH}
    speaker = Speaker(model)
    with torch.random.fork_rng():  # such decoders keep their dropout on
        speaker(**examples[0])
    return Bundle([Component(speaker, kwargs=examples[0], dynamic_axes=axes, examples=examples[1:])], notes=[_NOTE])
