"""Ops that lay tensors out, whose kernels in PyTorch would fix a size or branch on one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from symbolic.registry import decomposition

aten = torch.ops.aten


@decomposition("broadcast_tensors")
def broadcast_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    # Only its shape is used, so this tensor is not in the file unless a rank is unknown.
    common = functools.reduce(torch.logical_or, (torch.zeros_like(x, dtype=torch.bool) for x in tensors))
    return [x.expand(common.shape) if type(common.dim()) is int else x.expand_as(common) for x in tensors]


@decomposition("diagonal_scatter.default")
def diagonal_scatter(x: Tensor, source: Tensor, offset: int, first: int, second: int) -> Tensor:
    result = x.clone()
    result.diagonal(offset, first, second).copy_(source)
    return result


@decomposition("diag_embed.default")
def diag_embed(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    before, after = (x.new_zeros(*x.shape[:-1], torch.sym_max(count, 0)) for count in (offset, -offset))
    row = torch.cat([before, x, after], -1)
    positions = torch.arange(row.shape[-1], device=x.device)
    matrices = torch.where(positions[:, None] + offset == positions, row.unsqueeze(-2), x.new_zeros(()))
    return matrices.movedim((-2, -1), (first, second))


@decomposition("trace.default")
def trace(x: Tensor) -> Tensor:
    return x.diagonal().sum()


@decomposition("as_strided_scatter.default")
def as_strided_scatter(
    x: Tensor, source: Tensor, sizes: Sequence[int], strides: Sequence[int], offset: int | None
) -> Tensor:
    if x.storage_offset() or not x.is_contiguous():
        return NotImplemented
    result = x.clone()
    result.as_strided(sizes, strides, offset).copy_(source)
    return result


@decomposition("resize.default")
def resize(x: Tensor, sizes: Sequence[int], memory_format: torch.memory_format | None) -> Tensor:
    """The elements that it adds are undefined in PyTorch, and zero here."""
    if memory_format not in (None, torch.contiguous_format) or not x.is_contiguous():
        return NotImplemented
    count = math.prod(sizes)
    return torch.cat([x.flatten(), x.new_zeros(torch.sym_max(count - x.numel(), 0))]).narrow(0, 0, count).view(sizes)


@decomposition("resize_as.default")
def resize_as(x: Tensor, other: Tensor, memory_format: torch.memory_format | None) -> Tensor:
    return resize(x, other.shape, memory_format)


@decomposition("rot90.default")
def rot90(x: Tensor, turns: int, dims: list[int]) -> Tensor:
    flipped = x.flip([[], dims[1:], dims, dims[:1]][turns % 4])
    return flipped.transpose(*dims) if turns % 2 else flipped


@decomposition("kron.default")
def kron(a: Tensor, b: Tensor) -> Tensor:
    rank = max(len(a.shape), len(b.shape))
    outer, inner = ((1,) * (rank - len(x.shape)) + tuple(x.shape) for x in (a, b))
    product = a.reshape([n for size in outer for n in (size, 1)]) * b.reshape([n for size in inner for n in (1, size)])
    return product.reshape([n * m for n, m in zip(outer, inner)])


@decomposition("block_diag.default")
def block_diag(tensors: Sequence[Tensor]) -> Tensor:
    blocks = [torch.atleast_2d(x) for x in tensors]
    widths = [x.shape[1] for x in blocks]
    bands = [
        torch.cat([x.new_zeros(x.shape[0], sum(widths[:i])), x, x.new_zeros(x.shape[0], sum(widths[i + 1 :]))], 1)
        for i, x in enumerate(blocks)
    ]
    return torch.cat(bands)


@decomposition("combinations")
def combinations(x: Tensor, length: int, with_replacement: bool) -> Tensor:
    if length == 0:
        return x.new_zeros(0)
    grids = torch.meshgrid([torch.arange(x.shape[0], device=x.device)] * int(length), indexing="ij")
    rising = (a <= b if with_replacement else a < b for a, b in itertools.pairwise(grids))
    return x[functools.reduce(torch.logical_and, rising, grids[0] >= 0).nonzero()]


@decomposition("diff.default")
def diff(x: Tensor, order: int, dim: int, before: Tensor | None, after: Tensor | None) -> Tensor:
    if order == 0:
        return x
    x = torch.cat([part for part in (before, x, after) if part is not None], dim)
    for _ in range(order):
        later, earlier = aten.slice(x, dim, 1), aten.slice(x, dim, 0, -1)
        x = later != earlier if x.dtype == torch.bool else later - earlier
    return x


@decomposition("tensor_split.sections")
def split_evenly(x: Tensor, sections: int, dim: int) -> list[Tensor]:
    each, longer = divmod(x.size(dim), int(sections))
    starts = [i * each + torch.sym_min(i, longer) for i in range(int(sections) + 1)]
    return [x.narrow(dim, start, end - start) for start, end in itertools.pairwise(starts)]


@decomposition("tensor_split.indices")
def split_at(x: Tensor, cuts: Sequence[int], dim: int) -> list[Tensor]:
    return [aten.slice(x, dim, start, end) for start, end in itertools.pairwise([None, *cuts, None])]


@decomposition("tensor_split.tensor_indices_or_sections")
def split_by_tensor(x: Tensor, cuts: Tensor, dim: int) -> list[Tensor]:
    if not cuts.dim():
        return split_evenly(x, int(cuts), dim)
    return split_at(x, [cast(int, cuts[i].item()) for i in range(int(cuts.shape[0]))], dim)


def _split_along(axis: int, x: Tensor, cuts: int | Sequence[int]) -> Sequence[Tensor]:
    return x.tensor_split(cuts, axis if len(x.shape) > 1 else 0)


for _axis, _name in enumerate(("vsplit", "hsplit", "dsplit")):
    decomposition(_name)(functools.partial(_split_along, _axis))


@decomposition("sum_to_size")
def sum_to_size(x: Tensor, sizes: Sequence[int]) -> Tensor:
    padded: list[int] = [*[1] * (len(x.shape) - len(sizes)), *sizes]
    axes = [axis for axis, size in enumerate(padded) if (size == 1 if type(size) is int else size != x.shape[axis])]
    return x.sum(axes, keepdim=True).reshape(sizes) if axes else x


@decomposition("narrow.Tensor")
def narrow_from_tensor(x: Tensor, dim: int, start: Tensor, length: int) -> Tensor:
    return aten.narrow.default(x, dim, start.item(), length)


@decomposition("_chunk_cat.default")
def chunk_cat(tensors: Sequence[Tensor], dim: int, chunks: int) -> Tensor:
    def chunked(x: Tensor) -> Tensor:
        padding = x.new_zeros(*x.shape[:axis], -x.shape[axis] % chunks, *x.shape[axis + 1 :])
        return torch.cat([x, padding], axis).unflatten(axis, (chunks, -1)).flatten(axis + 1)

    axis = dim % len(tensors[0].shape)
    return torch.cat([chunked(x) for x in tensors], -1)


def _viewed(name: str, overload: str, *arguments: Any) -> Any:
    """The result gets memory of its own from the tracer, as PyTorch's has."""
    op = getattr(getattr(aten, name), overload)
    return op(*arguments[:2]) if name == "expand" else op(*arguments)


for _view in (  # noqa: SIM905
    "alias.default as_strided.default detach.default diagonal.default expand.default narrow.default permute.default "
    "select.int slice.Tensor split.Tensor split_with_sizes.default squeeze.default squeeze.dim squeeze.dims t.default "
    "transpose.int unbind.int unfold.default unsqueeze.default view.default view.dtype"
).split():
    decomposition(_view.replace(".", "_copy."))(functools.partial(_viewed, *_view.split(".")))
