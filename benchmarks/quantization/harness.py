"""What the comparisons share."""

from __future__ import annotations

import dataclasses
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import Clock


class Row(NamedTuple):
    """One line of the table. Less is better in every figure that has a ratio."""

    subject: str
    peer: str
    ours: float
    theirs: float
    has_ratio: bool = True


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


@dataclasses.dataclass
class Harness:
    scratch: Path
    clock: Clock

    def process(self, *arguments: object) -> Cost:
        """Runs Python. A small process starts it, since a child inherits its parent's peak of resident memory."""
        log = self.scratch / "log.txt"
        with log.open("w") as file:
            command = [sys.executable, "-c", _MEASURED, *map(str, arguments)]
            status = subprocess.run(command, stdout=file, stderr=file, check=False).returncode
        if status:
            raise SystemExit(f"python {' '.join(map(str, arguments))} failed:\n{log.read_text()[-3000:]}")
        return Cost(*map(float, log.read_text().split()[-2:]))

    def convert(self, model: str, folder: str, *flags: object) -> tuple[Path, Cost]:
        cost = self.process("-m", "exporter", "convert", model, "-o", f"{self.scratch / folder}{os.sep}", *flags)
        return self.scratch / folder / "model.onnx", cost

    def race(self, runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
        """The median milliseconds of each. They take turns, after a round that is not counted."""
        times: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(rounds + 1):
            for name, run in runs.items():
                started = self.clock()
                run()
                times[name].append(self.clock() - started)
        return {name: 1e3 * statistics.median(each[1:]) for name, each in times.items()}


_MEASURED = """
import resource, subprocess, sys
status = subprocess.run([sys.executable, *sys.argv[1:]]).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"\\n{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss * 1024 / 1e9}")
sys.exit(status)
"""


def megabytes(model: Path) -> float:
    return sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*")) / 1e6


def prose() -> list[str]:
    """Pages of Python's reference, which every installation has."""
    from pydoc_data.topics import topics

    return [" ".join(topics[name].split()) for name in ("objects", "naming", "exceptions", "import", "calls", "try")]
