"""The many spellings of reshaping, cutting and filling, in terms of a few."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from symbolic.registry import decomposition

aten = torch.ops.aten


@decomposition("t")
def t(x: Tensor) -> Tensor:
    return x.transpose(0, -1) if x.dim() <= 2 else NotImplemented


@decomposition("view_as")
def view_as(x: Tensor, other: Tensor) -> Tensor:
    return x.view(other.shape)


@decomposition("reshape_as")
def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    return x.reshape(other.shape)


@decomposition("unflatten.int")
def unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= x.dim()
    given = [size for size in sizes if type(size) is not int or size != -1]
    if len(given) < len(sizes):
        sizes = [x.shape[dim] // math.prod(given) if type(size) is int and size == -1 else size for size in sizes]
    return x.view(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


@decomposition("split_with_sizes.default unsafe_split_with_sizes.default split.sizes")
def split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    assert sum(sizes) == x.shape[dim], f"split sizes {list(sizes)} do not add up to {x.shape[dim]}"
    return [x.narrow(dim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


@decomposition("arange.default")
def arange_to(
    end: float, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None
) -> Tensor:
    return aten.arange.start_step(0, end, 1, dtype=dtype, device=device)


@decomposition("arange.start")
def arange_between(
    start: float, end: float, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None
) -> Tensor:
    return aten.arange.start_step(start, end, 1, dtype=dtype, device=device)


@decomposition("fill.Scalar fill.Tensor")
def fill(x: Tensor, value: Tensor | float) -> Tensor:
    return aten.copy.default(
        x, value if isinstance(value, Tensor) else aten.scalar_tensor.default(value, dtype=x.dtype, device=x.device)
    )


@decomposition("zero")
def zero(x: Tensor) -> Tensor:
    return fill(x, 0)


@decomposition("new_full")
def new_full(
    x: Tensor,
    sizes: Sequence[int],
    value: float,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
) -> Tensor:
    return aten.full.default(sizes, value, dtype=dtype or x.dtype, device=device or x.device)


@decomposition("full_like.default")
def full_like(
    x: Tensor, value: float, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None
) -> Tensor:
    if type(x.dim()) is int:
        return new_full(x, x.shape, value, dtype, layout, device)
    return new_full(x, (), value, dtype, layout, device).expand_as(x).clone()


def _filled_with(value: int) -> tuple[Callable[..., Tensor], ...]:
    def fresh(
        sizes: Sequence[int], dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None
    ) -> Tensor:
        return aten.full.default(sizes, value, dtype=dtype or torch.get_default_dtype(), device=device)

    def new(
        x: Tensor,
        sizes: Sequence[int],
        dtype: torch.dtype | None,
        layout: torch.layout | None,
        device: torch.device | None,
    ) -> Tensor:
        return new_full(x, sizes, value, dtype, layout, device)

    def like(x: Tensor, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None) -> Tensor:
        return full_like(x, value, dtype, layout, device)

    return fresh, new, like


def _register_filled(value: int, *names: str) -> None:
    for name, function in zip(names, _filled_with(value), strict=True):
        decomposition(name)(function)


_register_filled(
    0,
    "zeros.default empty.memory_format",
    "new_zeros.default new_empty.default",
    "zeros_like.default empty_like.default",
)
_register_filled(1, "ones.default", "new_ones.default", "ones_like.default")
