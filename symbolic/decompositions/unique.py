"""Distinct elements, as the starts of runs in sorted order. ONNX's Unique merges NaNs, and runs only on the CPU."""

from __future__ import annotations

import torch
from torch import Tensor

from symbolic.decompositions.indexing import true_positions
from symbolic.registry import decomposition

Distinct = tuple[Tensor, Tensor, Tensor]


def _runs(rows: Tensor) -> Distinct:
    """The first row of each run of equal rows, the run that each row is in, and the runs' lengths."""
    differs = rows != rows.roll(1, 0)
    differs = differs.flatten(1).any(1) if rows.dim() > 1 else differs
    is_start = differs | (torch.arange(rows.shape[0], device=rows.device) == 0)
    starts = true_positions(is_start)
    ends = torch.cat([starts, starts.new_full((1,), rows.shape[0])])[1:]
    return rows[starts], is_start.cumsum(0) - 1, ends - starts


def _as_asked(x: Tensor, found: Distinct, return_inverse: bool, return_counts: bool) -> Distinct:
    values, inverse, counts = found
    nothing = inverse.new_zeros(0)
    return values, inverse.reshape_as(x) if return_inverse else nothing, counts if return_counts else nothing


@decomposition("_unique2.default")
def unique(x: Tensor, sorted: bool, return_inverse: bool, return_counts: bool) -> Distinct:
    ordered, order = x.flatten().sort()
    values, run, counts = _runs(ordered)
    return _as_asked(x, (values, run.scatter(0, order, run), counts), return_inverse, return_counts)
