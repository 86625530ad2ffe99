"""The results as one picture."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.report import CPU, Part, figure

COLOURS = {"ours": "#0b5cad", "ours, verified": "#7fb2e5", CPU: "#0a9a73", "legacy": "#b5b5b5", "dynamo": "#e08a1e"}


def _bars(axes: Any, part: Part, key: str, tools: list[str], title: str) -> None:
    """Each figure as a share of dynamo's."""
    height = 0.8 / len(tools)
    for place, tool in enumerate(tools):
        pairs = [(figure(row, tool, key), figure(row, "dynamo", key)) for row in part.values()]
        shares = [own / peer if own and peer else 0 for own, peer in pairs]
        places = [row + (place + 0.5) * height - 0.4 for row in range(len(part))]
        axes.barh(places, shares, height, color=COLOURS[tool], label=tool)
    axes.axvline(1, color=COLOURS["dynamo"], label="dynamo")
    axes.set_yticks(range(len(part)), list(part))
    axes.invert_yaxis()
    axes.set(title=title, xlabel="share of dynamo's time (shorter is better)")


def _growth(axes: Any, part: Part) -> None:
    for tool in ("ours", "legacy", "dynamo"):
        points = [(int(ops), seconds) for ops, row in part.items() if (seconds := figure(row, tool, "seconds"))]
        axes.loglog([x for x, _ in points], [y for _, y in points], "o-", color=COLOURS[tool], label=tool)
    axes.set(title="Export time by size of graph", xlabel="operators", ylabel="seconds")


def draw(results: dict[str, Any], path: Path) -> None:
    picture = Figure(figsize=(13, 5.2), layout="constrained")
    export, run, growth = panels = picture.subplots(1, 3)
    _bars(export, results.get("export", {}), "seconds", ["ours", "ours, verified", "legacy"], "Export time")
    _bars(run, results.get("files", {}), "run", ["ours", CPU, "legacy"], "Run time on the CPU")
    if "scaling" in results:
        _growth(growth, results["scaling"])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_visible(axes.has_data())
    entries = {label: handle for axes in panels[:2] for handle, label in zip(*axes.get_legend_handles_labels())}
    picture.legend(entries.values(), entries, loc="outside lower center", ncols=len(entries), frameon=False)
    picture.savefig(path, dpi=100)
