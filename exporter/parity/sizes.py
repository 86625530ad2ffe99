"""Chooses the sizes at which a file is tried: few, small, and each changing several axes at once."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import torch

from exporter.parity.values import Values
from shape_inference import Shape, Symbol, evaluate

Sizes = dict[Symbol, int]
Direction = Literal["larger", "smaller", "one", "zero"]
MOST_AXES_ALONE = 8
COARSEST_MULTIPLE = 64


class Effort(enum.IntEnum):
    """How many inputs are tried."""

    GIVEN = 0
    """Only the inputs that the user gave."""
    QUICK = 1
    """Also each axis larger, smaller and 1, in about three runs, and sizes that take other branches."""
    THOROUGH = 2
    """Also each axis on its own, and values of other magnitudes."""
    EMPTY = 3
    """Also each axis at size 0."""


class Probe(NamedTuple):
    """How to derive one input from the example. `extreme` sizes are those that few models are written for."""

    sizes: Sizes
    values: Values
    added_axes: int = 0
    """For the inputs of any rank."""
    extreme: bool = False

    def shape_of(self, shape: Shape | None, example: torch.Tensor) -> tuple[int, ...]:
        """The sizes of the input that is declared with this shape."""
        if shape is not None:
            return tuple(evaluate(size, self.sizes) for size in shape)
        if self.added_axes < 0:
            return tuple(example.shape[-self.added_axes :])
        return (2,) * self.added_axes + tuple(example.shape)


def nearby(size: int, larger: bool, spread: int) -> int:
    """`spread` pulls apart axes that are equal in the example, so that a file that confuses them fails."""
    if larger:
        return size + 1 + spread % 3
    return min(size, max(1, min(size // 3 + 1 + spread % 2, size - 1)))


def aligned(size: int, larger: bool, spread: int) -> int:
    """Stays a multiple of the same power of two, as networks that halve and double need."""
    step = min(size & -size or 1, COARSEST_MULTIPLE)
    return size + step if larger else min(size, (size // 3 // step + 1) * step)


def scaled(size: int, larger: bool, spread: int) -> int:
    return max(2 * size, 1) if larger else size - size // 2


Style = tuple[Callable[[int, bool, int], int], bool]
STYLES: list[Style] = [(nearby, False), (nearby, True), (aligned, True), (scaled, True)]
"""How to change a size, and whether to keep the relations that the sizes have in the example."""


class Planner:
    """Plans the derived inputs as goals: series of probes, of which the first that PyTorch accepts is enough."""

    def __init__(self, shapes: Sequence[Shape | None], example: Sizes) -> None:
        self.example = example
        self.any_rank = any(shape is None for shape in shapes)
        self.leading = {shape[0] for shape in shapes if shape and shape[0] in example}
        self.styles = list(STYLES)
        self.compared: list[Sizes] = []
        """Filled by the caller, as it goes."""

    def goals(
        self, effort: Effort, witnesses: Sequence[Mapping[Symbol, int]], reads_values: bool
    ) -> Iterator[Iterator[Probe]]:
        # Batch-like axes grow while the others shrink, and the other way round, so that no input is costly.
        others = self.example.keys() - self.leading
        first: dict[Symbol, Direction] = {axis: "smaller" if axis in others else "larger" for axis in self.example}
        second: dict[Symbol, Direction] = dict.fromkeys(self.example, "one" if others else "smaller")
        second.update(dict.fromkeys(others, "larger"))
        yield self.probes(first, "close", added_axes=1)
        yield itertools.chain(self.probes(second, "mirrored", added_axes=-1), self.probes(second, "close"))
        ones: dict[Symbol, Direction] = dict.fromkeys(self.example, "one")
        if self.resize(ones, STYLES[0]) not in self.compared:
            yield self.probes(ones, "close")
        for witness in witnesses:
            sizes = {axis: witness.get(axis, size) for axis, size in self.example.items()}
            if effort >= Effort.THOROUGH or not any(witness.items() <= seen.items() for seen in self.compared):
                yield iter([Probe(sizes, "close", extreme=True)])
        if reads_values or effort >= Effort.THOROUGH:
            yield iter([Probe(self.example, "mirrored")])
            yield iter([Probe(self.example, "magnified")])
            yield iter([Probe(self.example, "shrunk")])
        for axis in self.example:
            if axis in self.unvaried():
                yield itertools.chain(self.probes({axis: "smaller"}, "close"), self.probes({axis: "larger"}, "close"))
        directions: list[Direction] = ["larger", "one"] if effort >= Effort.THOROUGH else []
        if effort >= Effort.EMPTY:
            directions.append("zero")
        for axis, direction in itertools.product(list(self.example)[:MOST_AXES_ALONE], directions):
            yield self.probes({axis: direction}, "close")

    def probes(self, directions: Mapping[Symbol, Direction], values: Values, added_axes: int = 0) -> Iterator[Probe]:
        """One goal: the ways of moving these axes in these directions, the likeliest to be accepted first."""
        extreme = all(direction in ("one", "zero") for direction in directions.values())
        ranks = [added_axes, 0] if self.any_rank and added_axes else [0]
        for added, style in itertools.product(ranks, list(self.styles)):
            sizes = self.resize(directions, style)
            if sizes != self.example or added or values != "close":
                # What PyTorch accepts once is tried first from then on, since a refusal can cost a whole run.
                before, self.styles = self.styles, [style, *(each for each in self.styles if each != style)]
                yield Probe(sizes, values, added, extreme)
                self.styles = before

    def resize(self, directions: Mapping[Symbol, Direction], style: Style) -> Sizes:
        change, tied = style
        sizes: Sizes = {}
        for spread, (axis, size) in sorted(enumerate(self.example.items()), key=lambda each: each[1][1]):
            peers = [peer for peer in directions if self.example[peer] == size] if tied else []
            direction = directions.get(axis, directions[peers[0]] if peers else None)
            if tied and (related := self.related(axis, sizes)) is not None:
                size = related
            elif direction in ("one", "zero"):
                size = 1 if direction == "one" else 0
            elif direction:
                size = change(size, direction == "larger", spread)
            sizes[axis] = int(min(max(size, axis.lower), axis.upper))
        return {axis: sizes[axis] for axis in self.example}

    def related(self, axis: Symbol, chosen: Sizes) -> int | None:
        """Keeps an axis equal to another, the sum of two, or one more than another, if it is so in the example."""
        size = self.example[axis]
        alike = [other for other in chosen if (other in self.leading) == (axis in self.leading)]
        if equal := [other for other in (*alike, *chosen) if self.example[other] == size]:
            return chosen[equal[0]]
        for first, second in itertools.combinations(alike, 2):
            if self.example[first] + self.example[second] == size:
                return chosen[first] + chosen[second]
        return next((chosen[other] + 1 for other in alike if self.example[other] + 1 == size), None)

    def unvaried(self) -> list[Symbol]:
        """The axes that have been compared at the example's size only."""
        return [axis for axis, size in self.example.items() if all(seen[axis] == size for seen in self.compared)]

    def growth(self, sizes: Sizes) -> float:
        """About how many times more work these sizes are than the example's."""
        return math.prod(max(size, 1) / max(self.example[axis], 1) for axis, size in sizes.items())
