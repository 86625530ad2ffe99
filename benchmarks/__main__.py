"""The command: chooses what to measure, keeps the results, and prints them."""

from __future__ import annotations

import argparse
import json
import os
import re
import tempfile
import time
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PARTS = ("export", "files", "small", "scaling", "commands", "cuda")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Measure this exporter beside its peers.")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS[:-1], help="(default: all but cuda)")
    parser.add_argument("--models", nargs="+", metavar="NAME", help="from models/benchmark.py (default: all)")
    parser.add_argument("--tools", metavar="REGEX", default="", help="measure only the tools that match, such as ours")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="(default: %(default)s)")
    parser.add_argument("--update", action="store_true", help="keep the results in --out that are not measured again")
    parser.add_argument("--docs", action="store_true", help="also put the tables and the plot into docs/")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; the default is wall-clock time")
    parser.add_argument("--quick", action="store_true", help="use small models throughout, to try the command out")
    return parser.parse_args()


def main() -> None:
    arguments = parse()
    os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    from benchmarks import parts, report
    from models.benchmark import MODELS

    if unknown := set(arguments.models or ()) - MODELS.keys():
        raise SystemExit(f"There is no model {min(unknown)!r}. Choose from {', '.join(MODELS)}.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    stored = arguments.out / "results.json"
    results = json.loads(stored.read_text()) if arguments.update and stored.exists() else {}
    if arguments.parts:
        results["setting"] = parts.setting(arguments.cpu_time, arguments.quick)
        with tempfile.TemporaryDirectory() as scratch:
            clock = time.process_time if arguments.cpu_time else time.perf_counter
            bench = parts.Bench(Path(scratch), arguments.out / "log.txt", clock, arguments.tools, arguments.quick)
            for part, subject, measured in bench.run(arguments.parts, arguments.models or list(MODELS)):
                results.setdefault(part, {}).setdefault(subject, {}).update(measured)
                stored.write_text(json.dumps(results, indent=1))
    if not results:
        raise SystemExit(f"There is nothing to report. Name some --parts, or pass --update to read {stored}.")
    tables = report.markdown(results)
    print(tables)
    (arguments.out / "results.md").write_text(tables)
    if results.keys() <= {"setting", "export"} and not arguments.docs:
        return  # one table needs no plot, nor matplotlib
    from benchmarks import plot

    plot.draw(results, arguments.out / "benchmarks.png")
    if arguments.docs:
        plot.draw(results, DOCS / "benchmarks.png")
        page = DOCS / "benchmarks.md"
        filled = f"\n![Export time, run time and scaling](benchmarks.png)\n\n{tables}\n"
        page.write_text(re.sub(r"(?s)(?<=<!-- results -->).*(?=<!-- end -->)", lambda _: filled, page.read_text()))


if __name__ == "__main__":
    main()
