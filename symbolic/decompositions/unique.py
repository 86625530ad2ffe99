"""Distinct elements, as the starts of runs in sorted order. ONNX's Unique merges NaNs, and runs only on the CPU."""

from __future__ import annotations

import torch
from torch import Tensor

from symbolic.decompositions.indexing import true_positions
from symbolic.registry import decomposition

Distinct = tuple[Tensor, Tensor, Tensor]


def _runs(rows: Tensor, order: Tensor | None = None) -> Distinct:
    """The first row of each run once in this order, the run that each row is in, and the runs' lengths."""
    ordered = rows if order is None else rows[order]
    differs = ordered != ordered.roll(1, 0)
    is_start = (differs if rows.dim() == 1 else differs.any(1)) | (torch.arange(rows.shape[0], device=rows.device) == 0)
    starts, run = true_positions(is_start), is_start.cumsum(0) - 1
    lengths = torch.cat([starts, starts.new_full((1,), rows.shape[0])])[1:] - starts
    return (starts, run, lengths) if order is None else (order[starts], run.scatter(0, order, run), lengths)


def _lexicographic_order(rows: Tensor) -> Tensor:
    order = torch.arange(rows.shape[0], device=rows.device)
    for column in range(rows.shape[1]):
        order = order[rows[:, -1 - column][order].argsort(stable=True)]
    return order


def _distinct(x: Tensor, dim: int | None, consecutive: bool, return_inverse: bool, return_counts: bool) -> Distinct:
    if dim is None:
        elements = x.flatten()
        first, inverse, counts = _runs(elements, None if consecutive else elements.argsort())
        values, inverse = elements[first], inverse.reshape_as(x)
    else:
        rows = x.movedim(dim, 0)[..., None].flatten(1)
        first, inverse, counts = _runs(rows, None if consecutive else _lexicographic_order(rows))
        values = x.index_select(dim, first)
    always = dim is not None and x.is_cpu  # that kernel gives them whether or not they were asked for
    nothing = first.new_zeros(0)
    return values, inverse if return_inverse or always else nothing, counts if return_counts or always else nothing


@decomposition("_unique2.default")
def unique(x: Tensor, sorted: bool, return_inverse: bool, return_counts: bool) -> Distinct:
    return _distinct(x, None, False, return_inverse, return_counts)


@decomposition("_unique.default")
def unique_without_counts(x: Tensor, sorted: bool, return_inverse: bool) -> tuple[Tensor, Tensor]:
    return _distinct(x, None, False, return_inverse, False)[:2]


@decomposition("unique_dim.default")
def unique_slices(x: Tensor, dim: int, sorted: bool, return_inverse: bool, return_counts: bool) -> Distinct:
    return _distinct(x, dim, False, return_inverse, return_counts)


@decomposition("unique_consecutive.default")
def unique_consecutive(x: Tensor, return_inverse: bool, return_counts: bool, dim: int | None) -> Distinct:
    return _distinct(x, None if dim == 0 and x.dim() == 1 else dim, True, return_inverse, return_counts)
