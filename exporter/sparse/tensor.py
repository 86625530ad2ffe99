"""What a traced model holds in place of a sparse tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NoReturn, Self

import torch
from torch import Tensor

from exporter.tracer.core.context import handle
from exporter.tracer.proxies.composite import CompositeTensor, refuse_use
from shape_inference import torch_private

COMPRESSED = {torch.sparse_csr: 0, torch.sparse_csc: 1}
"""For each such layout, the axis by which its entries are sorted."""
LAYOUTS = (torch.sparse_coo, *COMPRESSED)


def refuse(what: str) -> NoReturn:
    refuse_use(what, "Call to_dense() before it.")


class Sparse(CompositeTensor):
    """The entries of a tensor of any sparse layout. Those at one place add up."""

    kind, conversion = "sparse", "to_dense"
    places: Tensor
    """A row for each sparse axis, and a column for each entry."""
    entries: Tensor
    sizes: tuple[int, ...]
    form: torch.layout
    is_sorted: bool
    """Whether the places are in the layout's order, each once."""

    def __new__(
        cls,
        places: Tensor,
        entries: Tensor,
        sizes: Sequence[int],
        form: torch.layout = torch.sparse_coo,
        is_sorted: bool = False,
    ) -> Self:
        made = torch_private.make_opaque_tensor(cls, entries.dtype, entries.device)
        made.places, made.entries, made.sizes, made.form, made.is_sorted = (
            places,
            entries,
            tuple(sizes),
            form,
            is_sorted,
        )
        return made

    def with_entries(self, entries: Tensor) -> Sparse:
        return Sparse(self.places, entries, self.sizes, self.form, self.is_sorted)

    @property
    def sparse_sizes(self) -> tuple[int, ...]:
        return self.sizes[: self.places.shape[0]]

    def offsets(self, order: Sequence[int] | None = None) -> Tensor:
        """Where each entry lies, if the sparse axes are flattened in this order."""
        total = self.places.new_zeros(self.places.shape[1])
        for axis in order or range(len(self.sparse_sizes)):
            total = total * self.sizes[axis] + self.places[axis]
        return total

    def dense(self) -> Tensor:
        return summed(self.entries, self.offsets(), math.prod(self.sparse_sizes)).reshape(self.sizes)

    def sorted(self, form: torch.layout) -> Sparse:
        if self.is_sorted and COMPRESSED.get(self.form, 0) == COMPRESSED.get(form, 0):
            return Sparse(self.places, self.entries, self.sizes, form, True)
        distinct, groups = self.offsets([1, 0] if form == torch.sparse_csc else None).unique(return_inverse=True)
        places = self.places.new_zeros(distinct.shape[0], len(self.sparse_sizes)).index_copy(0, groups, self.places.T)
        return Sparse(places.T, summed(self.entries, groups, distinct.shape[0]), self.sizes, form, True)

    @property
    def layout(self) -> torch.layout:  # type: ignore[override]
        return self.form

    def __repr__(self, **_: object) -> str:  # type: ignore[override]
        return f"Sparse({self.places!r}, {self.entries!r})"


def summed(entries: Tensor, places: Tensor, count: int) -> Tensor:
    return entries.new_zeros(count, *entries.shape[1:]).index_add(0, places, entries)


def is_sparse(x: object) -> bool:
    with torch_private.torch_function_off():
        return isinstance(x, Tensor) and x.layout in LAYOUTS


def _parts(x: Tensor) -> tuple[Tensor, Tensor, bool]:
    if x.layout == torch.sparse_coo:
        return *torch_private.sparse_parts(x), x.is_coalesced()
    if x.dim() - x.dense_dim() != 2:
        refuse("A batch of compressed sparse matrices")
    axis = COMPRESSED[x.layout]
    starts, others = (x.ccol_indices(), x.row_indices()) if axis else (x.crow_indices(), x.col_indices())
    return expanded(starts, others, axis), x.values().detach(), True


def expanded(starts: Tensor, others: Tensor, axis: int) -> Tensor:
    """The places of a layout that is compressed along this axis."""
    return torch.ops.aten._convert_indices_from_csr_to_coo(starts, others, transpose=axis == 1)


def lifted(x: object) -> object:
    """The traced form of a sparse tensor that the model holds; anything else as it is."""
    if isinstance(x, Sparse) or not isinstance(x, Tensor) or not is_sparse(x):
        return x
    _, places, entries, sizes, form, is_sorted = handle(
        lambda ctx: ctx.recorder.once((id(x), "sparse"), lambda: _described(x))
    )
    return Sparse(places, entries, sizes, form, is_sorted)


def _described(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Sequence[int], torch.layout, bool]:
    """It holds the tensor, whose id is its key."""
    places, entries, is_sorted = _parts(x)
    return x, places, entries, x.shape, x.layout, is_sorted
