"""Functions of PyTorch's that are traced as plainer ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from exporter.tracer.core.context import current
from exporter.tracer.patches import Patches
from shape_inference import torch_private

TRACED_AS = "helper"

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
    func: object,
    inputs: object,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> object:
    """One backward pass for all rows, however many there are, unless that has failed. Both strategies give the same."""
    ctx = current()
    place = (ctx.origin, "jacobian")
    if strict or place in ctx.plan.plain_lines:
        return original(func, inputs, create_graph, strict)
    try:
        return original(func, inputs, create_graph, vectorize=True)
    except RuntimeError:
        ctx.plan.plain_lines.add(place)
        ctx.retracer.now("a Jacobian has to be computed row by row")


def install(patches: Patches) -> None:
    patches.wrap(torch.autograd.functional.jacobian, _jacobian)
    patches.replace(torch_private.legacy_vmap, _batched)
