"""The small files of a repository: what they say, and copying them beside the exported models."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from exporter.errors import UsageError

ADAPTER_CONFIG = "adapter_config.json"
_OTHER_FORMATS = ("*.onnx", "*.onnx_data", "*.h5", "*.msgpack", "*.gguf", "*optimizer.pt")
_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
_SIDE_FILES = (
    *("*config.json", "config_*.json", "modules.json", "model_index.json"),
    *("tokenizer.json", "*vocab*.json", "vocab.txt", "merges.txt", "bpe.codes", "*.model", "*.spm", "*.tiktoken"),
    *("special_tokens_map.json", "added_tokens.json", "normalizer.json", "chat_template.*"),
)


@dataclass(frozen=True)
class Repository:
    """A model on the Hub or in a folder."""

    location: str  # what `from_pretrained` takes
    folder: Path  # holds at least the side files
    revision: str | None = None

    @classmethod
    def find(cls, name: str, revision: str | None = None, subfolder: str | None = None) -> Repository:
        folder = Path(name).expanduser()
        if folder.is_dir():
            if revision:
                raise UsageError(f"--revision chooses within a repository on the Hub; {name} is a folder.")
            return cls._local(folder, subfolder or "", name)
        if name.startswith((".", "~")) or PureWindowsPath(name).anchor:
            raise UsageError(f"There is no folder {name}.")
        from huggingface_hub import snapshot_download

        download = partial(snapshot_download, name, revision=revision)
        if subfolder:  # weights and all, since not every library loads from one
            inside = PurePosixPath(subfolder)
            folder = Path(download(allow_patterns=f"{inside}/*", ignore_patterns=list(_OTHER_FORMATS)))
            return cls._local(folder, subfolder, name)
        return cls(name, Path(download(allow_patterns=[f"*{pattern}" for pattern in _SIDE_FILES])), revision)

    @classmethod
    def _local(cls, root: Path, subfolder: str, name: str) -> Repository:
        if not (root / subfolder).is_dir():
            raise UsageError(f"{name} has no subfolder {subfolder}.")
        return cls(str(root / subfolder), root / subfolder)

    @property
    def is_local(self) -> bool:
        return self.location == str(self.folder)

    def has(self, *names: str) -> bool:
        return any((self.folder / name).is_file() for name in names)

    def read_json(self, name: str) -> Any:
        """The file's contents, or an empty dict if there is no such file."""
        try:
            return json.loads((self.folder / name).read_bytes()) if self.has(name) else {}
        except ValueError as error:
            raise UsageError(f"{name} in {self.location} is not valid JSON: {error}") from error

    def safetensors(self) -> list[Path]:
        """The files that transformers loads the weights from, if they have that format. Downloads them."""
        folder = self.folder
        if not self.is_local:
            from huggingface_hub import snapshot_download

            folder = Path(snapshot_download(self.location, revision=self.revision, allow_patterns=list(_WEIGHTS)))
        return [file for pattern in _WEIGHTS for file in sorted(folder.glob(pattern))]

    def copy_side_files(self, target: Path, then: Callable[[Path], None] | None = None) -> None:
        """Copy rather than save again: older consumers cannot read what a newer `save_pretrained` writes."""
        parts = {*self.read_json("model_index.json"), *(module["path"] for module in self.read_json("modules.json"))}
        for folder in [self.folder, *(path for path in self.folder.iterdir() if path.name in parts)]:
            for file in {file for pattern in _SIDE_FILES for file in folder.glob(pattern) if file.is_file()}:
                copy = target / file.relative_to(self.folder)
                if file.name != ADAPTER_CONFIG and not (copy.exists() and copy.samefile(file)):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        if then:
            then(target)
