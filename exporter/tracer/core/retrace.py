"""Tracing the model again: why, and what the next trace does differently.

Nothing is rewritten or snapshotted until a trace shows the need, so a model without conditions is traced once.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from exporter.ir.graph import Condition, Origin
from shape_inference import Symbol

Site = Hashable
"""Names a statement, a loop or a line of the model in the same way in every trace."""

MOST_REPLAYS = 10_000
_CHEAP_TO_REDO = 100
"""After more nodes than this, a trace that has to be made again first goes on as a dry run."""
_FEW_REASONS = 3


class Retrace(BaseException):
    """Unwinds the model's stack to trace it again. It is no `Exception`, so that the model's handlers let it pass."""

    def __init__(self, reason: str, origin: Origin) -> None:
        super().__init__(reason, origin)
        self.reason, self.origin = reason, origin

    def __str__(self) -> str:
        return f"{self.origin}: {self.reason}"


class Endless(BaseException):
    """Ends a trace whose paths keep multiplying. It is no `Exception`, so that no region turns it into a check."""


class Hoist(BaseException):
    """Unwinds to the region around one that cannot take its own decisions, which runs again and takes them."""


@dataclasses.dataclass
class Plan:
    """What earlier traces found out about the model's axes, regions and loops."""

    axes: set[Symbol]
    """The dynamic axes of the inputs."""
    pinned_axes: dict[Symbol, tuple[int, Condition]] = dataclasses.field(default_factory=dict)
    active_regions: set[Site] = dataclasses.field(default_factory=set)
    """Enclosing statements that take a checkpoint, as the innermost ones always do."""
    inlined_regions: set[Site] = dataclasses.field(default_factory=set)
    """Regions whose sides do not merge, and whose decisions go to the region around them."""
    shallow_recursions: set[Site] = dataclasses.field(default_factory=set)
    """Recursions whose paths multiply, and which are followed only a little deeper than the example goes."""
    without_detours: set[Origin] = dataclasses.field(default_factory=set)
    """Conditions that are checked wherever the example does not go, since it would take too long to turn them."""
    watches_type_tests: bool = False
    """Whether each function that asks for a type is rewritten."""
    has_exact_extremes: bool = False
    """Whether `min` and `max` of an int and a tensor give each as it is, at the price of more paths."""
    peeled_rounds: collections.Counter[Site] = dataclasses.field(default_factory=collections.Counter)
    item_types: dict[Site, Any] = dataclasses.field(default_factory=dict)
    """What the model assigns to the items of the lists that it makes with `[item] * count`."""
    mixing_loops: set[Site] = dataclasses.field(default_factory=set)
    """Loops whose lists get both integers and tensors of one integer."""
    unrolled_loops: dict[Site, str] = dataclasses.field(default_factory=dict)
    """Loops that cannot be a `Loop`, and why."""
    plain_lines: set[Site] = dataclasses.field(default_factory=set)
    """Lines that accept no proxy or sentinel, and get plain numbers and text."""
    caches: dict[int, dict[Any, object]] = dataclasses.field(default_factory=dict)
    """By id, the dicts in which the model stores under a size, and which get a stand-in."""
    text_ranges: dict[Site, range] = dataclasses.field(default_factory=dict)
    """For a line that writes a number into the key of a dict, the numbers that its keys have."""
    differentiates: bool = False
    """Whether autograd has to record the model."""
    needs_grad_mode: bool = False
    """Whether the model leaves it to its caller to turn that on."""
    caught_errors: dict[Hashable, bool] = dataclasses.field(default_factory=dict)
    """For a kind of error and the handlers that it passes, whether the model went on when it was raised."""


class Retracer:
    """Asks for further traces, and keeps the reasons.

    In a dry run the trace is already known to be needed again. It follows the example's path without exploring, to
    find everything else that the next one has to know.
    """

    def __init__(self) -> None:
        self.history: list[str] = []
        self.is_dry_run = False
        self.locate: Callable[[], Origin] = Origin
        self.replays: collections.Counter[Origin] = collections.Counter()
        """How often this trace has turned the condition on each line."""
        self.detours: collections.Counter[Origin] = collections.Counter()
        """The same for each module by itself, and only on paths that the example does not take."""
        self.guesses = 0
        """The conditions that made-up values have answered since the last replay began."""
        self._pending: Retrace | None = None

    def begin(self, locate: Callable[[], Origin], *, is_dry_run: bool = False) -> None:
        self.locate, self.is_dry_run, self._pending = locate, is_dry_run, None
        self.replays.clear()
        self.detours.clear()
        self.guesses = 0

    def count_replay(self, origin: Origin) -> None:
        line = origin._replace(module="")
        self.replays[line] += 1
        self.guesses = 0
        if self.replays[line] > MOST_REPLAYS:
            raise Endless

    def later(self, reason: str, origin: Origin | None = None) -> Retrace:
        """Turns this trace into a dry run."""
        self._pending, self.is_dry_run = Retrace(reason, origin or self.locate()), True
        self.history.append(str(self._pending))
        return self._pending

    def now(self, reason: str, origin: Origin | None = None) -> NoReturn:
        raise self.later(reason, origin) from None

    def soon(self, reason: str, nodes_so_far: int) -> None:
        """`now` if little would be lost and little else is likely to be found, and otherwise `later`."""
        if nodes_so_far < _CHEAP_TO_REDO and len(self.history) < _FEW_REASONS and not self.is_dry_run:
            self.now(reason)
        self.later(reason)

    def end_dry_run(self) -> None:
        """Stops a dry run where it could go on only by exploring."""
        if self.is_dry_run:
            raise self._pending or Retrace("a dry run cannot explore", self.locate())
