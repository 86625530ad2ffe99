"""Arguments that are not one tensor in every call: a tensor that may be None, and a list whose length varies.

The tracer and the verifier know only tensors, so inside the exporter each is two of them: its values, and a companion
that tells how to read those. `loose_ports` makes the file take the optional or the sequence itself.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import cast

import torch

from exporter.errors import UsageError
from exporter.model import trees
from exporter.model.trees import Path
from exporter.tracer.core.context import active, handle
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.sequences import sequence

Pair = tuple[torch.Tensor, torch.Tensor]


@dataclasses.dataclass
class OptionalInput:
    """Its companion says whether it is there. Where it is not, `example` stands in."""

    example: torch.Tensor
    kind, companion = "optional", "present"

    def encode(self, value: object, name: str) -> Pair:
        if not isinstance(value, torch.Tensor | None):
            raise UsageError(f"`{name}` must be a tensor or None, not {type(value).__name__}.")
        return self.example if value is None else value, torch.tensor(value is not None, device="cpu")

    def decode(self, values: torch.Tensor, is_present: torch.Tensor) -> torch.Tensor | None:
        return values if is_present else None


@dataclasses.dataclass
class SequenceInput:
    """Its values are the tensors, padded to one shape and stacked. Its companion has a row of sizes for each."""

    example: torch.Tensor
    ragged: set[int]
    """The axes on which the tensors may differ."""
    kind, companion = "sequence", "sizes"

    def encode(self, value: object, name: str) -> Pair:
        like = self.example
        if not isinstance(value, list | tuple) or not all(map(self._fits, value)):
            sizes = ", ".join("any" if axis in self.ragged else str(size) for axis, size in enumerate(like.shape))
            raise UsageError(f"`{name}` must be a list of {like.dtype} tensors of shape [{sizes}].")
        sizes_of_all = torch.tensor([tuple(each.shape) for each in value], dtype=torch.int64, device="cpu")
        largest = sizes_of_all.amax(0).tolist() if value else like.shape
        padded = like.new_zeros((len(value), *largest))
        for row, each in zip(padded, value):
            row[tuple(map(slice, each.shape))] = each.detach()
        return padded, sizes_of_all.reshape(len(value), like.dim())

    def _fits(self, item: object) -> bool:
        like = self.example
        if not isinstance(item, torch.Tensor) or (item.dtype, item.dim()) != (like.dtype, like.dim()):
            return False
        return all(axis in self.ragged or size == like.shape[axis] for axis, size in enumerate(item.shape))

    def decode(self, padded: torch.Tensor, sizes: torch.Tensor) -> Sequence[torch.Tensor]:
        def item(index: int) -> torch.Tensor:
            tensor = padded.select(0, index)
            for axis in sorted(self.ragged):
                tensor = torch.ops.aten.slice(tensor, axis, 0, sizes.select(0, index)[axis].item())
            return tensor.clone(memory_format=torch.contiguous_format)

        if active.context is None:
            return [item(index) for index in range(len(padded))]
        return handle(sequence, numbers.expression(padded.shape[0]), item)


Loose = OptionalInput | SequenceInput


def find_loose(examples: Sequence[object], path: Path = ()) -> Iterator[tuple[Path, Loose]]:
    """The places where these structures have a tensor or None, or lists of tensors of different lengths."""
    given = [each for each in examples if each is not None]
    if given and all(isinstance(each, torch.Tensor) for each in given):
        if len(given) < len(examples):
            yield path, OptionalInput(cast(torch.Tensor, given[0]))
        return
    opened = [found[0] for found in map(trees.open_up, examples) if found is not None]
    if len(opened) < len(examples):
        return
    if all(parts.keys() == opened[0].keys() for parts in opened):
        for key in opened[0]:
            yield from find_loose([parts[key] for parts in opened], (*path, key))
    elif all(type(each) in (list, tuple) for each in examples):
        items = [item for parts in opened for item in parts.values()]
        if len(tensors := [item for item in items if isinstance(item, torch.Tensor)]) == len(items):
            columns = zip(*(each.shape for each in tensors))
            yield path, SequenceInput(tensors[0], {axis for axis, sizes in enumerate(columns) if len(set(sizes)) > 1})


def part_at(whole: object, path: Path) -> object:
    """None where there is no such part."""
    for key in path:
        whole = opened[0].get(key) if (opened := trees.open_up(whole)) else None
    return whole


def with_part(whole: object, path: Path, part: object) -> object:
    """A copy with another part at this path. One that is built otherwise is left for the caller's own check."""
    if not path:
        return part
    if (opened := trees.open_up(whole)) is None:
        return whole
    parts, build = opened
    return build(parts | {path[0]: with_part(parts.get(path[0]), path[1:], part)})
