"""The form of `cumprod`, whose derivative in PyTorch needs a plain length and branches on whether there are zeros."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from exporter.gradients.forms import form
from exporter.tracer.core.context import current
from shape_inference import torch_private

TRACED_AS = "helper"


class _RunningProduct(torch.autograd.Function):
    """Its first derivative is exact at zeros too, but the derivative of that formula is not."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, place: Hashable) -> Tensor:
        products = x.cumprod(dim)
        ctx.save_for_backward(x, products)
        ctx.dim, ctx.place = dim, place
        return products

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled():
            current().plan.plain_lines.add(ctx.place)
            current().retracer.now("the gradient of a running product may be differentiated")
        (x, products), dim = ctx.saved_tensors, ctx.dim
        is_zero = x == 0
        zeros = is_zero.cumsum(dim)
        is_first_zero = is_zero & (zeros == 1)
        before = _sums_from_the_end(grad * products, dim) / x
        at = _sums_from_the_end(grad * x.masked_fill(is_first_zero, 1).cumprod(dim), dim)
        return torch.where(zeros == 0, before, torch.where(is_first_zero, at, 0)), None, None


def _sums_from_the_end(x: Tensor, dim: int) -> Tensor:
    return x.flip(dim).cumsum(dim).flip(dim)


@form("cumprod.default")
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    x, place = x.to(dtype or x.dtype), (current().origin, "running product")
    is_reverse_mode = not torch_private.is_in_dual_level() and not torch_private.is_in_transform()
    if not is_reverse_mode or not x.is_floating_point() or place in current().plan.plain_lines:
        return NotImplemented
    return _RunningProduct.apply(x, dim, place)
