"""Older repositories leave much to defaults in transformers' Python code, which transformers.js does not have."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase


def defaults_writer(
    tokenizer: PreTrainedTokenizerBase | None, config: PreTrainedConfig | None = None
) -> Callable[[Path], None]:
    """A function that adds to copied side files what they leave unsaid. It changes nothing that they do say."""
    # All is read now, as making examples leaves padding settings behind in the tokenizer.
    backend = getattr(tokenizer, "backend_tokenizer", None)
    whole_tokenizer = backend.to_str() if backend else None
    special_tokens = getattr(tokenizer, "special_tokens_map", {})
    settings = config.to_diff_dict() if config else {}
    defaults: dict[str, dict[str, object]] = {
        "tokenizer_config.json": {key: token for key, token in special_tokens.items() if isinstance(token, str)},
        "config.json": {key: size for key, size in settings.items() if type(size) is int},
    }

    def write(folder: Path) -> None:
        if whole_tokenizer and not (folder / "tokenizer.json").exists():
            (folder / "tokenizer.json").write_text(whole_tokenizer, encoding="utf-8")
        for name, values in defaults.items():
            file = folder / name
            stated = json.loads(file.read_bytes()) if file.exists() else {}
            if values.keys() - stated.keys():
                file.write_text(json.dumps(values | stated, indent=2) + "\n", encoding="utf-8")

    return write
