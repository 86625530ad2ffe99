"""What a comparison found, as plain data."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Literal, TypeVar, cast

from exporter.errors import ParityError
from exporter.ir.graph import Origin

if TYPE_CHECKING:
    from exporter.api.program import Program

Verdict = Literal["match", "rounding", "random", "check", "limit", "skipped", "mismatch"]
"""match: within the tolerance. rounding: beyond it, through magnified rounding or the order of equal values.
random: right, but for drawing random numbers of its own. check: the file refuses the input, naming a line. limit: the
runtime refuses an input of extreme size. skipped: PyTorch has no answer to compare with. mismatch: a fault."""

Data = TypeVar("Data")
_UNSTABLE_REMEDY = (
    "No file can follow PyTorch on such an input. Give an example with a clear result, such as real data, or pass "
    "allow_unstable=True (--allow-unstable) to write the file all the same."
)


@dataclasses.dataclass(frozen=True)
class Difference:
    """One output against PyTorch's. `error` is relative to each value plus the largest value of the output."""

    name: str
    error: float
    absolute: float
    tolerance: float
    problem: str = ""
    """A wrong shape or dtype, or a missing output."""

    @property
    def ok(self) -> bool:
        return not self.problem and self.error <= self.tolerance

    def __str__(self) -> str:
        measure = f"is off by up to {self.absolute:.3g} (error {self.error:.2g}, tolerance {self.tolerance:.2g})"
        return f"`{self.name}` {self.problem or measure}"


@dataclasses.dataclass(frozen=True)
class Trial:
    """One input on one provider."""

    label: str
    provider: str
    shapes: dict[str, tuple[int, ...]]
    verdict: Verdict
    detail: str = ""
    outputs: list[Difference] = dataclasses.field(default_factory=list)

    @property
    def error(self) -> float | None:
        return max((output.error for output in self.outputs), default=None)

    def __str__(self) -> str:
        heading = f"{self.verdict} for {self.label} on {self.provider}"
        return f"{heading}: {self.detail}" if self.detail else heading


@dataclasses.dataclass(frozen=True)
class Fault:
    """The cause of a mismatch. `stage` is the step at which the results first go wrong."""

    stage: Literal["model", "capture", "passes", "operator", "lowering", "runtime", "file"]
    message: str
    op: str = ""
    origin: Origin | None = None


@dataclasses.dataclass(frozen=True)
class NodeError:
    """How far one operator's ONNX is from PyTorch, given PyTorch's own inputs to it."""

    op: str
    origin: Origin
    error: float | None
    note: str = ""
    status: Literal["match", "unstable", "tie", "random", "fault"] = "match"


@dataclasses.dataclass
class ParityReport:
    """The outcome of comparing a file with a model: a trial for each input, and the cause if one failed."""

    trials: list[Trial] = dataclasses.field(default_factory=list)
    fault: Fault | None = None
    unvaried: list[str] = dataclasses.field(default_factory=list)
    """Dynamic axes that were compared at the example's size only."""
    one_sided: list[str] = dataclasses.field(default_factory=list)
    """The lines of the model that compare values, and for which no input was found that has the other outcome."""
    reference: str = "PyTorch"
    """What the file was compared with."""
    caveat: str = ""
    """Why that was not the plain model."""
    unstable: Fault | None = None
    """Where rounding decides the result for a given input, if that makes the file's answer another one altogether."""

    @property
    def ok(self) -> bool:
        return all(trial.verdict != "mismatch" for trial in self.trials)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def error(self) -> float:
        """The largest error, leaving aside outputs that are random or that PyTorch has no answer for."""
        compared = [trial for trial in self.trials if trial.verdict in ("match", "rounding", "mismatch")]
        return max((trial.error or 0.0 for trial in compared), default=0.0)

    def raise_if_failed(
        self, program: Program | None = None, kind: type[ParityError] = ParityError, allow_unstable: bool = True
    ) -> None:
        if not self.ok or (self.unstable and not allow_unstable):
            error = kind(f"{self}\n{_UNSTABLE_REMEDY}" if self.ok else str(self))
            error.report, error.program = self, program
            raise error

    def to_dict(self) -> dict[str, object]:
        """The report as data that JSON can hold."""
        trials = [{**dataclasses.asdict(trial), "error": trial.error} for trial in self.trials]
        fault, unstable = (
            each and {**dataclasses.asdict(each), "origin": each.origin and str(each.origin)}
            for each in (self.fault, self.unstable)
        )
        gaps: dict[str, object] = {"unvaried": self.unvaried, "one_sided": self.one_sided}
        gaps |= {"reference": self.reference, "caveat": self.caveat, "unstable": unstable}
        return finite({"ok": self.ok, "error": self.error, "trials": trials, "fault": fault, **gaps})

    def __str__(self) -> str:
        lines = [self._heading()]
        if self.fault and not self.ok:
            lines.append(f"  {self.fault.message}")
        elif self.unstable:
            lines.append(f"  {self.unstable.message}")
        remarks = {trial.detail: trial for trial in self.trials if trial.detail and trial.verdict != "skipped"}
        lines += [f"  {trial}" for trial in remarks.values()]
        if self.caveat:
            lines.append(f"  {self.caveat}")
        if self.unvaried:
            lines.append(f"  Compared at the example's size only: {', '.join(self.unvaried)}. Add `examples`.")
        return "\n".join(lines)

    def _heading(self) -> str:
        if not self.ok:
            return f"The file does not match {self.reference}."
        if self.caveat and not self.trials:
            return "Not verified."
        matched = [trial for trial in self.trials if trial.verdict == "match"]
        refused = [trial for trial in self.trials if trial.verdict == "check"]
        providers = " and ".join(dict.fromkeys(trial.provider for trial in matched))
        error = max((trial.error or 0.0 for trial in matched), default=0.0)
        agreement = f"{_runs(len(matched))} on {providers}; largest error {error:.1e}."
        if self.unstable:
            other = f"The file gives another answer than {self.reference} for an input of yours."
            return f"{other} It was right in {agreement}" if matched else other
        if refused:
            refusal = f"The file refuses inputs that PyTorch takes: it stopped at a check in {_runs(len(refused))}."
            return f"{refusal} It was right in {agreement}" if matched else refusal
        random = [trial for trial in self.trials if trial.verdict == "random"]
        if random and all(output.ok for trial in random for output in trial.outputs):
            return f"Right in {_runs(len(random) + len(matched))}, given the same random numbers as PyTorch."
        if matched and not random:
            return f"Matches {self.reference} in {agreement}"
        return "No fault found, but not every run could be compared exactly."


def _runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count} runs"


def finite(data: Data) -> Data:
    """The data with None for each infinity and NaN, which JSON lacks."""
    if isinstance(data, dict):
        return cast(Data, {key: finite(value) for key, value in data.items()})
    if isinstance(data, list | tuple):
        return cast(Data, [finite(value) for value in data])
    return cast(Data, None) if isinstance(data, float) and not math.isfinite(data) else data
