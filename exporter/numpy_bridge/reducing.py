"""NumPy's reductions, orderings, products and choices."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from exporter.numpy_bridge.array import implements
from exporter.numpy_bridge.operands import number_of, numbers_of, tensor_of
from exporter.numpy_bridge.ufuncs import common_dtype
from exporter.tracer.core.context import handle
from shape_inference.axes import wrap_axis

Axes = int | Sequence[int] | None
DType = torch.dtype


def _reduced(reduce: Callable[..., Tensor], x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """To PyTorch no axes means all, so one of size 1 is reduced with them."""
    axes = range(x.dim()) if axis is None else [wrap_axis(each, x.dim()) for each in numbers_of(axis)]
    if axes:
        return reduce(x, list(axes), keepdim=keepdims)
    return reduce(x.unsqueeze(0), [0], keepdim=False)


def _one_by_one(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def over_all(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
        for axis in sorted(axes, reverse=True):
            x = reduce(x, axis, keepdim=keepdim)
        return x

    return over_all


def _working(to: DType) -> DType:
    return torch.int64 if to == torch.uint64 else to


def _accumulating(
    reduce: Callable[..., Tensor],
    to: DType,
    a: ArrayLike,
    axis: Axes = None,
    dtype: object = None,
    *,
    keepdims: bool = False,
) -> Tensor:
    return _reduced(reduce, tensor_of(a, _working(to)), axis, keepdims)


def _choosing(
    reduce: Callable[..., Tensor], to: DType, a: ArrayLike, axis: Axes = None, *, keepdims: bool = False
) -> Tensor:
    return _reduced(reduce, tensor_of(a, to), axis, keepdims)


def _median(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    return _quantiles(0.5, x, axes, keepdim)


def _quantiles(q: Tensor | float, x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    rows = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
    found = rows.quantile(q, -1)
    leading = found.shape[: found.dim() - rows.dim() + 1]
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return found.reshape(*leading, *kept) if keepdim else found


_ACCUMULATING: dict[str, Callable[..., Tensor]] = {
    "sum": torch.sum,
    "mean": torch.mean,
    "prod": _one_by_one(torch.prod),
    "nansum": torch.nansum,
    "nanmean": torch.nanmean,
}
_CHOOSING: dict[str, Callable[..., Tensor]] = {
    "max amax": torch.amax,
    "min amin": torch.amin,
    "all": torch.all,
    "any": torch.any,
    "median": _median,
    "ptp": lambda x, axes, keepdim: x.amax(axes, keepdim) - x.amin(axes, keepdim),
}
for _names, _reduce in _ACCUMULATING.items():
    implements(_names)(functools.partial(_accumulating, _reduce))
for _names, _reduce in _CHOOSING.items():
    implements(_names)(functools.partial(_choosing, _reduce))


@implements("count_nonzero")
def count_nonzero(_: DType | None, a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor | float:
    count = _reduced(torch.sum, tensor_of(a) != 0, axis, keepdims)
    return count.item() if _ is None else count


@implements("quantile")
def quantile(to: DType, a: ArrayLike, q: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _reduced(functools.partial(_quantiles, tensor_of(q, to)), tensor_of(a, to), axis, keepdims)


@implements("percentile")
def percentile(to: DType, a: ArrayLike, q: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return quantile(to, a, tensor_of(q, to) / 100, axis, keepdims=keepdims)


@implements("var")
def var(
    to: DType, a: ArrayLike, axis: Axes = None, dtype: object = None, *, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    x = tensor_of(a)
    return _reduced(functools.partial(torch.var, correction=ddof), x if x.is_complex() else x.to(to), axis, keepdims)


@implements("std")
def std(
    to: DType, a: ArrayLike, axis: Axes = None, dtype: object = None, *, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    return var(to, a, axis, ddof=ddof, keepdims=keepdims).sqrt()


def along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """No axis means that of the flattened array."""
    return (x.flatten(), 0) if axis is None else (x, number_of(axis))


def _place_of(
    find: Callable[..., Tensor], _: DType, a: ArrayLike, axis: int | None = None, *, keepdims: bool = False
) -> Tensor:
    x = tensor_of(a)
    return find(x.byte() if x.dtype == torch.bool else x, number_of(axis), keepdims)


def _running(
    scan: Callable[..., Tensor], to: DType, a: ArrayLike, axis: int | None = None, dtype: object = None
) -> Tensor:
    return scan(*along(tensor_of(a, _working(to)), axis))


def _ordered(
    part: int, _: DType, a: ArrayLike, axis: int | None = -1, kind: object = None, *, stable: object = None
) -> Tensor:
    x, dim = along(tensor_of(a), axis)
    return x.sort(dim=dim, stable=True)[part]


for _name in ("argmax", "argmin"):
    implements(_name)(functools.partial(_place_of, getattr(torch, _name)))
for _name in ("cumsum", "cumprod"):
    implements(_name)(functools.partial(_running, getattr(torch, _name)))
for _part, _name in enumerate(("sort", "argsort")):
    implements(_name)(functools.partial(_ordered, _part))


@implements("unique")
def unique(_: DType, ar: ArrayLike, *, return_counts: bool = False) -> Tensor:
    x = tensor_of(ar)
    if x.is_floating_point():  # NumPy takes all NaNs for one value
        ordered = x.flatten().sort().values
        is_first = torch.cat([torch.ones_like(ordered[:1], dtype=torch.bool), ordered[1:] > ordered[:-1]])
        is_first |= ordered.isnan() & (ordered.isnan().cumsum(0) == 1)
        return NotImplemented if return_counts else ordered[is_first]
    return x.unique(return_counts=return_counts)


@implements("searchsorted")
def searchsorted(_: DType, a: ArrayLike, v: ArrayLike, side: str = "left") -> Tensor:
    common = handle(common_dtype, a, v)
    ordered, values = tensor_of(a, common), tensor_of(v, common)
    if not common.is_floating_point:
        return torch.searchsorted(ordered, values, side=side)
    is_nan = ordered.isnan()  # to NumPy, NaN is larger than any number
    numbers = (~is_nan).sum()
    places = torch.searchsorted(ordered.masked_fill(is_nan, math.inf), values, side=side).minimum(numbers)
    return torch.where(values.isnan(), numbers if side == "left" else ordered.shape[0], places)


@implements("bincount")
def bincount(to: DType, x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> Tensor:
    return tensor_of(x, torch.int64).bincount(None if weights is None else tensor_of(weights, to), number_of(minlength))


@implements("diff")
def diff(to: DType, a: ArrayLike, n: int = 1, axis: int = -1) -> Tensor:
    return tensor_of(a, to).diff(n, axis)


@implements("nonzero")
def nonzero(_: DType, a: ArrayLike) -> Sequence[Tensor]:
    return tensor_of(a).nonzero(as_tuple=True)


@implements("flatnonzero")
def flatnonzero(_: DType, a: ArrayLike) -> Tensor:
    return tensor_of(a).flatten().nonzero()[:, 0]


@implements("argwhere")
def argwhere(_: DType, a: ArrayLike) -> Tensor:
    return tensor_of(a).nonzero()


@implements("where")
def where(to: DType, condition: ArrayLike, *choices: ArrayLike) -> Tensor | Sequence[Tensor]:
    if not choices:
        return nonzero(to, condition)
    return torch.where(tensor_of(condition, torch.bool), tensor_of(choices[0], to), tensor_of(choices[1], to))


@implements("clip")
def clip(to: DType, a: ArrayLike, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    """Integers are held against the bounds as they are, which need not fit in the dtype."""
    wide = to if to.is_floating_point else torch.int64
    x, low, high = tensor_of(a, wide), min if a_min is None else a_min, max if a_max is None else a_max
    x = x if low is None else x.maximum(tensor_of(low, wide))
    return x if high is None else x.minimum(tensor_of(high, wide))


@implements("round around")
def rounded(to: DType, a: ArrayLike, decimals: int = 0) -> Tensor:
    x = tensor_of(a, to)
    if not x.is_floating_point() and decimals >= 0:
        return x
    x, factor = x if x.is_floating_point() else x.double(), 10.0 ** abs(decimals)
    return (x * factor).round() / factor if decimals >= 0 else (x / factor).round() * factor


@implements("nan_to_num")
def nan_to_num(
    to: DType, x: ArrayLike, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    return tensor_of(x, to).nan_to_num(nan, posinf, neginf)


@implements("isclose")
def isclose(
    _: DType, a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    common = handle(common_dtype, a, b, 1.0)
    return torch.isclose(tensor_of(a, common), tensor_of(b, common), rtol, atol, equal_nan)


@implements("allclose")
def allclose(_: None, a: ArrayLike, b: ArrayLike, *args: Any, **options: Any) -> float:
    return isclose(torch.bool, a, b, *args, **options).all().item()


@implements("isin")
def isin(_: DType, element: ArrayLike, test_elements: ArrayLike, *, invert: bool = False) -> Tensor:
    if isinstance(test_elements, set | frozenset):  # NumPy takes it for one object
        return NotImplemented
    common = handle(common_dtype, element, test_elements)
    return torch.isin(tensor_of(element, common), tensor_of(test_elements, common), invert=invert)


@implements("interp")
def interp(to: DType, x: ArrayLike, xp: ArrayLike, fp: ArrayLike) -> Tensor:
    at, places, heights = (tensor_of(each, to) for each in (x, xp, fp))
    right = torch.searchsorted(places, at, right=True)
    left, right = (right - 1).clamp(min=0), right.clamp(max=places.shape[0] - 1)
    slope = (heights[right] - heights[left]) / (places[right] - places[left])
    between = torch.where(left == right, heights[left], slope * (at - places[left]) + heights[left])
    return torch.where(at.isnan(), math.nan, between)


@implements("dot")
def dot(to: DType, a: ArrayLike, b: ArrayLike) -> Tensor:
    x, y = tensor_of(a, to), tensor_of(b, to)
    if 0 in (x.dim(), y.dim()):
        return x * y
    return x @ y if y.dim() <= 2 else torch.tensordot(x, y, ([-1], [-2]))


@implements("outer")
def outer(to: DType, a: ArrayLike, b: ArrayLike) -> Tensor:
    return tensor_of(a, to).flatten()[:, None] * tensor_of(b, to).flatten()


@implements("tensordot")
def tensordot(to: DType, a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Tensor:
    dims = axes if isinstance(axes, int) else [numbers_of(each) for each in axes]
    return torch.tensordot(tensor_of(a, to), tensor_of(b, to), dims)


@implements("einsum")
def einsum(to: DType, equation: object, *operands: ArrayLike, optimize: object = False) -> Tensor:
    return (
        torch.einsum(equation, *(tensor_of(x, to) for x in operands)) if isinstance(equation, str) else NotImplemented
    )


@implements("cross")
def cross(to: DType, a: ArrayLike, b: ArrayLike) -> Tensor:
    x, y = tensor_of(a, to), tensor_of(b, to)
    return torch.linalg.cross(*torch.broadcast_tensors(x, y)) if x.shape[-1] == y.shape[-1] == 3 else NotImplemented


@implements("trace")
def trace(to: DType, a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return tensor_of(a, _working(to)).diagonal(offset, axis1, axis2).sum(-1)


@implements("linalg.norm")
def norm(to: DType, x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    tensor = tensor_of(x)
    return torch.linalg.norm(tensor if tensor.is_complex() else tensor.to(to), ord, number_of(axis), keepdims)


def _in_torch_linalg(name: str, to: DType, *operands: ArrayLike) -> Tensor:
    return getattr(torch.linalg, name)(*(tensor_of(x, to) for x in operands))


for _name in ("inv", "det", "solve", "cholesky"):
    implements(f"linalg.{_name}")(functools.partial(_in_torch_linalg, _name))
