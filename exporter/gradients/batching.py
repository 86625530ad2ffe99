"""Rules for vmap, in place of those of PyTorch's that need a plain batch size. They hold while a model is traced."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from shape_inference import torch_private
from shape_inference.axes import wrap_axis
from symbolic.decompositions.gradients import convolution_backward

aten = torch.ops.aten
Mapped = tuple[Tensor, int]
"""A result and its batch axis."""


class Batch(Protocol):
    batch_size: int


def _in_front(batch: Batch, x: Tensor, axis: int | None) -> Tensor:
    return x.expand(batch.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)


def _into_zeros(op: Callable[..., Tensor]) -> Callable[..., Mapped]:
    def rule(batch: Batch, axes: Sequence[int], grad: Tensor, sizes: Sequence[int], dim: int, *rest: int) -> Mapped:
        return op(_in_front(batch, grad, axes[0]), [batch.batch_size, *sizes], wrap_axis(dim, len(sizes)) + 1, *rest), 0

    return rule


def _cat(batch: Batch, axes: Sequence[Sequence[int | None]], parts: Sequence[Tensor], dim: int = 0) -> Mapped:
    parts = [_in_front(batch, x, axis) for x, axis in zip(parts, axes[0])]
    rank = max(x.dim() for x in parts)  # PyTorch leaves out an empty vector
    return torch.cat([x for x in parts if x.dim() == rank], wrap_axis(dim, rank - 1) + 1), 0


def _stack(batch: Batch, axes: Sequence[Sequence[int | None]], parts: Sequence[Tensor], dim: int = 0) -> Mapped:
    parts = [_in_front(batch, x, axis) for x, axis in zip(parts, axes[0])]
    return torch.stack(parts, wrap_axis(dim, parts[0].dim()) + 1), 0


def _convolution(
    batch: Batch, axes: Sequence[int | None], x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Mapped:
    """With a weight for each sample, the samples become groups."""
    x, count = _in_front(batch, x, axes[0]), batch.batch_size
    if axes[1] is None:
        result = aten.convolution(x.flatten(0, 1), weight, None, *options).unflatten(0, x.shape[:2])
    else:
        x, weight = x.transpose(0, 1).flatten(1, 2), _in_front(batch, weight, axes[1]).flatten(0, 1)
        result = aten.convolution(x, weight, None, *options[:-1], options[-1] * count)
        result = result.unflatten(1, (count, -1)).transpose(0, 1)
    if bias is not None:
        result = result + _in_front(batch, bias, axes[2])[(slice(None), None, ..., *[None] * (result.dim() - 3))]
    return result, 0


_RULES: dict[torch_private.OpOverload, Callable[..., Mapped]] = {
    aten.slice_backward.default: _into_zeros(aten.slice_backward),
    aten.select_backward.default: _into_zeros(aten.select_backward),
    aten.cat.default: _cat,
    aten.stack.default: _stack,
    aten.convolution.default: _convolution,
}


def _as_kernel(rule: Callable[..., object]) -> Callable[..., object]:
    def kernel(*args: object) -> object:
        with torch_private.torch_function_off():
            return rule(*args)

    return kernel


@contextlib.contextmanager
def rules() -> Iterator[None]:
    with torch_private.scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):  # of overriding
            for op, rule in _RULES.items():
                torch.library.register_vmap(op, _as_kernel(rule), lib=library)
            library.impl(aten.convolution_backward.default, _as_kernel(convolution_backward), "FuncTorchBatched")
        yield
