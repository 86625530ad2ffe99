"""Order statistics, read off the sorted values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from symbolic.registry import decomposition


@decomposition("argsort.default")
def argsort(x: Tensor, dim: int, descending: bool) -> Tensor:
    return x.sort(dim, descending).indices


@decomposition("argsort.stable")
def stable_argsort(x: Tensor, stable: bool, dim: int, descending: bool) -> Tensor:
    return x.sort(stable=stable, dim=dim, descending=descending).indices


def _median_of_all(median: Callable[..., tuple[Tensor, Tensor]], x: Tensor) -> Tensor:
    """That of nothing is NaN."""
    padded = torch.cat([x.flatten(), x.new_full((1,), math.nan, dtype=torch.float32).to(x.dtype)])
    return median(padded[: torch.sym_max(x.numel(), 1)], 0)[0]


decomposition("median.default")(functools.partial(_median_of_all, torch.median))
decomposition("nanmedian.default")(functools.partial(_median_of_all, torch.nanmedian))

_ROUNDINGS = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}


@functools.cache
def _place_dtype() -> torch.dtype:
    """Newer PyTorch finds a quantile's place in float64, where float32's 0.8 of 5 lies just past 4."""
    probe = torch.arange(6, dtype=torch.float32).quantile(0.8, interpolation="higher")
    return torch.float64 if probe.item() == 5 else torch.float32


def _quantile(
    x: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str, skip_nan: bool
) -> Tensor:
    q, rank = q if isinstance(q, Tensor) else x.new_full((), q), len(x.shape)
    reduced = range(rank) if dim is None or not rank else [dim % rank]
    sizes = [1 if axis in reduced else size for axis, size in enumerate(x.shape) if keepdim or axis not in reduced]
    ordered = (x.movedim(reduced[0], -1) if len(reduced) == 1 else x.flatten()).sort().values
    last, numbers = ordered.shape[-1] - 1, (~ordered.isnan()).sum(-1, keepdim=True)
    places = q.flatten().to(torch.promote_types(x.dtype, _place_dtype())) * (numbers - 1)
    places = places.clamp(min=0) if skip_nan else torch.where(numbers <= last, last, places)

    def at(rounding: Callable[[Tensor], Tensor]) -> Tensor:
        return ordered.gather(-1, rounding(places).long())

    if interpolation in _ROUNDINGS:
        found = at(_ROUNDINGS[interpolation])
    else:
        share = 0.5 if interpolation == "midpoint" else (places - places.trunc()).to(x.dtype)
        found = at(torch.trunc).lerp(at(torch.ceil), share)
    return found.movedim(-1, 0).reshape((*q.shape, *sizes))


decomposition("quantile.default quantile.scalar")(functools.partial(_quantile, skip_nan=False))
decomposition("nanquantile.default nanquantile.scalar")(functools.partial(_quantile, skip_nan=True))
