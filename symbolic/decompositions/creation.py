"""Tensors that are made from sizes alone: ramps, windows, identity matrices and the positions of triangles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from symbolic.registry import decomposition


@decomposition("eye.m")
def eye(
    rows: int, columns: int, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None
) -> Tensor:
    return torch.arange(rows, device=device)[:, None] == torch.arange(columns, device=device)


@decomposition("eye.default")
def square_eye(
    size: int, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None
) -> Tensor:
    return eye(size, size, dtype, layout, device)


@decomposition("empty_strided.default empty_permuted.default")
def empty_strided(
    sizes: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
) -> Tensor:
    return torch.zeros(sizes, dtype=dtype, device=device)


@decomposition("new_empty_strided.default")
def new_empty_strided(
    x: Tensor,
    sizes: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
) -> Tensor:
    return x.new_zeros(sizes, dtype=dtype, device=device)


@decomposition("range.step")
def inclusive_range(
    start: float,
    end: float,
    step: float,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
) -> Tensor:
    return start + step * torch.arange(math.floor((end - start) / step) + 1, dtype=torch.float64, device=device)


def _ramp(
    start: Tensor | float,
    end: Tensor | float,
    steps: int,
    dtype: torch.dtype | None,
    device: torch.device | None,
    wide_step: bool,
) -> Tensor:
    """In float64, but rounded where PyTorch rounds, since the last bit decides what a later floor gives."""
    dtype = dtype or torch.get_default_dtype()
    working = dtype if dtype.is_floating_point else torch.float64
    start, end = (torch.as_tensor(x, dtype=torch.float64, device=device).to(dtype).to(working) for x in (start, end))
    step = ((end - start).double() if wide_step else end - start) / cast(int, torch.sym_max(steps - 1, 1))
    count = torch.arange(steps, device=start.device)
    is_early = count < torch.sym_max(steps // 2, 1)  # each half counts from its own end, so that both are exact
    origin, strides = torch.where(is_early, start, end).double(), torch.where(is_early, count, count - (steps - 1))
    # A fused multiply-add rounds once. So does this, with the step cut into parts whose products are exact.
    coarse = step.float().double()
    ramp = origin + coarse * strides
    return ramp + (step - coarse) * strides if step.dtype == torch.float64 else ramp


_END_KINDS = ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


@decomposition(*(f"linspace.{kind}" for kind in _END_KINDS))
def linspace(
    start: Tensor | float,
    end: Tensor | float,
    steps: int,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
) -> Tensor:
    return _ramp(start, end, steps, dtype, device, wide_step=False)


@decomposition(*(f"logspace.{kind}" for kind in _END_KINDS))
def logspace(
    start: Tensor | float,
    end: Tensor | float,
    steps: int,
    base: float,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
) -> Tensor:
    return base ** _ramp(start, end, steps, dtype, device, wide_step=True)


def _hamming(x: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha + beta * torch.cos(math.pi * x)


def _kaiser(x: Tensor, beta: float = 12.0) -> Tensor:
    return torch.i0(beta * (1 - x * x).sqrt()) / torch.i0(x.new_full((), beta))


_WINDOWS: dict[str, Callable[..., Tensor]] = {
    "hann": lambda x: _hamming(x, 0.5, 0.5),
    "hamming": _hamming,
    "blackman": lambda x: _hamming(x, 0.42, 0.5) + 0.08 * torch.cos(2 * math.pi * x),
    "bartlett": lambda x: 1 - x.abs(),
    "kaiser": _kaiser,
}
"""Each as a function of the position from -1 to 1."""


def _window(taper: Callable[..., Tensor], length: int, *arguments: Any) -> Tensor:
    *options, _dtype, _layout, device, _pin_memory = arguments
    periodic, *parameters = options or [True]
    span = cast(int, torch.sym_max(length if periodic else length - 1, 1))
    position: Tensor = torch.arange(length, dtype=torch.float64, device=device) * 2 / span - 1
    return torch.where(position.new_full((), length) == 1, 1, taper(position, *parameters))


for _name, _taper in _WINDOWS.items():
    decomposition(f"{_name}_window")(functools.partial(_window, _taper))


def _lower_count(rows: int, columns: int, offset: int) -> int:
    def up_to(width: int) -> int:
        """The elements in rows of 1, 2, ... `width` elements, none longer than the matrix is wide."""
        short = torch.sym_min(torch.sym_max(width, 0), columns)
        return cast(int, short * (short + 1) // 2 + torch.sym_max(width - columns, 0) * columns)

    return cast(int, torch.sym_max(up_to(rows + offset) - up_to(offset), 0))


@decomposition("tril_indices.default")
def tril_indices(
    rows: int,
    columns: int,
    offset: int,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
) -> Tensor:
    below = torch.arange(rows, device=device)[:, None] + offset >= torch.arange(columns, device=device)
    return below.nonzero().narrow(0, 0, _lower_count(rows, columns, offset)).t()


@decomposition("triu_indices.default")
def triu_indices(
    rows: int,
    columns: int,
    offset: int,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
) -> Tensor:
    above = torch.arange(rows, device=device)[:, None] + offset <= torch.arange(columns, device=device)
    return above.nonzero().narrow(0, 0, torch.sym_max(rows * columns - _lower_count(rows, columns, offset - 1), 0)).t()


@decomposition("_shape_as_tensor")
def shape_as_tensor(x: Tensor) -> Tensor:
    return torch.tensor(x.shape, dtype=torch.int64, device="cpu")
