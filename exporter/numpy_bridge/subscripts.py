"""NumPy's subscripts as PyTorch's, which have no negative steps and take an integer for no index array."""

from __future__ import annotations

from typing import Any

import numpy
import torch
from torch import Tensor

from exporter.numpy_bridge.operands import note_copied_view, number_of, tensor_of
from exporter.tracer.core.context import handle
from exporter.tracer.proxies.holder import TensorHolder


def as_numpy_sees(subscript: object) -> tuple[object, ...]:
    """Its parts. NumPy takes whatever can be an integer for one, and a tensor with a single element can."""

    def seen(part: object) -> object:
        is_integer = isinstance(part, Tensor) and not part.is_floating_point() and part.numel() == 1
        return part.flatten()[0].long().item() if is_integer else part  # type: ignore[attr-defined]

    return tuple(map(seen, subscript if isinstance(subscript, tuple) else (subscript,)))


def _part(part: Any) -> Any:
    if isinstance(part, slice):
        return slice(*map(number_of, (part.start, part.stop, part.step)))
    if isinstance(part, list | tuple) and not part:
        return torch.zeros(0, dtype=torch.int64)
    if isinstance(part, TensorHolder | Tensor | numpy.ndarray | list | tuple | range):
        tensor = tensor_of(part)
        return tensor if tensor.dtype == torch.bool else tensor.long()
    return number_of(part)


def _width(part: object) -> int:
    """How many axes it subscripts."""
    if isinstance(part, Tensor) and part.dtype == torch.bool:
        return part.dim()
    return 0 if part is None or part is Ellipsis or isinstance(part, bool) else 1


def _mirrored(bound: int | None) -> int | None:
    return None if bound is None else -1 - bound


def _translated(x: Tensor, subscript: tuple[object, ...]) -> tuple[list[int], tuple[Any, ...]]:
    """The axes to reverse, and the subscript for the tensor that this gives."""
    parts = list(map(_part, subscript))
    has_arrays = any(isinstance(part, Tensor) and part.dim() > 0 for part in parts)
    axis, reversed_axes = 0, []
    for position, part in enumerate(parts):
        if part is Ellipsis:
            axis += x.dim() - sum(map(_width, parts))
        elif isinstance(part, slice) and part.step is not None and part.step < 0:
            reversed_axes.append(axis)
            parts[position] = slice(_mirrored(part.start), _mirrored(part.stop), -part.step)
        elif has_arrays and _width(part) and (isinstance(part, int) or (isinstance(part, Tensor) and not part.dim())):
            parts[position] = tensor_of(part).reshape(1)
        axis += _width(part)
    return reversed_axes, tuple(parts)


def get(x: Tensor, subscript: tuple[object, ...]) -> Tensor:
    axes, parts = _translated(x, subscript)
    if any(isinstance(part, numpy.ndarray) and not part.ndim for part in subscript):  # PyTorch would give a view
        return x.flip(axes)[parts].clone() if axes else x[parts].clone()
    if not axes:
        return x[parts]
    flipped = x.flip(axes)
    handle(note_copied_view, flipped, x)
    return flipped[parts]


def put(x: Tensor, subscript: tuple[object, ...], value: Tensor) -> None:
    axes, parts = _translated(x, subscript)
    if not axes:
        x[parts] = value.clone()
        return
    flipped = x.flip(axes)
    flipped[parts] = value
    x.copy_(flipped.flip(axes))
