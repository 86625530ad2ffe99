"""What happens when Python needs a symbolic number or truth value for real: prove it, explore it, or check it."""

from __future__ import annotations

from types import CellType, FrameType
from typing import Any, NoReturn, Protocol

from exporter.errors import UnsupportedError
from exporter.ir.graph import Condition, Control, Node, Origin
from exporter.python import bytecode, frames
from exporter.tracer.core.catching import Catching
from exporter.tracer.core.failures import Failures
from exporter.tracer.core.marked_lines import MarkedLines
from exporter.tracer.core.messages import is_for_message
from exporter.tracer.core.recorder import Recorder
from exporter.tracer.core.retrace import Hoist, Plan, Retracer, Site
from exporter.tracer.core.skip_compute import ComputeSkipper
from exporter.tracer.core.slots import OnConflict
from shape_inference import Expr, Number, Symbol, Truth, algebra, symbols

MOST_GUESSES = 500
_FEW_VALUES = 8
"""A number with fewer possible values than this is explored value by value rather than pinned."""


class Explorer(Protocol):
    """A running region, as conditions see it: it takes decisions, and later replays its code with the other answers."""

    frame: FrameType | None
    is_operator: bool
    """Whether its code is the inside of one operator, in which no closer region is worth finding."""

    @property
    def depth(self) -> int:
        """How many of its decisions the running code depends on."""

    def take(self, condition: Expr, natural: bool) -> bool: ...

    def on_conflict(self) -> NoReturn: ...


class Conditions:
    """Answers the model's questions about symbolic numbers, and logs what became of each."""

    def __init__(
        self,
        recorder: Recorder,
        plan: Plan,
        retracer: Retracer,
        lines: MarkedLines,
        skipper: ComputeSkipper,
        catching: Catching,
        failures: Failures,
    ) -> None:
        self._recorder, self._plan, self._retracer = recorder, plan, retracer
        self._lines, self._skipper, self._catching, self._failures = lines, skipper, catching, failures
        self.regions: list[Explorer] = []
        self.inactive_sites: list[Site] = []
        """The running statements, inside the innermost region, that could be regions but took no checkpoint."""
        self.loop_depth = 0
        self.log: list[Condition] = []
        self.witnesses: list[dict[Symbol, int]] = []
        self.loose_merges: dict[Truth, tuple[Node, OnConflict]] = {}
        """By condition, the `If`s that lost a shape, and how to undo each. Their sides know more than the result."""
        self.tested_variables: dict[int, CellType] = {}
        """By id, those that cannot be merged if only one side binds them."""
        self._last_question: tuple[FrameType, int] | None = None

    def example(self, x: Number) -> Any:
        """The value on this path, for what Python does next to depend on."""
        if not symbols(x) <= self._plan.axes:
            self._skipper.require_real_values("the model reads a tensor's values")
        return self._recorder.number(x)

    def decide(self, condition: Truth, asker: FrameType | None = None, is_ordering: bool = False) -> bool:
        """The answer on this path. The innermost region later replays itself with the other."""
        recorder, region = self._recorder, self.regions[-1]
        known = recorder.facts.settle(condition)
        if known is not None:
            return known
        assert isinstance(condition, Expr)
        natural = bool(self.example(condition))
        raising = None if asker is None else bytecode.raising_answer(asker, is_ordering)
        if raising is not None and not self._catching.is_caught(raising[1]):
            return not self.require(algebra.negate(condition)) if raising[0] else self.require(condition)
        self._count_guess()
        if not region.is_operator:
            self._find_region(region)
        elif not self._retracer.is_dry_run:
            self._refuse_repeated_question(region)
        return natural if self._retracer.is_dry_run else region.take(condition, natural)

    def _count_guess(self) -> None:
        """Off the example the values are made up, and a loop that goes by them may never end."""
        retracer = self._retracer
        retracer.guesses = 0 if self._recorder.on_example else retracer.guesses + 1
        if retracer.guesses > MOST_GUESSES:
            self._failures.throw(UnsupportedError(f"a loop around {self._recorder.origin()} does not seem to end"))

    def _refuse_repeated_question(self, region: Explorer) -> None:
        """The same question twice in a row is a loop in a decomposition, whose paths have no end."""
        frame = frames.innermost(region.frame)
        if frame is not None:
            if self._last_question == (frame, frame.f_lasti):
                region.on_conflict()
            self._last_question = frame, frame.f_lasti

    def _find_region(self, innermost: Explorer) -> None:
        """Sees to it that a region lies as close around the running line as one can."""
        is_dry_run = self._retracer.is_dry_run
        is_new = self._lines.mark(innermost.frame, outwards=not is_dry_run, is_dry_run=is_dry_run)
        has_closer_site = not is_dry_run and bool(self.inactive_sites)
        self._plan.active_regions.update(self.inactive_sites[-1:])
        if has_closer_site and not is_new and len(self.regions) > 1:
            self._failures.throw(Hoist())
        if is_new or has_closer_site:
            self._retracer.soon("a condition needs a region around it", len(self._recorder.nodes))

    def require(self, condition: Truth) -> bool:
        """The model raises unless this holds, so the file need not care. False if the example itself breaks it."""
        recorder = self._recorder
        known = recorder.facts.settle(condition)
        if known is None and (self.example(condition) or not recorder.on_example):
            self.log_precondition(condition, recorder.origin())
            recorder.assume(condition, True)
            return True
        return bool(known)

    def expects(self, condition: Truth, error: type[Exception]) -> bool:
        """Whether the requirement of an operation holds; worth exploring only if the model would catch its error."""
        known = self._recorder.facts.settle(condition)
        if known is not None:
            return known
        if self._catching.is_caught(error):
            return self.decide(condition)
        return not self._recorder.on_example or bool(self.example(condition))

    def demands(self, condition: Truth, error: type[Exception]) -> bool:
        """The same for a requirement that what follows relies on."""
        return self.expects(condition, error) and self.require(condition)

    def log_precondition(self, condition: Truth, origin: Origin) -> None:
        if not self._pins_axis(condition, origin, "the model raises otherwise"):
            self.log.append(Condition(str(condition), origin, "precondition"))

    def check_node(self, condition: Truth, origin: Origin, why: str) -> Node:
        """A node that makes the file fail unless the condition holds."""
        if not self._pins_axis(condition, origin, why):
            self.log.append(Condition(str(condition), origin, "check", why))
        return self.failing_node(condition, origin, f"{origin} assumes {condition}: {why}")

    def failing_node(self, condition: Truth, origin: Origin, message: str) -> Node:
        """The same without an entry in the log."""
        args = (condition, message)
        return self._recorder.find((Control.CHECK, condition), lambda: Node(Control.CHECK, args, (), origin))

    def check(self, condition: Truth, why: str) -> None:
        """Goes on as if the condition holds, and makes the file fail where it does not."""
        recorder = self._recorder
        if recorder.facts.settle(condition) is not True and not self._retracer.is_dry_run:
            self._count_guess()
            recorder.add(self.check_node(condition, recorder.origin(), why))
            recorder.assume(condition, True)

    def _pins_axis(self, condition: Truth, origin: Origin, why: str) -> bool:
        """An input's size that must have one value on every path belongs in the signature."""
        is_conditional = self.loop_depth > 0 or any(region.depth > 0 for region in self.regions)
        if is_conditional or self._retracer.is_dry_run or not isinstance(condition, Expr) or condition.op != "eq":
            return False
        symbol, size = condition.args
        if symbol not in self._plan.axes or self._recorder.numbers[symbol] != size:
            return False
        self._plan.pinned_axes[symbol] = size, Condition(str(condition), origin, "pinned", why)
        self._retracer.later(f"{condition} fixes an axis", origin)
        return True

    def pin(self, x: Number, why: str, *, try_rewriting: bool = False) -> Any:
        """`x` as a plain number. With `try_rewriting`, the line that asks may not need one once it is rewritten."""
        if not isinstance(x, Expr):
            return x
        if x.kind is bool:
            return self.decide(x)
        recorder, retracer = self._recorder, self._retracer
        lower, upper = recorder.facts.bounds(x)
        if lower == upper:
            return x.kind(lower)
        if try_rewriting:
            if is_for_message(recorder.root_frame, self._catching, is_text=False):
                return self.example(x)
            if self._lines.mark(recorder.root_frame, outwards=False, is_dry_run=retracer.is_dry_run):
                retracer.soon(why, len(recorder.nodes))
        if retracer.is_dry_run:
            return self.example(x)
        if (choice := _constant_choice(x)) is not None:
            taken = choice.args[1 if self.decide(choice.args[0]) else 2]
            return self.pin(algebra.substitute(x, {choice: taken}), why)
        if x.kind is int and upper - lower < _FEW_VALUES:
            return self.choose(x, int(lower), int(upper))
        number = self.example(x)
        self.check(algebra.eq(x, number), why)
        return number

    def choose(self, x: Number, lower: int, upper: int) -> int:
        """Explores each value from `lower` to `upper`, halving the range so that the `If`s nest shallowly."""
        while lower < upper:
            middle = (lower + upper) // 2
            lower, upper = (lower, middle) if self.decide(algebra.le(x, middle)) else (middle + 1, upper)
        return lower


def _constant_choice(x: Expr) -> Expr | None:
    """A `where` in `x` that chooses between constants, if `x` varies only through such choices."""
    if not x.args:
        return None
    operands = x.args[1:] if x.op == "where" else x.args
    choices = [_constant_choice(operand) for operand in operands if isinstance(operand, Expr)]
    if any(choice is None for choice in choices):
        return None
    return x if x.op == "where" else choices[0]
