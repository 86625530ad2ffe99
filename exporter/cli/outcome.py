"""All that a command found out about one file, for the summary, the JSON and the HTML report alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from exporter.cli.facts import Facts
from exporter.cli.terminal import Result, Row, byte_size
from exporter.parity import Difference, NodeError, ParityReport
from exporter.parity.report import finite

_MOST_LINES = 6


@dataclasses.dataclass(frozen=True)
class Shrinkage:
    method: str
    float32_bytes: int
    differences: list[Difference]
    """Of each output, on the first example."""
    worst: Difference
    """Over all examples."""
    kept_in_float32: list[str]

    def describe(self, size: int) -> str:
        lines = [
            f"{self.method}: {byte_size(self.float32_bytes)} to {byte_size(size)} ({size / self.float32_bytes:.0%})"
        ]
        lines.append(f"on the example, {_off_by(self.differences[0])}")
        if self.worst != self.differences[0]:
            lines.append(f"at worst (all outputs and examples, padding included), {_off_by(self.worst)}")
        if self.kept_in_float32:
            lines.append(f"{len(self.kept_in_float32)} ops stay in float32 for the range of their values")
        return "\n".join(lines)


def _off_by(difference: Difference) -> str:
    measure = f"is off by up to {difference.absolute:.2g} (error {difference.error:.1e})"
    return f"{difference.name} {difference.problem or measure}"


@dataclasses.dataclass(frozen=True)
class Outcome:
    facts: Facts
    parity: ParityReport | None
    """Of the float32 file, where it was made smaller afterwards."""
    shrinkage: Shrinkage | None = None
    steps: Sequence[NodeError] = ()
    """The error along the graph, measured only for the HTML report."""

    @property
    def ok(self) -> bool:
        return self.parity is None or self.parity.ok

    def rows(self) -> list[Row]:
        label = "float32" if self.shrinkage else "parity"
        rows = self.facts.rows(_MOST_LINES)
        if self.parity is None:
            rows.append(Row(label, "Not verified.", "yellow"))
        else:
            rows.append(Row(label, str(self.parity), "green" if self.ok else "red"))
        if self.shrinkage:
            rows.append(Row("smaller", self.shrinkage.describe(self.facts.bytes)))
        return rows

    def to_dict(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self.facts),
            "parity": None if self.parity is None else self.parity.to_dict(),
            "shrinkage": self.shrinkage and finite(dataclasses.asdict(self.shrinkage)),
        }


def summarise(model: str, outcomes: Sequence[Outcome], notes: dict[str, Any]) -> Result:
    """`notes` are further rows; those without a value are left out."""
    rows = [Row("model", model), *(row for outcome in outcomes for row in outcome.rows())]
    rows += [Row(label, str(note)) for label, note in notes.items() if note]
    data = {"model": model, "files": [outcome.to_dict() for outcome in outcomes]}
    data |= {label: str(note) for label, note in notes.items() if note}
    return Result(data, rows, all(outcome.ok for outcome in outcomes))
