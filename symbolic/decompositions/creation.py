"""Tensors that are made from sizes alone: ramps, windows, identity matrices and the positions of triangles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from symbolic.kernels import working_dtype
from symbolic.registry import decomposition


@decomposition("eye.m")
def eye(rows: int, columns: int, dtype: Any, layout: Any, device: Any) -> Tensor:
    return torch.arange(rows, device=device)[:, None] == torch.arange(columns, device=device)


@decomposition("eye.default")
def square_eye(size: int, dtype: Any, layout: Any, device: Any) -> Tensor:
    return eye(size, size, dtype, layout, device)


@decomposition("empty_strided.default empty_permuted.default")
def empty_strided(sizes: Sequence[int], strides: Sequence[int], dtype: Any, layout: Any, device: Any) -> Tensor:
    return torch.zeros(sizes, dtype=dtype, device=device)


@decomposition("new_empty_strided.default")
def new_empty_strided(x: Tensor, sizes: Sequence[int], strides: Any, dtype: Any, layout: Any, device: Any) -> Tensor:
    return x.new_zeros(sizes, dtype=dtype, device=device)


@decomposition("range.step")
def inclusive_range(start: Any, end: Any, step: Any, dtype: Any, layout: Any, device: Any) -> Tensor:
    return start + step * torch.arange(math.floor((end - start) / step) + 1, dtype=torch.float64, device=device)


def _ramp(start: Any, end: Any, steps: int, ends: torch.dtype, device: Any) -> Tensor:
    """Each half counts from its own end, as in PyTorch, so both ends are exact. They are rounded to `ends` first."""
    working = working_dtype(ends) if ends.is_floating_point else torch.float64
    start, end = (
        torch.as_tensor(each, dtype=torch.float64, device=device).to(ends).to(working) for each in (start, end)
    )
    step, count = (end - start) / torch.sym_max(steps - 1, 1), torch.arange(steps, device=start.device)
    # PyTorch's fused multiply-add rounds once, and the last bit decides what a later floor or comparison gives.
    start, end, step = start.double(), end.double(), step.double()
    return torch.where(count < torch.sym_max(steps // 2, 1), start + step * count, end - step * (steps - 1 - count))


_END_KINDS = ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


@decomposition(*(f"linspace.{kind}" for kind in _END_KINDS))
def linspace(start: Any, end: Any, steps: int, dtype: Any, layout: Any, device: Any) -> Tensor:
    return _ramp(start, end, steps, dtype or torch.get_default_dtype(), device)


@decomposition(*(f"logspace.{kind}" for kind in _END_KINDS))
def logspace(start: Any, end: Any, steps: int, base: float, dtype: Any, layout: Any, device: Any) -> Tensor:
    return base ** _ramp(start, end, steps, dtype or torch.get_default_dtype(), device)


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
    span = torch.sym_max(length if periodic else length - 1, 1)
    position = torch.arange(length, dtype=torch.float64, device=device) * 2 / span - 1
    return torch.where(position.new_full((), length) == 1, 1, taper(position, *parameters))


for _name, _taper in _WINDOWS.items():
    decomposition(f"{_name}_window")(functools.partial(_window, _taper))


def _lower_count(rows: int, columns: int, offset: int) -> Any:
    def up_to(width: int) -> Any:
        """The elements in rows of 1, 2, ... `width` elements, none longer than the matrix is wide."""
        short = torch.sym_min(torch.sym_max(width, 0), columns)
        return short * (short + 1) // 2 + torch.sym_max(width - columns, 0) * columns

    return torch.sym_max(up_to(rows + offset) - up_to(offset), 0)


@decomposition("tril_indices.default")
def tril_indices(rows: int, columns: int, offset: int, dtype: Any, layout: Any, device: Any) -> Tensor:
    below = torch.arange(rows, device=device)[:, None] + offset >= torch.arange(columns, device=device)
    return below.nonzero().narrow(0, 0, _lower_count(rows, columns, offset)).t()


@decomposition("triu_indices.default")
def triu_indices(rows: int, columns: int, offset: int, dtype: Any, layout: Any, device: Any) -> Tensor:
    above = torch.arange(rows, device=device)[:, None] + offset <= torch.arange(columns, device=device)
    return above.nonzero().narrow(0, 0, torch.sym_max(rows * columns - _lower_count(rows, columns, offset - 1), 0)).t()
