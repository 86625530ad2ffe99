"""`onnx-exporter check`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from exporter.api.check import check
from exporter.cli.loading import files_of, flatten, load_bundle, names_in_file, require_runnable, without_extras
from exporter.cli.outcome import Outcome, summarise
from exporter.cli.report import write_report
from exporter.cli.terminal import Result, Terminal
from exporter.errors import UsageError
from exporter.onnx_file.summary import read_summary
from exporter.parity.layers import layer_errors
from exporter.runtime import check_providers
from exporter.sources import Component


def run(arguments: Namespace, terminal: Terminal) -> Result:
    arguments.onnx.stat()  # before the model, which may take long to load
    check_providers(arguments.provider or "cpu")
    bundle, description = load_bundle(arguments, terminal)
    bundle = without_extras(bundle, lambda name: (arguments.onnx / name).is_file())
    files = files_of(bundle, arguments.onnx, arguments.onnx.is_dir())
    outcomes = [_check(component, files[component.file_name], arguments, terminal) for component in bundle.components]
    if arguments.report:
        write_report(arguments.report, description, outcomes)
    # A task's own test wants exact answers, such as the same tokens, which a wider tolerance does not promise.
    exact = all(outcome.ok for outcome in outcomes) and arguments.tolerance is None
    task_result = bundle.verify(files) if bundle.verify and exact else None
    return summarise(description, outcomes, {"task": task_result, "report": arguments.report})


def _check(component: Component, file: Path, arguments: Namespace, terminal: Terminal) -> Outcome:
    terminal.progress(f"checking {file.name}")
    summary, flat = read_summary(file), flatten(component)
    names = dict(zip(flat.input_names, names_in_file(flat, summary)))
    asked_axes = {names[name]: axes for name, axes in component.dynamic_axes.items()} if arguments.input else {}
    try:
        parity = check(
            component.model,
            file,
            component.args,
            kwargs=component.kwargs,
            input_names=component.input_names,
            dynamic_axes=asked_axes or None,
            examples=component.examples,
            providers=arguments.provider or ["cpu"],
            tolerance=arguments.tolerance,
        )
    except UsageError:
        require_runnable(flat)
        raise
    steps = layer_errors(flat, file, list(names.values()), arguments.tolerance) if arguments.report else []
    return Outcome(summary, parity, steps=steps)
