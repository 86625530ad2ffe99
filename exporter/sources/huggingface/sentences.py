"""sentence-transformers models, with their pooling, projections and normalisation inside the graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from exporter.sources.bundle import BATCH, SEQUENCE, Bundle, Component, Request
from exporter.sources.huggingface.defaults import defaults_writer
from exporter.sources.huggingface.examples import TEXTS, Inputs
from exporter.sources.huggingface.repository import Repository
from exporter.sources.huggingface.weights import load_pretrained, refuse_missing, without_pooler
from exporter.sources.libraries import guessing_inputs, is_instance, needs_trust
from exporter.sources.samples import placed, tensors_in

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

TASK = "sentence-similarity"


class SentenceEncoder(torch.nn.Module):
    def __init__(self, model: SentenceTransformer) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        features = self.model(inputs)
        # Optimum loads the token embeddings only under this name.
        tokens = {"last_hidden_state": features["token_embeddings"]} if "token_embeddings" in features else {}
        return {**tokens, "sentence_embedding": features["sentence_embedding"][:, : self.model.truncate_dim]}


def applies(repository: Repository, task: str | None) -> bool:
    """Cross-encoders are saved with a modules.json too, but are plain transformers classifiers."""
    kind = repository.read_json("config_sentence_transformers.json").get("model_type", "SentenceTransformer")
    return repository.has("modules.json") and kind == "SentenceTransformer" and task in (None, TASK)


def load_sentence_model(repository: Repository, request: Request) -> Bundle:
    # The library itself imports whatever a local folder names, whether trusted or not.
    entries = repository.read_json("modules.json")
    if not request.trust and not all(entry["type"].startswith("sentence_transformers.") for entry in entries):
        raise needs_trust(request.name)
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        repository.location,
        revision=repository.revision,
        device="cpu",
        trust_remote_code=request.trust,
        model_kwargs={"dtype": torch.float32},
    ).eval()
    for entry, module in zip(entries, model):
        # The library does not pass on which weights were missing, so ask transformers again.
        encoder: Any = getattr(module, "auto_model", None)
        if request.pretrained and is_instance(encoder, "transformers", "PreTrainedModel"):
            _, missing = load_pretrained(type(encoder), repository, subfolder=entry["path"])
            refuse_missing(request.name, encoder, without_pooler(missing))
    write_defaults = defaults_writer(getattr(model, "tokenizer", None))
    with guessing_inputs(model):
        component = sentence_component(model) if request.infer_inputs else Component(SentenceEncoder(model))
    return Bundle([component], TASK, model, write_defaults)


def sentence_component(model: SentenceTransformer) -> Component:
    tokenize = getattr(model, "preprocess", model.tokenize)
    first, second = ({name: placed(x, model) for name, x in tensors_in(tokenize(texts)).items()} for texts in TEXTS)
    # Static embeddings take all tokens in one row, and offsets into it.
    axes = {name: {0: BATCH, 1: SEQUENCE} if x.dim() == 2 else {0: f"{name}_length"} for name, x in first.items()}
    return Component(SentenceEncoder(model), kwargs=first, dynamic_axes=axes, examples=[second])
