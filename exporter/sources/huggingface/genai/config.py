"""`genai_config.json`: the file's names and sizes, the special tokens, and the model's own defaults for sampling."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from exporter.sources.bundle import Component
from exporter.sources.huggingface.state import PAST, PRESENT, as_past
from exporter.sources.samples import tensors_in

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

FILE_NAME = "genai_config.json"
_UNSTATED_CONTEXT = 2048
_SEARCH = {
    "do_sample": False,
    "length_penalty": 1.0,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
}
"""With the defaults of `generate`."""


def config_writer(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None, step: Component
) -> Callable[[Path], None]:
    """A function that writes the config beside a file."""
    text = model.config.get_text_config(decoder=True)
    outputs = tensors_in(step.model(**step.kwargs))
    past = list(as_past(outputs).values())
    context_length = context_length_of(model)
    decoder = {
        "session_options": {"provider_options": []},
        "num_hidden_layers": len(past) // 2,
        "num_key_value_heads": past[0].shape[1],
        "head_size": past[0].shape[3],
        "num_attention_heads": getattr(text, "num_attention_heads", past[0].shape[1]),
        "hidden_size": model.get_input_embeddings().weight.shape[1],
        "inputs": {"past_key_names": f"{PAST}.%d.key", "past_value_names": f"{PAST}.%d.value"},
        "outputs": {"present_key_names": f"{PRESENT}.%d.key", "present_value_names": f"{PRESENT}.%d.value"},
    }
    vocabulary_size = outputs["logits"].shape[-1]
    stated = {name: value for name in _SEARCH if (value := getattr(model.generation_config, name, None)) is not None}
    config = {
        "model": {
            "type": "decoder",
            "vocab_size": vocabulary_size,
            "context_length": context_length,
            **_special_tokens(model, tokenizer, vocabulary_size),
            "decoder": decoder,
        },
        "search": {
            **_SEARCH,
            **stated,
            "max_length": context_length,
            "past_present_share_buffer": stated.get("num_beams", 1) == 1,
        },
    }

    def write(file: Path) -> None:
        decoder["filename"] = file.name
        file.with_name(FILE_NAME).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")

    return write


def context_length_of(model: PreTrainedModel) -> int:
    return getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None) or _UNSTATED_CONTEXT


def _special_tokens(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None, vocabulary_size: int
) -> dict[str, int | list[int]]:
    def stated(name: str) -> list[int]:
        """By each that has a say, the one that `generate` heeds first."""
        sources = (model.generation_config, model.config.get_text_config(decoder=True), tokenizer)
        found = [getattr(source, f"{name}_token_id", None) for source in sources]
        lists = [each if isinstance(each, list) else [each] for each in found if each is not None]
        return [token for each in lists for token in each if 0 <= token < vocabulary_size]

    ends, starts = list(dict.fromkeys(stated("eos"))), stated("bos")
    candidates = [*stated("pad"), *stated("unk"), *ends, 0]
    # In a batch, genai takes this token for padding wherever it stands, and chats are full of starts and ends.
    pad = next((token for token in candidates if token not in ends + starts), candidates[0])
    return {"bos_token_id": (starts or [pad])[0], "eos_token_id": ends or [pad], "pad_token_id": pad}
