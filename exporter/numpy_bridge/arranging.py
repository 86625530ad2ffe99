"""NumPy's functions that move elements about."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from exporter.numpy_bridge.array import TracedArray, implements
from exporter.numpy_bridge.operands import note_copied_view, number_of, numbers_of, tensor_of
from exporter.numpy_bridge.reducing import Axes, DType, along
from exporter.tracer.core.context import handle
from shape_inference.axes import wrap_axis

implements("shape")(lambda _, a: tuple(tensor_of(a).size()))
implements("ndim")(lambda _, a: tensor_of(a).dim())
implements("size")(lambda _, a, axis=None: tensor_of(a).numel() if axis is None else tensor_of(a).size(axis))
implements("real", is_view=True)(lambda _, val: tensor_of(val).real)
implements("imag", is_view=True)(lambda _, val: x.imag if (x := tensor_of(val)).is_complex() else torch.zeros_like(x))
implements("tril")(lambda _, m, k=0: tensor_of(m).tril(number_of(k)))
implements("triu")(lambda _, m, k=0: tensor_of(m).triu(number_of(k)))
implements("diag", is_view=True)(lambda _, v, k=0: x.diagonal(k) if (x := tensor_of(v)).dim() == 2 else x.diag(k))


@implements("reshape", is_view=True)
def reshape(_: DType, a: ArrayLike, shape: object, order: str = "C") -> Tensor:
    return tensor_of(a).reshape(numbers_of(shape)) if order == "C" else NotImplemented


@implements("ravel", is_view=True)
def ravel(_: DType, a: ArrayLike, order: str = "C") -> Tensor:
    return tensor_of(a).contiguous().view(-1) if order == "C" else NotImplemented


@implements("transpose permute_dims", is_view=True)
def transpose(_: DType, a: ArrayLike, axes: Axes = None) -> Tensor:
    x = tensor_of(a)
    return x.permute(numbers_of(range(x.dim())[::-1] if axes is None else axes))


@implements("swapaxes", is_view=True)
def swapaxes(_: DType, a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    return tensor_of(a).transpose(axis1, axis2)


@implements("moveaxis", is_view=True)
def moveaxis(_: DType, a: ArrayLike, source: Axes, destination: Axes) -> Tensor:
    return tensor_of(a).movedim(numbers_of(source), numbers_of(destination))


@implements("diagonal", is_view=True)
def diagonal(_: DType, a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return tensor_of(a).diagonal(offset, axis1, axis2)


@implements("squeeze", is_view=True)
def squeeze(_: DType, a: ArrayLike, axis: Axes = None) -> Tensor:
    x = tensor_of(a)
    if axis is None:
        return x.squeeze()
    gone = [wrap_axis(each, x.dim()) for each in numbers_of(axis)]
    return x.reshape([size for each, size in enumerate(x.shape) if each not in gone])


@implements("expand_dims", is_view=True)
def expand_dims(_: DType, a: ArrayLike, axis: Axes) -> Tensor:
    x, axes = tensor_of(a), numbers_of(axis)
    return functools.reduce(torch.unsqueeze, sorted(wrap_axis(each, x.dim() + len(axes)) for each in axes), x)


@implements("broadcast_to", is_view=True)
def broadcast_to(_: DType, array: ArrayLike, shape: object) -> Tensor:
    return tensor_of(array).expand(numbers_of(shape))


def _at_least(widen: Callable[..., Tensor], _: DType, *arrays: ArrayLike) -> Tensor:
    return widen(*map(tensor_of, arrays))


for _name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    implements(_name, is_view=True)(functools.partial(_at_least, getattr(torch, _name)))


@implements("flip", is_view=True)
def flip(_: DType, m: ArrayLike, axis: Axes = None) -> Tensor:
    x = tensor_of(m)
    flipped = x.flip(numbers_of(range(x.dim()) if axis is None else axis))
    handle(note_copied_view, flipped, x)
    return flipped


implements("flipud", is_view=True)(functools.partial(flip, axis=0))
implements("fliplr", is_view=True)(functools.partial(flip, axis=1))


@implements("roll")
def roll(_: DType, a: ArrayLike, shift: object, axis: Axes = None) -> Tensor:
    if axis is None:
        return tensor_of(a).roll(sum(numbers_of(shift)))
    shifts, axes = numbers_of(shift), numbers_of(axis)
    count = max(len(shifts), len(axes))
    return tensor_of(a).roll(shifts * (count // len(shifts)), axes * (count // len(axes)))


@implements("concatenate concat")
def concatenate(to: DType, arrays: Sequence[ArrayLike], axis: int | None = 0, *, dtype: object = None) -> Tensor:
    parts = [tensor_of(each, to) for each in arrays]
    return torch.cat([part.flatten() for part in parts]) if axis is None else torch.cat(parts, number_of(axis))


@implements("append")
def append(to: DType, arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    return concatenate(to, [arr, values], axis)


@implements("stack")
def stack(to: DType, arrays: Sequence[ArrayLike], axis: int = 0, *, dtype: object = None) -> Tensor:
    if isinstance(arrays, TracedArray):
        return tensor_of(arrays, to).movedim(0, number_of(axis))
    return torch.stack([tensor_of(each, to) for each in arrays], number_of(axis))


def _stacked(join: Callable[..., Tensor], to: DType, tup: Sequence[ArrayLike]) -> Tensor:
    return join([tensor_of(each, to) for each in tup])


for _name in ("hstack", "vstack", "dstack", "column_stack"):
    implements(_name)(functools.partial(_stacked, getattr(torch, _name)))


@implements("split array_split", is_view=True)
def split(_: DType, ary: ArrayLike, indices_or_sections: object, axis: int = 0) -> Sequence[Tensor]:
    return tensor_of(ary).tensor_split(number_of(indices_or_sections), axis)


@implements("tile")
def tile(_: DType, A: ArrayLike, reps: object) -> Tensor:
    x, counts = tensor_of(A), numbers_of(reps)
    return x.repeat([1] * (x.dim() - len(counts)) + counts)


@implements("repeat")
def repeat(_: DType, a: ArrayLike, repeats: Any, axis: int | None = None) -> Tensor:
    x, dim = along(tensor_of(a), axis)
    counts = tensor_of(repeats, torch.int64)
    return x.repeat_interleave(counts if counts.dim() else number_of(repeats), dim)


@implements("take")
def take(_: DType, a: ArrayLike, indices: ArrayLike, axis: int | None = None) -> Tensor:
    x, dim = along(tensor_of(a), axis)
    return torch.ops.aten.index(x, [None] * wrap_axis(dim, x.dim()) + [tensor_of(indices, torch.int64)])


@implements("take_along_axis")
def take_along_axis(_: DType, arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    x, dim = along(tensor_of(arr), axis)
    places = tensor_of(indices, torch.int64)
    return x.take_along_dim(torch.where(places < 0, places + x.shape[dim], places), dim)


def _wrapped(places: Tensor, period: int) -> Tensor:
    return places.remainder(torch.sym_max(period, 1))


def _mirrored(places: Tensor, period: int, last: int) -> Tensor:
    places = _wrapped(places, period)
    return torch.where(places <= last, places, period - places - (period - 2 * last) // 2)


_SOURCES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "edge": lambda places, size: places.clamp(0, size - 1),
    "wrap": _wrapped,
    "reflect": lambda places, size: _mirrored(places, 2 * size - 2, size - 1),
    "symmetric": lambda places, size: _mirrored(places, 2 * size, size - 1),
}


@implements("pad")
def pad(to: DType, array: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    if (mode != "constant" and mode not in _SOURCES) or numpy.ndim(constant_values) or isinstance(pad_width, dict):
        return NotImplemented
    x, widths = tensor_of(array), numbers_of(pad_width)
    pairs = [numbers_of(each) for each in widths] if isinstance(widths[0], list) else [widths]
    for axis, pair in enumerate(pairs * (x.dim() // len(pairs))):
        size = x.shape[axis]
        if mode == "constant":
            sides = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in (pair[0], pair[-1])]
            before, after = (tensor_of(constant_values, to).expand(side) for side in sides)
            x = torch.cat([before, x, after], axis)
        else:
            x = x.index_select(axis, _SOURCES[mode](torch.arange(-pair[0], size + pair[-1]), size))
    return x
