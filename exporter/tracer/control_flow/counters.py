"""`itertools.count` and `cycle` with their positions in attributes, which loops carry and branches merge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import torch

from exporter.errors import UnsupportedError
from exporter.python import holders
from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model

_SEQUENCES = (list, tuple, range, str, torch.nn.ModuleList, torch.nn.ParameterList, torch.nn.Sequential)


class Count:
    """`itertools.count`."""

    def __init__(self, start: float, step: float) -> None:
        self.value, self.step = start, step

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> float:
        value, self.value = self.value, self.value + self.step
        return value


class Cycle:
    """`itertools.cycle` of a sequence that is not empty."""

    def __init__(self, source: Sequence[object]) -> None:
        self.source, self.items, self.taken = source, tuple(source), 0

    def __iter__(self) -> Self:
        return self

    @acts_for_model
    def __next__(self) -> object:
        ctx = current()
        if type(self.source) is list and not holders.same(self.source, self.items):
            ctx.failures.throw(
                UnsupportedError(f"{ctx.origin} cycles over a list that has changed since. Give cycle() a copy of it.")
            )
        index, self.taken = self.taken % len(self.items), self.taken + 1
        return ctx.iteration.subscript(self.items, index)


def count(_: object, start: object = 0, step: object = 1) -> Count:
    if isinstance(start, int | float) and isinstance(step, int | float):
        return Count(start, step)
    return NotImplemented


def cycle(_: object, items: Sequence[object], /) -> Cycle:
    return Cycle(items) if type(items) in _SEQUENCES and len(items) else NotImplemented
