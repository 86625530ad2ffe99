"""What the matrix factorisations share: masks by position, and steps that become a Loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from shape_inference import Size
from symbolic.builder import Builder
from symbolic.ops.movement import broadcast_to
from symbolic.values import Value

MOST_UNROLLED = 4
"""The matrices of geometry need no Loop, which some runtimes lack."""


def steps(g: Builder, count: Size, state: Sequence[Value], step: Callable[..., Sequence[Value]]) -> Sequence[Value]:
    """`state = step(k, *state)` for each k below `count`."""
    if isinstance(count, int) and count <= MOST_UNROLLED:
        for k in range(count):
            state = step(k, *state)
        return state
    return g.loop(count, True, state, lambda k, *carried: [True, *step(g.item(k), *carried)])


def positions(g: Builder, count: Size) -> Value:
    """0, 1, 2... as a row."""
    return g.const([*range(count)], torch.int64) if isinstance(count, int) else g.Range(0, count, 1, shape=(count,))


def grid(g: Builder, height: Size, width: Size) -> tuple[Value, Value]:
    """The row and the column of each element, ready to broadcast."""
    return g.Unsqueeze(positions(g, height), [1], shape=(height, 1)), positions(g, width)


def identity(g: Builder, batch: Sequence[Size], height: Size, width: Size, dtype: torch.dtype) -> Value:
    return spread(g, g.cast(g.Equal(*grid(g, height, width)), dtype), (*batch, height, width))


def spread(g: Builder, x: Value, shape: Sequence[Size]) -> Value:
    return broadcast_to(g, x, shape).shaped(tuple(shape))


def zeros(g: Builder, shape: Sequence[Size], dtype: torch.dtype) -> Value:
    return spread(g, g.const(0, dtype), shape)


def row(g: Builder, x: Value, k: Size) -> Value:
    return g.Gather(x, [k], axis=-2)


def column(g: Builder, x: Value, k: Size) -> Value:
    return g.Gather(x, [k], axis=-1)


def transposed(g: Builder, x: Value, rank: int) -> Value:
    shape = x.shape and (*x.shape[:-2], x.shape[-1], x.shape[-2])
    return g.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2], shape=shape)


def total(g: Builder, x: Value, axis: int) -> Value:
    """The sum along an axis, which is kept. Count it from the front, as `reductions.reduce` does."""
    return g.reduce("ReduceSum", x, [axis], keepdims=True)
