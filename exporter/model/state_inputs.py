"""Attributes that carry data from one call to the next, turned into pairs of an input and an output."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import nn

from exporter.errors import UnsupportedError, UsageError, suggest
from exporter.model import trees
from exporter.model.signature import as_tensor
from shape_inference import torch_private


class State:
    """Some attributes of a model, by dotted name. `names` and `initial` list the tensors and numbers in them."""

    def __init__(self, root: nn.Module, names: Sequence[str]) -> None:
        self.places = {name: [find(root, name)] for name in names}
        leaves, self.tree = trees.flatten(self.values(), numbers=True)
        if empty := [name for name in names if not any(path[0] == name for path in leaves)]:
            raise UsageError(f"State `{empty[0]}` holds no tensor yet. Set it to its first value before the export.")
        self.names = [trees.dotted(path) for path in leaves]
        self.initial = [as_tensor(leaf, name) for name, leaf in zip(self.names, leaves.values())]

    @classmethod
    def of_weights(cls, root: nn.Module, but: State) -> State:
        """All parameters and saved buffers but those of quantisation. Tied ones count once, and are set together."""
        aliases: dict[int, list[str]] = {}
        saved = root.state_dict()
        buffers = [(name, tensor) for name, tensor in root.named_buffers(remove_duplicate=False) if name in saved]
        for name, tensor in (*root.named_parameters(remove_duplicate=False), *buffers):
            if name not in but.places and not _is_of_quantisation(find(root, name)[0], tensor):
                aliases.setdefault(id(tensor), []).append(name)
        weights = cls(root, [names[0] for names in aliases.values()])
        weights.places = {names[0]: [find(root, name) for name in names] for names in aliases.values()}
        return weights

    def values(self) -> dict[str, object]:
        return {name: getattr(*places[0]) for name, places in self.places.items()}

    def leaves(self) -> list[object]:
        leaves, tree = trees.flatten(self.values(), numbers=True)
        if list(leaves) != list(trees.paths(self.tree)):
            raise UnsupportedError(f"The state must keep its structure, but goes from {self.tree} to {tree}.")
        return list(leaves.values())

    @contextlib.contextmanager
    def set_to(self, tensors: Sequence[object]) -> Iterator[None]:
        before = self.values()
        try:
            self.assign(cast(dict[str, object], trees.unflatten(self.tree, tensors)))
            yield
        finally:
            self.assign(before)

    def assign(self, values: dict[str, object]) -> None:
        for name, places in self.places.items():
            for owner, attribute in places:
                parameters = torch_private.tables(owner)[0] if isinstance(owner, nn.Module) else {}
                if attribute in parameters:  # setattr takes only a Parameter there
                    parameters[attribute] = values[name]
                else:
                    setattr(owner, attribute, values[name])


def quantised_modules(root: nn.Module) -> list[str]:
    """The names of those that hold integer weights or scales, which a file stores even if its weights are inputs."""
    return [
        name or type(module).__name__
        for name, module in root.named_modules()
        if _is_from_quantiser(module) or any(map(_is_from_quantiser, module.parameters(recurse=False)))
    ]


def _is_of_quantisation(owner: object, tensor: torch.Tensor) -> bool:
    is_setting = _is_from_quantiser(owner) and not isinstance(tensor, nn.Parameter)
    return is_setting or tensor.is_quantized or _is_from_quantiser(tensor)


def _is_from_quantiser(item: object) -> bool:
    return type(item).__module__.startswith(("torch.ao.", "torchao."))


def find(root: nn.Module, name: str) -> tuple[object, str]:
    """The object that has the last attribute of a dotted name, and that attribute."""
    owner = value = root
    for attribute in name.split("."):
        owner = value
        if not hasattr(owner, attribute):
            known = [name for name, _ in root.named_buffers()]
            raise UsageError(f"state names {name!r}, which the model does not have. {suggest(name, known)}")
        value = getattr(owner, attribute)
    return owner, attribute
