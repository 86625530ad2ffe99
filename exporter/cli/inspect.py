"""`onnx-exporter inspect`."""

import dataclasses
from argparse import Namespace

from exporter.cli.describe import summary_rows
from exporter.cli.terminal import Result, Row, Terminal, byte_size, labelled
from exporter.onnx_file.summary import read_summary


def run(arguments: Namespace, terminal: Terminal) -> Result:
    terminal.progress("reading")
    summary = read_summary(arguments.file)
    largest = [
        f"{tensor.name}: {tensor.type}  {byte_size(tensor.bytes or 0)}" for tensor in summary.largest_tensors[:3]
    ]
    rows = [
        *summary_rows(summary),
        Row("ops", ", ".join(f"{op} {count}" for op, count in summary.op_counts.items())),
        *labelled("largest", largest),
        Row("made by", summary.producer or "unknown"),
    ]
    return Result(dataclasses.asdict(summary), rows)
