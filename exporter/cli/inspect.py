"""`onnx-exporter inspect`."""

import dataclasses
from argparse import Namespace

from exporter.cli.facts import read_facts
from exporter.cli.terminal import Result, Row, Terminal, byte_size, labelled


def run(arguments: Namespace, terminal: Terminal) -> Result:
    terminal.progress("reading")
    facts = read_facts(arguments.file)
    largest = [f"{tensor.name}: {tensor.type}  {byte_size(tensor.bytes or 0)}" for tensor in facts.largest_tensors[:3]]
    rows = [
        *facts.rows(),
        Row("ops", ", ".join(f"{op} {count}" for op, count in facts.op_counts.items())),
        *labelled("largest", largest),
        Row("made by", facts.producer or "unknown"),
    ]
    return Result(dataclasses.asdict(facts), rows)
