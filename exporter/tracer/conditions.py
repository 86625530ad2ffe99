"""What happens when Python needs a symbolic number or truth value for real: prove it, explore it, or check it."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Any

from exporter.ir.graph import Condition, Control, Node, Origin
from exporter.python import frames
from exporter.tracer.session import Widen
from shape_inference import Expr, Number, Symbol, Truth, algebra, symbols

if TYPE_CHECKING:
    from exporter.tracer.regions import Region
    from exporter.tracer.tracer import Tracer

_FEW_VALUES = 8
"""A number with fewer possible values than this is explored value by value rather than pinned."""


class Conditions:
    def __init__(self, tracer: Tracer) -> None:
        self._recorder = tracer.recorder
        self._lessons = tracer.lessons
        self.regions: list[Region] = []
        self.dormant: list[Any] = []
        """The sites of regions on the stack, inside the innermost live one, that took no snapshot."""
        self.loops = 0
        self.log: list[Condition] = []
        self.witnesses: list[dict[Symbol, int]] = []
        self._last_place: tuple[FrameType, int] | None = None

    def example(self, x: Number) -> Any:
        """The value on this path, for what Python does next to depend on."""
        if not symbols(x) <= self._lessons.axes:
            self._lessons.shortcuts.need_real_values()
        return self._recorder.number(x)

    def decide(self, condition: Truth, asker: FrameType | None = None) -> bool:
        """The answer on this path. The innermost region later replays itself with the other."""
        recorder, region = self._recorder, self.regions[-1]
        known = recorder.facts.settle(condition)
        if known is not None:
            return known
        assert isinstance(condition, Expr)
        natural = bool(self.example(condition))
        raising = asker and frames.raising_answer(asker)
        if raising is not None and not frames.may_catch(recorder.root_frame, None):
            return self.require(condition if raising is False else algebra.negate(condition)) != raising
        if not region.shallow:
            self._find_region(region)
        elif not self._lessons.scouting and (frame := next(frames.stack(region.frame), None)):
            if self._last_place == (frame, frame.f_lasti):  # a loop in a decomposition: its paths have no end
                region.on_conflict()
            self._last_place = frame, frame.f_lasti
        return natural if self._lessons.scouting else region.take(condition, natural)

    def _find_region(self, innermost: Region) -> None:
        """See to it that a region lies as close around the running line as one can."""
        lessons = self._lessons
        is_new = lessons.note(innermost.frame, outwards=not lessons.scouting)
        is_asleep = not lessons.scouting and bool(self.dormant)
        lessons.awake.update(self.dormant[-1:])
        if is_asleep and not is_new and len(self.regions) > 1:
            raise Widen
        if is_new or is_asleep:
            lessons.learnt(len(self._recorder.nodes))

    def require(self, condition: Truth) -> bool:
        """The model raises unless this holds, so the file need not care. False if the example itself breaks it."""
        recorder = self._recorder
        known = recorder.facts.settle(condition)
        if known is None and (self.example(condition) or not recorder.genuine):
            self.assumed(condition, recorder.origin())
            recorder.assume(condition, True)
            return True
        return bool(known)

    def expects(self, condition: Truth, error: type[Exception]) -> bool:
        """Whether an operator's own requirement holds; worth exploring only if the model would catch the error."""
        if isinstance(condition, Expr) and frames.may_catch(self._recorder.root_frame, error):
            return self.decide(condition)
        return bool(self.example(condition)) or not self._recorder.genuine

    def assumed(self, condition: Any, origin: Origin) -> None:
        if not self._fixes_axis(condition, origin, "the model raises otherwise"):
            self.log.append(Condition(str(condition), origin, "precondition"))

    def checker(self, condition: Any, origin: Origin, why: str) -> Node:
        """A node that makes the file fail unless the condition holds."""
        if not self._fixes_axis(condition, origin, why):
            self.log.append(Condition(str(condition), origin, "check", why))
        args = (condition, f"{origin} assumes {condition}: {why}")
        return self._recorder.find((Control.CHECK, condition), lambda: Node(Control.CHECK, args, (), origin))

    def check(self, condition: Truth, why: str) -> None:
        recorder = self._recorder
        if recorder.facts.settle(condition) is not True and not self._lessons.scouting:
            recorder.add(self.checker(condition, recorder.origin(), why))
            recorder.assume(condition, True)

    def _fixes_axis(self, condition: Any, origin: Origin, why: str) -> bool:
        """An input's size that must have one value on every path belongs in the signature."""
        unconditional = not self.loops and not any(region.is_open for region in self.regions)
        if not unconditional or self._lessons.scouting or not isinstance(condition, Expr) or condition.op != "eq":
            return False
        symbol, size = condition.args
        if symbol not in self._lessons.axes or self._recorder.numbers[symbol] != size:
            return False
        self._lessons.fix_axis(symbol, size, Condition(str(condition), origin, "pinned", why))
        return True

    def pin(self, x: Number, why: str, liftable: bool = False) -> Any:
        """`x` as a plain number. If `liftable`, rewriting the Python that asks may make that unnecessary."""
        if not isinstance(x, Expr):
            return x
        if x.kind is bool:
            return self.decide(x)
        recorder = self._recorder
        lower, upper = recorder.facts.bounds(x)
        if lower == upper:
            return x.kind(lower)
        if liftable:
            if frames.is_for_message(recorder.root_frame, is_text=False):
                return recorder.number(x)
            if self._lessons.note(recorder.root_frame, outwards=False):
                self._lessons.learnt(len(recorder.nodes))
        if self._lessons.scouting:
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
        """Explore each value from `lower` to `upper`, halving the range so that the `If`s nest shallowly."""
        while lower < upper:
            middle = (lower + upper) // 2
            lower, upper = (lower, middle) if self.decide(algebra.le(x, middle)) else (middle + 1, upper)
        return lower


def _constant_choice(x: Any) -> Expr | None:
    """A `where` in `x` that chooses between constants, if `x` varies only through such choices."""
    if not isinstance(x, Expr) or not x.args:
        return None
    parts = [arg for arg in x.args[x.op == "where" :] if isinstance(arg, Expr)]
    choices = [_constant_choice(part) for part in parts]
    if any(choice is None for choice in choices):
        return None
    return x if x.op == "where" else choices[0]
