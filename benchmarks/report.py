"""The results as Markdown: the ratios, the figures behind them, and the cases that a peer wins."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from benchmarks.quantization.harness import Row
from benchmarks.tools import TOOLS

Part = dict[str, dict[str, dict[str, Any]]]
"""Figures by subject and tool."""
CPU, CUDA = "ours, onnxruntime-cpu", "ours, onnxruntime-cuda"
PEERS = ("legacy", "dynamo")
SPECIALISTS = ("dynamo, opset 23", "transformers", "genai")
WRONG = 1e-2
"""A file that is this far from PyTorch has no time worth comparing."""
TIE = 0.97


def figure(tools: dict[str, Any], tool: str, key: str) -> float | None:
    found = tools.get(tool, {})
    return found.get(key) if found.get("error", 0) < WRONG else None


def ratios(part: Part, key: str, ours: str, peers: Sequence[str]) -> dict[str, float]:
    """For each subject, the best peer's figure over ours: above 1, ours is the better."""
    found = {}
    for subject, tools in part.items():
        own, others = figure(tools, ours, key), [x for peer in peers if (x := figure(tools, peer, key))]
        if own and others:
            found[subject] = min(others) / own
    return found


def _comparisons(results: dict[str, Any]) -> Iterator[tuple[str, dict[str, float]]]:
    export, files, small, cuda = (results.get(part, {}) for part in ("export", "files", "small", "cuda"))
    yield "Export time, against dynamo", ratios(export, "seconds", "ours", ["dynamo"])
    yield "Export time, against legacy", ratios(export, "seconds", "ours", ["legacy"])
    yield (
        "Export time with verification, against dynamo without",
        ratios(export, "seconds", "ours, verified", ["dynamo"]),
    )
    yield "Extra peak memory, against dynamo", ratios(export, "megabytes", "ours", ["dynamo"])
    yield "Export time of small models, against legacy", ratios(small, "seconds", "ours", ["legacy"])
    yield "`portable`: nodes, against dynamo", ratios(files, "nodes", "ours", ["dynamo"])
    yield "`portable`: load time, against the better peer", ratios(files, "load", "ours", PEERS)
    yield "The same with `external_data=True`", ratios(files, "load", "ours, external data", PEERS)
    yield "`portable`: run time, against the better peer", ratios(files, "run", "ours", PEERS)
    yield "`portable` at opset 23: run time, against dynamo's", ratios(files, "run", "ours, opset 23", SPECIALISTS[:1])
    for what, decodes in (("run time", False), ("decoding", True)):
        chosen = {name: tools for name, tools in files.items() if name.endswith("cache") == decodes}
        for peer in ("dynamo", *SPECIALISTS):
            yield f"`onnxruntime-cpu`: {what}, against {peer}", ratios(chosen, "run", CPU, [peer])
    for peer in ("dynamo", SPECIALISTS[0]):
        yield f"`onnxruntime-cuda`: run time, against {peer}", ratios(cuda, "run", CUDA, [peer])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _number(x: float) -> str:
    return f"{x:,.0f}" if x >= 100 else f"{x:#.3g}".rstrip(".")


def _figures(part: Part, subject: str, key: str, text: Callable[[dict[str, Any]], str]) -> str:
    def cell(found: dict[str, Any]) -> str:
        if "failed" in found:
            return f"failed ({found['failed']})"
        return "" if key not in found else text(found) if found.get("error", 0) < WRONG else "wrong"

    tools = [tool for tool in TOOLS if any({key, "failed"} & row.get(tool, {}).keys() for row in part.values())]
    return _table(
        [subject, *tools], ([name, *(cell(row.get(tool, {})) for tool in tools)] for name, row in part.items())
    )


def _summary(results: dict[str, Any]) -> Iterator[str]:
    comparisons = [(title, found) for title, found in _comparisons(results) if found]
    rows = (
        [title, str(len(found)), *(f"{pick(found.values()):.2f}" for pick in (statistics.geometric_mean, min, max))]
        for title, found in comparisons
    )
    yield "### Ratios\n\nThe peer's figure over ours: above 1, ours is the better."
    yield _table(["", "models", "geometric mean", "least", "most"], rows)
    losses = [
        f"- {title}: {', '.join(lost)}."
        for title, found in comparisons
        if (lost := [f"{name} ({ratio:.2f})" for name, ratio in found.items() if ratio < TIE])
    ]
    yield f"### Where a peer wins\n\nEvery ratio below {TIE}."
    yield "\n".join(losses) or "There is none."


def _sections(results: dict[str, Any]) -> Iterator[str]:
    def cost(found: dict[str, Any]) -> str:
        return f"{_number(found['seconds'])} ({found['megabytes']:,.0f})"

    def run(found: dict[str, Any]) -> str:
        return _number(1e3 * found["run"])

    tables: list[tuple[str, str, str, Callable[[dict[str, Any]], str]]] = [
        ("export", "Export: seconds (extra peak MB)", "seconds", cost),
        ("small", "Export of small models: seconds", "seconds", lambda found: _number(found["seconds"])),
        ("scaling", "Export of a chain of operators: seconds (extra peak MB)", "seconds", cost),
        ("files", "Nodes", "nodes", lambda found: f"{found['nodes']:,}"),
        ("files", "Load time: ms", "load", lambda found: _number(1e3 * found["load"])),
        ("files", "Run time on the CPU: ms", "run", run),
        ("cuda", "Run time on CUDA in float16: ms", "run", run),
    ]
    for part, title, key, text in tables:
        if part in results:
            yield f"### {title}"
            yield _figures(results[part], "operators" if part == "scaling" else "model", key, text)
    for model, commands in results.get("commands", {}).items():
        yield f"### The command line on {model}: seconds for the whole process"
        rows = ([label, found.get("failed") or _number(found["seconds"])] for label, found in commands.items())
        yield _table(["command", "seconds"], rows)


def _head(setting: dict[str, Any]) -> str:
    clock = "CPU time" if setting["cpu_time"] else "wall-clock time"
    head = f"Measured on {setting['machine']}, with one thread, in {clock}. {', '.join(setting['versions'])}."
    return head + " Small models stand in for the full-size ones." * setting["quick"]


def markdown(results: dict[str, Any]) -> str:
    return "\n\n".join([_head(results["setting"]), *_summary(results), *_sections(results)]) + "\n"


def quantization(setting: dict[str, Any], rows: Iterable[Row]) -> str:
    cells = (
        [row.subject, row.peer, _number(row.ours), _number(row.theirs), f"{row.theirs / row.ours:.2f}" * row.has_ratio]
        for row in rows
    )
    return f"{_head(setting)}\n\n{_table(['', 'against', 'ours', 'theirs', 'ratio'], cells)}\n"
