"""Functions of PyTorch's that are traced as plainer ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from exporter.ir.operators import tensors_of
from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.patches import Patches
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.splitting import whole_of
from shape_inference import torch_private

TRACED_AS = "helper"

_FEW_ROWS = 4
Gradients = Sequence[Tensor | None]


def _batched(
    gradients: Callable[..., Gradients], in_dims: int = 0, out_dims: int = 0, **_: bool
) -> Callable[..., Gradients]:
    """`is_grads_batched` uses an older vmap, which knows only plain sizes. The newer one passes no None."""

    def mapped(*args: object) -> Gradients:
        is_missing: list[bool] = []

        def present(*sample: object) -> list[Tensor]:
            results = gradients(*sample)
            is_missing.extend(result is None for result in results)
            return [torch.zeros(()) if result is None else result for result in results]

        results = torch.vmap(present, in_dims, out_dims)(*args)
        return tuple(None if missing else result for missing, result in zip(is_missing, results))

    return mapped


def _jacobian(
    original: Callable[..., object],
    func: Callable[..., object],
    inputs: object,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> object:
    """A few rows are computed one by one, which vmap's rules do not limit, and more in one pass unless that fails."""
    ctx = current()
    many, failed = (ctx.origin, "many rows"), (ctx.origin, "no vmap")

    def counted(*args: Tensor) -> object:
        outputs = func(*args)
        rows = sum(x.numel() for x in tensors_of(outputs))
        if numbers.is_symbolic(rows) or rows > _FEW_ROWS:
            ctx.plan.plain_lines.add(many)
            ctx.retracer.now("a Jacobian has many rows")
        return outputs

    if strict or failed in ctx.plan.plain_lines:
        return original(func, inputs, create_graph, strict)
    if many not in ctx.plan.plain_lines:
        return original(counted, inputs, create_graph)
    try:
        return original(func, inputs, create_graph, vectorize=True)
    except RuntimeError as error:
        ctx.take_over(error)
        ctx.plan.plain_lines.add(failed)
        ctx.retracer.now("a Jacobian has to be computed row by row")


@acts_for_model
def of_all_rows(
    grad: Callable[..., Gradients],
    outputs: object,
    inputs: object,
    grad_outputs: object = None,
    *args: object,
    **kwargs: object,
) -> Gradients:
    """`autograd.grad(x.unbind(), ...)`, for any number of scalars in `x`, needs no loop over them."""
    whole = whole_of(outputs)
    if whole is not None and grad_outputs is None:  # PyTorch raises unless each row is one number
        outputs, grad_outputs = whole, torch.ones_like(whole)
    return grad(outputs, inputs, grad_outputs, *args, **kwargs)


def install(patches: Patches) -> None:
    patches.wrap(torch.autograd.functional.jacobian, _jacobian)
    patches.replace(torch_private.legacy_vmap, _batched)
