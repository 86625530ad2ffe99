"""Binary search, for all the values at once."""

from __future__ import annotations

import math

import torch

from shape_inference import bounds
from symbolic.builder import Builder
from symbolic.ops.movement import expand_as
from symbolic.registry import symbolic
from symbolic.values import Value


@symbolic("searchsorted.Tensor")
def searchsorted(g: Builder, sequence: Value, x: Value, out_int32: bool, right: bool) -> Value:
    """Probes the elements that PyTorch does, so it agrees on NaN and on a sequence that is out of order too."""
    length = g.size(sequence, -1)
    # A search that has run off the end goes on reading there until the others are done.
    padded = g.Pad(sequence, [0] * (2 * sequence.rank - 1) + [1])

    def halved(low: Value, high: Value) -> tuple[Value, Value]:
        middle = g.Div(g.Add(low, high), 2)
        probe = g.op("Gather" if sequence.rank == 1 else "GatherElements", padded, middle, axis=-1)
        is_before = g.op("Greater" if right else "GreaterOrEqual", probe, x)
        return g.Where(is_before, low, g.Min(g.Add(middle, 1), high)), g.Where(is_before, middle, high)

    low, high = (expand_as(g, g.cast(end, torch.int64), x) for end in (0, length))
    if math.isfinite(longest := bounds(length)[1]):
        for _ in range(int(longest).bit_length()):
            low, high = halved(low, high)
        return low

    def search(_: Value, left: Value, low: Value, high: Value) -> tuple[Value, ...]:
        return g.Greater(left, 1), g.Div(left, 2), *halved(low, high)

    return g.loop(None, True, [g.cast(length, torch.int64), low, high], search)[1]
