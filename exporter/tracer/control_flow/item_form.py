"""How the items of a list whose length varies nest their tensors and numbers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from exporter.errors import UnsupportedError
from exporter.tracer.control_flow.merge_objects import holder_in, is_leaf
from exporter.tracer.control_flow.tagged import Tagged
from exporter.tracer.core.context import current
from exporter.tracer.core.retrace import Site
from exporter.tracer.core.slots import OnConflict
from exporter.tracer.proxies.holder import TensorHolder, held
from exporter.tracer.proxies.sequences import SymbolicList
from exporter.tracer.proxies.tensor import TracedTensor
from shape_inference import torch_private


def _kind(part: object) -> object:
    """None for None, a triple for a slice, and otherwise a class."""
    if type(part) is slice:
        return _kind(part.start), _kind(part.stop), _kind(part.step)
    if isinstance(part, TensorHolder):
        return type(part)
    return None if part is None else torch.Tensor if isinstance(part, torch.Tensor) else object


def _leaves(parts: Iterable[object]) -> Iterator[Any]:
    for part in parts:
        if type(part) is slice:
            yield from _leaves((part.start, part.stop, part.step))
        elif part is not None:
            yield held(part)


def _part(kind: Any, leaves: Iterator[object]) -> object:
    if type(kind) is tuple:
        return slice(*(_part(each, leaves) for each in kind))
    if kind is None:
        return None
    return kind(next(leaves)) if issubclass(kind, TensorHolder) else next(leaves)


class Misfit(UnsupportedError):
    """An item is not of the form that the list's other items have."""


class ItemForm:
    """The form that all items share, what to do if one turns out to be written later, and the loop that makes them."""

    def __init__(self, sample: object, on_conflict: OnConflict, loop: Site = None) -> None:
        self.is_tagged = type(sample) is Tagged
        self.loop = loop
        parts, self._structure = torch_private.tree_flatten(sample)
        self._kinds = list(map(_kind, parts))
        self.is_number = [not isinstance(leaf, torch.Tensor) for leaf in _leaves(parts)]
        self.on_conflict = on_conflict

    def fits(self, item: object) -> bool:
        parts, structure = torch_private.tree_flatten(item)
        is_alike = structure == self._structure and list(map(_kind, parts)) == self._kinds
        return is_alike and bool(self.is_number) and all(map(is_leaf, _leaves(parts)))

    def leaves(self, item: object) -> list[torch.Tensor | float]:
        if not self.fits(item):
            raise Misfit("the items of a list that grows in it must all be tensors or numbers, nested alike")
        leaves = list(_leaves(torch_private.tree_flatten(item)[0]))
        if any(isinstance(leaf, TracedTensor) and leaf.__class__ is not torch.Tensor for leaf in leaves):
            raise Misfit("the items of a list that grows in it must be plain tensors, not of a subclass")
        if any(type(leaf) is TracedTensor and vars(leaf) for leaf in leaves):
            raise Misfit("the tensors in a list that grows in it must have no attributes")
        return leaves

    def watch(self, item: object) -> None:
        """Called for one that goes into the list or comes out. A write to a list, dict or attribute is lost."""

        def visit(part: object) -> bool:
            if (holder := vars(part) if type(part) is TracedTensor else holder_in(part)) is not None:
                current().copies.watch(holder, self.on_conflict)
            elif isinstance(part, tuple):
                current().copies.note_remade(part, self.on_conflict)
            return isinstance(part, SymbolicList)

        torch_private.tree_flatten(item, is_leaf=visit)

    @property
    def is_one_number(self) -> bool:
        return self._structure.is_leaf() and self._kinds == [object]

    def item(self, leaves: Iterable[object]) -> object:
        """The reverse of `leaves`."""
        rest = iter(leaves)
        return torch_private.tree_unflatten([_part(kind, rest) for kind in self._kinds], self._structure)
