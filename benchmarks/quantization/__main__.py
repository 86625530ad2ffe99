"""The command: makes the files, races them, and prints one table."""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
SUBJECTS = ("decoder", "resnet", "minilm", "mixture")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.quantization", description="Measure quantised files.")
    parser.add_argument("--only", nargs="+", choices=SUBJECTS, default=SUBJECTS, help="(default: all)")
    parser.add_argument("--docs", action="store_true", help="also put the table into docs/benchmarks.md")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; the default is wall-clock time")
    arguments = parser.parse_args()
    if arguments.docs and set(arguments.only) != set(SUBJECTS):
        parser.error("--docs replaces the whole table, so leave out --only")
    return arguments


def main() -> None:
    arguments = parse()
    os.environ["OMP_NUM_THREADS"] = "1"
    from benchmarks import parts, report
    from benchmarks.quantization import convolutions, decoder, encoders
    from benchmarks.quantization.harness import Harness

    comparisons = (decoder.compare, convolutions.compare, encoders.compare_minilm, encoders.compare_mixture)
    rows = []
    for subject, compare in zip(SUBJECTS, comparisons):
        if subject in arguments.only:
            print(subject, file=sys.stderr)
            with tempfile.TemporaryDirectory() as scratch:
                rows += compare(Harness(Path(scratch), time.process_time if arguments.cpu_time else time.perf_counter))
    text = report.quantization(parts.setting(arguments.cpu_time, quick=False), rows)
    print(text)
    if arguments.docs:
        marked = r"(?s)(?<=<!-- quantisation -->).*(?=<!-- end of quantisation -->)"
        PAGE.write_text(re.sub(marked, lambda _: f"\n{text}\n", PAGE.read_text()))


if __name__ == "__main__":
    main()
