"""Order statistics, read off the sorted values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from symbolic.decompositions.unique import run_starts
from symbolic.registry import decomposition


@decomposition("argsort.default")
def argsort(x: Tensor, dim: int, descending: bool) -> Tensor:
    return x.sort(dim, descending).indices


@decomposition("argsort.stable")
def stable_argsort(x: Tensor, stable: bool, dim: int, descending: bool) -> Tensor:
    return x.sort(stable=stable, dim=dim, descending=descending).indices


def _at_rank(x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor], Tensor]) -> tuple[Tensor, ...]:
    """The values and indices at the place that `rank` chooses along the last axis of the sorted values."""
    if not x.dim():
        return x, torch.zeros_like(x, dtype=torch.int64)
    ordered, order = x.movedim(dim, -1).sort(stable=True)
    place = rank(ordered).expand(*ordered.shape[:-1], 1)
    found = (each.gather(-1, place) for each in (ordered, order))
    return tuple(each.movedim(-1, dim) if keepdim else each.squeeze(-1) for each in found)


def _numbers(ordered: Tensor) -> Tensor:
    """How many of each row are not NaN. Those that are come last."""
    return (~ordered.isnan()).sum(-1, keepdim=True)


def _middle(ordered: Tensor) -> Tensor:
    length, numbers = ordered.shape[-1], _numbers(ordered)
    return torch.where(numbers < length, numbers, (length - 1) // 2)


def _middle_of_numbers(ordered: Tensor) -> Tensor:
    return (_numbers(ordered) - 1).clamp(min=0) // 2


def _last_of_commonest(ordered: Tensor) -> Tensor:
    run = run_starts(ordered.unsqueeze(-1)).cumsum(-1) - 1
    lengths = torch.zeros_like(run).scatter_add(-1, run, torch.ones_like(run))
    return lengths.cumsum(-1).gather(-1, lengths.argmax(-1, keepdim=True)) - 1


def _median_of_all(x: Tensor, rank: Callable[[Tensor], Tensor]) -> Tensor:
    """That of nothing is NaN."""
    padded = torch.cat([x.flatten(), x.new_full((1,), math.nan, dtype=torch.float32).to(x.dtype)])
    return _at_rank(padded[: torch.sym_max(x.numel(), 1)], 0, False, rank)[0]


def _statistic(rank: Callable[[Tensor], Tensor]) -> Callable[..., Any]:
    return functools.partial(_at_rank, rank=rank)


decomposition("mode.default")(_statistic(_last_of_commonest))
for _name, _rank in (("median", _middle), ("nanmedian", _middle_of_numbers)):
    decomposition(f"{_name}.dim")(_statistic(_rank))
    decomposition(f"{_name}.default")(functools.partial(_median_of_all, rank=_rank))


@decomposition("kthvalue.default")
def kthvalue(x: Tensor, k: int, dim: int, keepdim: bool) -> tuple[Tensor, ...]:
    return _at_rank(x, dim, keepdim, lambda _: x.new_full((), k - 1, dtype=torch.int64))


_ROUNDINGS = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}


def _quantile(x: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str, skip_nan: bool) -> Tensor:
    q = q if isinstance(q, Tensor) else x.new_full((), q)
    reduced = range(x.dim()) if dim is None or not x.dim() else [dim % x.dim()]
    sizes = [1 if axis in reduced else size for axis, size in enumerate(x.shape) if keepdim or axis not in reduced]
    ordered = (x.movedim(reduced[0], -1) if len(reduced) == 1 else x.flatten()).sort().values
    last, numbers = ordered.shape[-1] - 1, _numbers(ordered)
    places = q.flatten() * (numbers - 1).clamp(min=0)
    places = places if skip_nan else torch.where(numbers <= last, last, places)

    def at(rounding: Callable[[Tensor], Tensor]) -> Tensor:
        return ordered.gather(-1, rounding(places).long())

    if interpolation in _ROUNDINGS:
        found = at(_ROUNDINGS[interpolation])
    else:
        found = at(torch.floor).lerp(at(torch.ceil), 0.5 if interpolation == "midpoint" else places - places.floor())
    return found.movedim(-1, 0).reshape((*q.shape, *sizes))


decomposition("quantile.default quantile.scalar")(functools.partial(_quantile, skip_nan=False))
decomposition("nanquantile.default nanquantile.scalar")(functools.partial(_quantile, skip_nan=True))
