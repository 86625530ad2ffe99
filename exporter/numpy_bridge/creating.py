"""NumPy's functions that make arrays, from sizes or from other arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from exporter.numpy_bridge.array import implements
from exporter.numpy_bridge.operands import number_of, numbers_of, tensor_of
from exporter.numpy_bridge.reducing import DType


@implements("array", is_view=True)
def array(to: DType, object: ArrayLike, dtype: object = None, *, copy: bool | None = True, ndmin: int = 0) -> Tensor:
    x = tensor_of(object, to)
    return (x.clone() if copy else x)[(None,) * (ndmin - x.dim())]


@implements("asarray asanyarray", is_view=True)
def asarray(to: DType, a: ArrayLike, dtype: object = None, *, copy: bool | None = None) -> Tensor:
    return array(to, a, copy=copy)


@implements("ascontiguousarray", is_view=True)
def ascontiguousarray(to: DType, a: ArrayLike, dtype: object = None) -> Tensor:
    return array(to, a, copy=False, ndmin=1).contiguous()


@implements("copy astype")
def copy(to: DType, a: ArrayLike, dtype: object = None, /) -> Tensor:
    return tensor_of(a, to)


@implements("float16 float32 float64 int8 int16 int32 int64 uint8 bool_")
def cast(to: DType, a: ArrayLike, /) -> Tensor:
    return tensor_of(a, to)


@implements("full")
def full(to: DType, shape: object, fill_value: ArrayLike, dtype: object = None) -> Tensor:
    return tensor_of(fill_value, to).expand(numbers_of(shape)).contiguous()


@implements("full_like")
def full_like(to: DType, a: ArrayLike, fill_value: ArrayLike, dtype: object = None, *, shape: object = None) -> Tensor:
    return full(to, tensor_of(a).size() if shape is None else shape, fill_value)


def _filled(value: int, to: DType, shape: object, dtype: object = None) -> Tensor:
    return full(to, shape, value)


def _filled_like(value: int, to: DType, a: ArrayLike, dtype: object = None, *, shape: object = None) -> Tensor:
    return full_like(to, a, value, shape=shape)


for _name, _value in (("zeros", 0), ("empty", 0), ("ones", 1)):
    implements(_name)(functools.partial(_filled, _value))
    implements(f"{_name}_like")(functools.partial(_filled_like, _value))


@implements("arange")
def arange(to: DType, start: Any = 0, stop: Any = None, step: Any = 1, dtype: object = None) -> Tensor:
    """NumPy counts in float64, and takes the step between the first two values once they are cast."""
    first, last, gap = number_of([0, start, step] if stop is None else [start, stop, 1 if step is None else step])
    is_whole = all(isinstance(each, int) for each in (first, last, gap))
    count = -((first - last) // gap) if is_whole else math.ceil((last - first) / gap)
    origin = tensor_of(first, to)
    return origin + torch.arange(torch.sym_max(count, 0), dtype=to) * (tensor_of(first + gap, to) - origin)


@implements("linspace")
def linspace(
    to: DType, start: ArrayLike, stop: ArrayLike, num: object = 50, endpoint: bool = True, *, dtype: object = None
) -> Tensor:
    first, last, count = tensor_of(start, torch.float64), tensor_of(stop, torch.float64), number_of(num)
    places = torch.arange(count)[(..., *[None] * max(first.dim(), last.dim()))]
    ramp = places * ((last - first) / torch.sym_max(count - 1 if endpoint else count, 1)) + first
    ramp = torch.where((places == count - 1) & (places > 0), last, ramp) if endpoint else ramp
    return ramp if to.is_floating_point else ramp.floor()


@implements("eye")
def eye(_: DType, N: object, M: object = None, k: object = 0, dtype: object = None) -> Tensor:
    return torch.arange(number_of(N))[:, None] + number_of(k) == torch.arange(number_of(N if M is None else M))


@implements("identity")
def identity(to: DType, n: object, dtype: object = None) -> Tensor:
    return eye(to, n)


@implements("meshgrid")
def meshgrid(_: DType, *xi: ArrayLike, indexing: str = "xy") -> Sequence[Tensor]:
    lines = [tensor_of(each).flatten() for each in xi]
    order = [1, 0, *range(2, len(lines))] if indexing == "xy" and len(lines) > 1 else range(len(lines))
    sizes = [lines[axis].shape[0] for axis in order]
    laid = [line[(..., *[None] * (len(lines) - 1 - axis))] for line, axis in zip(lines, order)]
    return [line.expand(sizes).contiguous() for line in laid]


@implements("indices")
def indices(to: DType, dimensions: object, dtype: object = None) -> Tensor:
    return torch.stack(list(meshgrid(to, *map(torch.arange, numbers_of(dimensions)), indexing="ij")))
