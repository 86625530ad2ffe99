"""Finding values among others, and counting them into bins."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from symbolic.kernels import working_dtype
from symbolic.registry import decomposition

_FEW = 32
"""Comparing every element with up to this many others is cheaper than a search."""


def _promoted(a: Tensor | float, b: Tensor | float) -> list[Tensor]:
    dtype, device = torch.result_type(a, b), next(x.device for x in (a, b) if isinstance(x, Tensor))
    return [x.to(dtype) if isinstance(x, Tensor) else torch.full((), x, dtype=dtype, device=device) for x in (a, b)]


@decomposition("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    sequence: Tensor, x: Tensor | float, out_int32: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    if side is None and sorter is None and isinstance(x, Tensor) and x.dtype == sequence.dtype:
        return NotImplemented
    ordered = sequence if sorter is None else sequence.gather(-1, sorter)
    return torch.searchsorted(*_promoted(ordered, x), right=right or side == "right")


@decomposition("bucketize.Tensor bucketize.Scalar")
def bucketize(x: Tensor | float, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return torch.searchsorted(boundaries, x, right=right)


@decomposition("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def isin(x: Tensor | float, wanted: Tensor | float, assume_unique: bool, invert: bool) -> Tensor:
    x, wanted = _promoted(x, wanted)
    wanted = wanted.flatten()
    if any(type(count) is int and count <= _FEW for count in (wanted.numel(), x.numel())):
        found = (x.unsqueeze(-1) == wanted).any(-1)
    else:
        ordered = (wanted[~wanted.isnan()] if wanted.is_floating_point() else wanted).sort().values
        found = torch.searchsorted(ordered, x) != torch.searchsorted(ordered, x, right=True)
    return ~found if invert else found


@decomposition("bincount.default")
def bincount(x: Tensor, weights: Tensor | None, minlength: int) -> Tensor:
    x = x.long()
    weights = torch.ones_like(x) if weights is None else weights if weights.dtype == torch.float32 else weights.double()
    length: Any = torch.cat([x + 1, x.new_full((1,), minlength)]).max().item()
    return weights.new_zeros(torch.sym_max(length, 0)).scatter_add(0, x, weights)


def _tally(bins: Tensor, inside: Tensor, weight: Tensor, count: int) -> Tensor:
    """What falls outside goes to one more bin, which is cut off."""
    return weight.new_zeros(count + 1).scatter_add(0, torch.where(inside, bins, count), weight)[:count]


def _extent(x: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """The given range or else the data's, widened by `margin` if it is a point. That of no data is 0 to 1."""
    if given is None:
        padded = torch.cat([x, x.new_tensor([0, 1])])[: x.shape[0] + 2 - 2 * torch.sym_min(x.shape[0], 1)]
        low, high = padded.min(), padded.max()
    else:
        low, high = (x.new_full((), end) for end in given)
    return torch.where(low == high, low - margin, low), torch.where(low == high, high + margin, high)


def rounded_to(x: Tensor, dtype: torch.dtype) -> Tensor:
    """To a 16-bit float's precision by arithmetic, since ONNX Runtime skips the casts that would do it."""
    if dtype == x.dtype:
        return x
    info = torch.finfo(dtype)
    unit = 2 ** x.abs().clamp(min=info.tiny).log2().floor() * info.eps
    return (x / unit).round() * unit


@decomposition("histc.default")
def histc(x: Tensor, count: int, first: float, last: float) -> Tensor:
    x = x.flatten()
    low, high = _extent(x, None if first == last else (first, last), 1)
    rounded = functools.partial(rounded_to, dtype=x.dtype)
    x, low, high = (each.to(working_dtype(each.dtype)) for each in (x, low, high))
    bins = rounded(rounded(rounded(x - low) * count) / rounded(high - low)).long().clamp(max=count - 1)
    return _tally(bins, (x >= low) & (x <= high), torch.ones_like(x), count)


@decomposition("histogramdd.TensorList_bins")
def histogram_by_edges(
    x: Tensor, edges: Sequence[Tensor], extent: Sequence[float] | None, weight: Tensor | None, density: bool
) -> tuple[Tensor, list[Tensor]]:
    columns = x.reshape(math.prod(x.shape[:-1]), len(edges)).unbind(1)
    bins, inside = torch.zeros_like(columns[0], dtype=torch.int64), torch.ones_like(columns[0], dtype=torch.bool)
    volumes = x.new_ones(())
    for column, own in zip(columns, edges):
        count = own.shape[0] - 1
        bins = bins * count + (torch.searchsorted(own, column, right=True) - 1).clamp(max=count - 1)
        inside = inside & (column >= own[0]) & (column <= own[-1])
        volumes = volumes.unsqueeze(-1) * (own[1:] - own[:-1])
    weight = torch.ones_like(columns[0]) if weight is None else weight.flatten()
    counts = _tally(bins, inside, weight, volumes.numel()).reshape_as(volumes)
    return counts / counts.sum() / volumes if density else counts, list(edges)


@decomposition("histogramdd.default histogramdd.int_bins")
def histogram_by_counts(
    x: Tensor, counts: int | Sequence[int], extent: Sequence[float] | None, weight: Tensor | None, density: bool
) -> tuple[Tensor, list[Tensor]]:
    counts = counts if isinstance(counts, Sequence) else [counts] * int(x.shape[-1])
    edges = [
        torch.linspace(
            *_extent(x[..., i].flatten(), extent and extent[2 * i : 2 * i + 2], 0.5),
            count + 1,
            dtype=x.dtype,
            device=x.device,
        )
        for i, count in enumerate(counts)
    ]
    return histogram_by_edges(x, edges, None, weight, density)


@decomposition("histogram.bins_tensor")
def histogram_of_edges(x: Tensor, edges: Tensor, weight: Tensor | None, density: bool) -> tuple[Tensor, Tensor]:
    return histogram_by_edges(x.flatten()[:, None], [edges], None, weight, density)[0], edges


@decomposition("histogram.bin_ct")
def histogram(
    x: Tensor, count: int, extent: Sequence[float] | None, weight: Tensor | None, density: bool
) -> tuple[Tensor, Tensor]:
    counts, (edges,) = histogram_by_counts(x.flatten()[:, None], count, extent, weight, density)
    return counts, edges


@decomposition("_convert_indices_from_coo_to_csr.default")
def row_starts(rows: Tensor, count: int) -> Tensor:
    return torch.searchsorted(rows.long(), torch.arange(count + 1, device=rows.device))


@decomposition("_convert_indices_from_csr_to_coo.default")
def compressed_places(starts: Tensor, others: Tensor, out_int32: bool, transpose: bool) -> Tensor:
    if starts.dim() > 1:
        return NotImplemented
    lines = torch.searchsorted(starts[1:].long(), torch.arange(others.shape[0], device=others.device), right=True)
    return torch.stack([others.long(), lines] if transpose else [lines, others.long()])
