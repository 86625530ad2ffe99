"""Uniform and normal noise, of which the other distributions are made."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from shape_inference import Size
from symbolic.builder import Builder
from symbolic.kernels import widened
from symbolic.ops.movement import broadcast_to
from symbolic.registry import symbolic
from symbolic.values import Value


def _draw(g: Builder, op: str, like: Value) -> Value:
    noise = g.op(op, widened(g, like), dtype=widened(g, 0).dtype)
    # Rounding can make a uniform draw 1, which PyTorch never gives.
    return g.Min(noise, 1 - torch.finfo(g.dtype).eps / 2) if op == "RandomUniformLike" else noise


def _distribution(name: str, op: str) -> None:
    @symbolic(f"{name}.default {name}.generator")
    def of_size(g: Builder, sizes: Sequence[Size]) -> Value:
        return _draw(g, op, broadcast_to(g, widened(g, 0), sizes))

    @symbolic(f"{name}_like")
    def like(g: Builder, x: Value) -> Value:
        return _draw(g, op, x)


_distribution("rand", "RandomUniformLike")
_distribution("randn", "RandomNormalLike")
