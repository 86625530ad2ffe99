"""Masks and the many spellings of indexing, in terms of integer indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from symbolic.registry import decomposition

aten = torch.ops.aten
Indices = Sequence[Tensor | None]


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def true_positions(mask: Tensor) -> Tensor:
    """Where the flattened mask is true."""
    return mask.flatten().nonzero().squeeze(1)


def _without_masks(x: Tensor, indices: Indices) -> tuple[Tensor, list[Tensor | None]]:
    """`x` with the axes under each mask as one, and integer indices into that."""
    plain: list[Tensor | None] = []
    for index in indices:
        if index is not None and _is_mask(index):
            axis, rank = len(plain), len(index.shape)
            x = x if rank == 1 else x.flatten(axis, axis + rank - 1) if rank else x.unsqueeze(axis)
            index = true_positions(index)
        plain.append(index)
    return x, plain


@decomposition("index.Tensor")
def index(x: Tensor, indices: Indices) -> Tensor:
    return aten.index(*_without_masks(x, indices)) if any(map(_is_mask, indices)) else NotImplemented


@decomposition("index_put.default")
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    *skipped, mask = indices
    if mask is not None and all(index is None for index in skipped):
        trailing = len(x.shape) - len(skipped) - len(mask.shape)
        if values.dim() <= trailing:  # every chosen position gets the same values
            chosen = mask.bool()[(..., *[None] * trailing)]
            return torch.where(chosen, x + values if accumulate else values.to(x.dtype), x)
    return aten.index_put(*_without_masks(x, indices), values, accumulate).reshape(x.shape)


@decomposition("_unsafe_index.Tensor")
def unsafe_index(x: Tensor, indices: Indices) -> Tensor:
    return aten.index(x, indices)


@decomposition("_unsafe_index_put _index_put_impl.default")
def unsafe_index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    return aten.index_put(x, indices, values, accumulate)


def _clamped(x: Tensor, indices: Indices) -> list[Tensor | None]:
    """Indices that are masked out may be out of range."""
    return [None if index is None else index.clamp(-size, size - 1) for index, size in zip(indices, x.shape)]


@decomposition("_unsafe_masked_index")
def masked_index(x: Tensor, mask: Tensor, indices: Indices, fill: float) -> Tensor:
    if any(type(size) is int and size == 0 for size in x.shape):
        x = x.new_full(
            [torch.sym_max(size, int(index is not None)) for size, index in itertools.zip_longest(x.shape, indices)],
            fill,
        )
    return aten.index(x, _clamped(x, indices)).masked_fill(~mask, fill)


@decomposition("_unsafe_masked_index_put_accumulate")
def masked_index_add(x: Tensor, mask: Tensor, indices: Indices, values: Tensor) -> Tensor:
    if any(type(size) is int and size == 0 for size in x.shape):
        return x
    return aten.index_put(x, _clamped(x, indices), values.masked_fill(~mask, 0), True)


@decomposition("where.default nonzero_numpy")
def nonzero_columns(x: Tensor) -> Sequence[Tensor]:
    return (x if x.shape else x[None]).nonzero().unbind(1)


@decomposition("nonzero_static.default")
def nonzero_static(x: Tensor, size: int, fill: int) -> Tensor:
    found = x.nonzero()
    return torch.cat([found, found.new_full((size, x.dim()), fill)]).narrow(0, 0, size)


@decomposition("take_along_dim.default")
def take_along_dim(x: Tensor, index: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return x.take(index.flatten())
    dim %= len(x.shape)
    first, second = ([*each.shape[:dim], 1, *each.shape[dim + 1 :]] for each in (x, index))
    common = list((x.new_empty(first) + x.new_empty(second)).shape)
    common[dim] = -1
    return x.expand(common).gather(dim, index.expand(common).remainder(torch.sym_max(x.shape[dim], 1)))


@decomposition("masked_select.default")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.take(true_positions(mask))


@decomposition("masked_scatter.default")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    positions = true_positions(mask)
    return x.put(positions, source.flatten()[: positions.shape[0]])


def _put_along(x: Tensor, dim: int, index: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    rows = x if x.dim() else x[None]
    return aten.index_put(rows, [*[None] * (dim % len(rows.shape)), index.flatten()], values, accumulate).reshape(
        x.shape
    )


@decomposition("index_copy.default")
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _put_along(x, dim, index, source)


@decomposition("index_add.default")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float) -> Tensor:
    scaled = source if type(alpha) is int and alpha == 1 else (source * alpha).to(x.dtype)
    return _put_along(x, dim, index, scaled, accumulate=True)


@decomposition("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    return _put_along(x, dim, index, value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value))


@decomposition("index_reduce.default")
def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool) -> Tensor:
    source = source if source.dim() else source[None]
    trailing = (-1 - dim) % len(source.shape)
    spread = index.long().flatten()[(..., *[None] * trailing)].expand_as(source)
    return x.scatter_reduce(dim, spread, source, reduce, include_self=include_self)


@decomposition("scatter_reduce.two")
def scatter_mean(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool) -> Tensor:
    if reduce != "mean":
        return NotImplemented
    total = x.scatter_reduce(dim, index, source, "sum", include_self=include_self)
    own = torch.full_like(x, int(include_self), dtype=torch.int64)
    count = own.scatter_add(dim, index, torch.ones_like(index, dtype=torch.int64)).clamp(min=1)
    return total / count if x.is_floating_point() else total // count


_SEGMENT_REDUCTIONS = {
    "sum": ("sum", 0),
    "mean": ("sum", 0),
    "prod": ("prod", 1),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}


@decomposition("segment_reduce.default")
def segment_reduce(
    x: Tensor,
    reduce: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Tensor:
    """Rows before the first segment and after the last go to two more segments, which are cut off."""
    axis %= len(x.shape)
    if offsets is None:
        assert lengths is not None
        offsets = torch.cat([lengths.new_zeros(*lengths.shape[:-1], 1), lengths], -1).cumsum(-1)
    count, spread = offsets.shape[-1] - 1, (..., *[None] * (x.dim() - 1 - axis))
    rows = torch.arange(x.shape[axis], device=x.device).expand(x.shape[: axis + 1])
    segments = torch.searchsorted(offsets, rows, right=True)[spread].expand_as(x)
    how, identity = _SEGMENT_REDUCTIONS[reduce]
    start = x.new_full((*x.shape[:axis], count + 2, *x.shape[axis + 1 :]), identity if initial is None else initial)
    reduced = start.scatter_reduce(axis, segments, x, how).narrow(axis, 1, count)
    if reduce != "mean":
        return reduced
    return reduced / offsets.diff().clamp(min=0 if initial is None else 1)[spread]


@decomposition("repeat_interleave.self_int")
def repeat_each(x: Tensor, repeats: int, dim: int | None) -> Tensor:
    x, dim = (x.flatten(), 0) if dim is None else (x, dim % len(x.shape))
    return x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], repeats, *x.shape[dim + 1 :]).flatten(dim, dim + 1)


@decomposition("repeat_interleave.self_Tensor")
def repeat_by_counts(x: Tensor, repeats: Tensor, dim: int | None, output_size: int | None) -> Tensor:
    x, dim = (x.flatten(), 0) if dim is None else (x, dim)
    return x.index_select(dim, aten.repeat_interleave.Tensor(repeats.expand(x.size(dim)), output_size=output_size))


@decomposition("one_hot")
def one_hot(x: Tensor, classes: int) -> Tensor:
    if type(classes) is int and classes == -1:
        classes = cast(int, x.max().item()) + 1
    return (x.unsqueeze(-1) == torch.arange(classes, device=x.device)).long()


@decomposition("meshgrid")
def meshgrid(tensors: Sequence[Tensor], *indexing: str) -> list[Tensor]:
    axes = list(range(len(tensors)))
    if indexing == ("xy",):
        axes[:2] = axes[1::-1]
    sizes = [tensors[axis].numel() for axis in axes]
    return [x.view(x.numel(), *[1] * (len(axes) - 1 - axis)).expand(sizes) for x, axis in zip(tensors, axes)]
