"""A file's summary, in words. Like the summary itself, this needs no torch."""

from __future__ import annotations

from exporter.cli.terminal import Row, byte_size, labelled
from exporter.onnx_file.summary import Summary


def headline(summary: Summary) -> str:
    opsets = ", ".join(f"{domain or 'opset'} {version}" for domain, version in summary.opsets.items())
    data = f" with {', '.join(summary.data_files)}" if summary.data_files else ""
    return f"{byte_size(summary.bytes)}{data}, {sum(summary.op_counts.values()):,} nodes, {opsets}"


def summary_rows(summary: Summary, most: int | None = None) -> list[Row]:
    """Lists are cut short after `most` lines, but for pinned axes and checks, which nobody should miss."""
    return [
        Row("file", f"{summary.path}  {headline(summary)}"),
        *labelled("inputs", [f"{tensor.name}: {tensor.type}" for tensor in summary.inputs], most),
        *labelled("outputs", [f"{tensor.name}: {tensor.type}" for tensor in summary.outputs], most),
        *labelled("unused", summary.unused_inputs, most),
        *labelled("bounds", bound_lines(summary), most),
        *labelled("pinned", _condition_lines(summary, "pinned")),
        *labelled("branches", _condition_lines(summary, "branch"), most),
        *labelled("loops", _condition_lines(summary, "loop"), most),
        *labelled("requires", _condition_lines(summary, "precondition"), most),
        *labelled("checks", _condition_lines(summary, "check") or summary.checks),
    ]


def bound_lines(summary: Summary) -> list[str]:
    return [
        f"{axis} >= {lower}" if upper is None else f"{lower} <= {axis} <= {upper}"
        for axis, (lower, upper) in summary.bounds.items()
        if lower or upper is not None
    ]


def _condition_lines(summary: Summary, outcome: str) -> list[str]:
    return list(dict.fromkeys(str(condition) for condition in summary.conditions if condition.outcome == outcome))
