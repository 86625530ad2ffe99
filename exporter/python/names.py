"""The names that a model gives its modules and tensors."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from shape_inference import torch_private


class Names:
    """Dotted paths from the root modules, by the id of what they name."""

    def __init__(self, roots: Iterable[torch.nn.Module]) -> None:
        self.modules: dict[int, str] = {}
        self.tensors: dict[int, str] = {}
        self.holders: dict[int, str] = {}
        """The dicts in which modules keep their attributes, and the lists and dicts among those."""
        for root in roots:
            for path, module in root.named_modules():
                self._add(path, module)

    def _add(self, path: str, module: torch.nn.Module) -> None:
        self.modules.setdefault(id(module), path)
        for table in (*torch_private.tables(module), vars(module)):
            self.holders.setdefault(id(table), path)
            for key, item in table.items():
                if isinstance(item, torch.Tensor):
                    self.tensors.setdefault(id(item), f"{path}.{key}".lstrip("."))
                elif type(item) in (list, dict):
                    self.holders.setdefault(id(item), f"{path}.{key}")
