"""All that a command found out about one file, for the summary, the JSON and the HTML report alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from exporter.cli.describe import summary_rows
from exporter.cli.terminal import Result, Row, byte_size
from exporter.onnx_file.summary import Summary
from exporter.parity import NodeError, ParityReport
from exporter.parity.report import finite
from exporter.shrink import Shrinkage

_MOST_LINES = 6


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One file, and how it compares with its model."""

    summary: Summary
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
        rows = summary_rows(self.summary, _MOST_LINES)
        if self.parity is None:
            rows.append(Row(label, "Not verified.", "yellow"))
        else:
            rows.append(Row(label, str(self.parity), "green" if self.ok else "red"))
        if self.shrinkage:
            rows.append(Row("smaller", self.shrinkage.describe(self.summary.bytes, byte_size)))
        return rows

    def to_dict(self) -> dict[str, object]:
        return {
            **dataclasses.asdict(self.summary),
            "parity": None if self.parity is None else self.parity.to_dict(),
            "shrinkage": self.shrinkage and finite(dataclasses.asdict(self.shrinkage)),
        }


def summarise(model: str, outcomes: Sequence[Outcome], notes: dict[str, object]) -> Result:
    """`notes` are further rows; those without a value are left out."""
    rows = [Row("model", model), *(row for outcome in outcomes for row in outcome.rows())]
    rows += [Row(label, str(note)) for label, note in notes.items() if note]
    data = {"model": model, "files": [outcome.to_dict() for outcome in outcomes]}
    data |= {label: str(note) for label, note in notes.items() if note}
    return Result(data, rows, all(outcome.ok for outcome in outcomes))
