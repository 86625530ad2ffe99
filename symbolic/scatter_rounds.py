"""A scatter that combines its writes, for the opsets whose ScatterElements can only overwrite."""

from __future__ import annotations

import torch

from symbolic.builder import INT64_MAX, Builder
from symbolic.values import Value

_COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def scatter_in_rounds(g: Builder, x: Value, axis: int, index: Value, source: Value, reduction: str) -> Value:
    """Sorts the writes by their place, and combines each run of them in rounds that double its reach.

    The last of a run then holds its total, and is the one that is written. The others go to a spare place.
    """
    combine, spare = _COMBINE[reduction], g.Gather(g.Shape(x), axis)

    def part(of: Value, start: Value | list[int], end: Value | None = None) -> Value:
        return g.Slice(of, start, end or [INT64_MAX], [axis])

    def scattered() -> list[Value]:
        given = g.cast(index, torch.int64)
        wrapped = g.Where(g.Less(given, 0), g.Add(given, spare), given)
        places, order = g.TopK(wrapped, g.Gather(g.Shape(index), [axis]), axis=axis, largest=0, outputs=2)

        def one_round(_: Value, totals: Value, reach: Value) -> list[Value]:
            is_in_run = g.Equal(part(places, reach), part(places, [0], g.Neg(reach)))
            earlier, later = part(totals, [0], g.Neg(reach)), part(totals, reach)
            joined = g.Where(is_in_run, g.op(combine, earlier, later), later)
            goes_on = g.Greater(g.Size(g.NonZero(is_in_run)), 0)
            return [goes_on, g.Concat(part(totals, [0], reach), joined, axis=axis), g.Mul(reach, 2)]

        totals, _ = g.loop(None, True, [g.GatherElements(source, order, axis=axis), g.const([1])], one_round)
        all_but_last = part(places, [0], g.const([-1]))
        ends_of_runs = g.Where(g.Equal(all_but_last, part(places, [1])), spare, all_but_last)
        targets = g.Concat(ends_of_runs, part(places, [-1]), axis=axis)
        longer = g.Concat(x, part(x, [-1]), axis=axis)
        written = g.op(combine, g.GatherElements(longer, targets, axis=axis), totals)
        return [part(g.ScatterElements(longer, targets, written, axis=axis), [0], g.const([-1]))]

    return g.branch(g.Greater(g.Size(index), 0), scattered, lambda: [x.shaped(None)])[0].shaped(x.shape)
