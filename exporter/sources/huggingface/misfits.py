"""Checkpoints whose features of a medium are not as wide as the embeddings that they stand for.

PyTorch runs the encoder of such a model, and the rest on text, but fails on any prompt that holds the medium.
"""

from __future__ import annotations

import torch
from transformers import PreTrainedModel

from exporter.sources.huggingface.media import Medium, prompt_with
from exporter.sources.libraries import MODEL_ERRORS


class _Merged(Exception):
    """The model has put the features into the prompt."""


def is_misfit(model: PreTrainedModel, medium: Medium, text: torch.Tensor) -> bool:
    """Whether the model would take the features if its embeddings had their width, which they have not."""
    table, width = model.get_input_embeddings(), medium.features.shape[1]
    if table.weight.shape[1] == width or not medium.encoder:
        return False

    def stop(*_: object) -> None:
        raise _Merged

    with (
        table.register_forward_hook(lambda _, __, rows: rows.new_zeros(*rows.shape[:-1], width)),
        model.get_decoder().register_forward_pre_hook(stop),
    ):
        try:
            model(**prompt_with(model, [medium], text))
        except _Merged:
            return True
        except MODEL_ERRORS:
            pass
    return False


def misfit_note(model: PreTrainedModel, medium: Medium) -> str:
    return (
        f"{type(model).__name__} itself fails on a prompt with any {medium.kind}, and so will these files: its config "
        f"makes {medium.kind}_features of width {medium.features.shape[1]}, to stand for embeddings of width "
        f"{model.get_input_embeddings().weight.shape[1]}. They are verified apart, the decoder on text. Mend the "
        "checkpoint to use them together."
    )
