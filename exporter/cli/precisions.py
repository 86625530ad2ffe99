"""The precisions that `convert` is asked for, and the writing of the smaller files."""

from __future__ import annotations

import contextlib
import os
from argparse import Namespace
from pathlib import Path

from exporter.cli.terminal import Terminal
from exporter.errors import UsageError
from exporter.onnx_file import saving
from exporter.shrink import PRECISIONS, Calibration, Method, Model, Original, Shrinkage


def methods_of(arguments: Namespace) -> dict[str, Method]:
    """By what each adds to the name of a file."""
    method = Method(arguments.quantize, arguments.dtype)
    if arguments.precisions and method.steps:
        raise UsageError("--precisions names each file's precision, so leave out --quantize and --dtype.")
    if arguments.precisions and arguments.target == "onnxruntime-genai":
        raise UsageError("A folder for onnxruntime-genai holds one precision. Use --quantize and --dtype.")
    methods = dict(PRECISIONS[name] for name in arguments.precisions) if arguments.precisions else {"": method}
    if arguments.tolerance and not any(each.steps for each in methods.values()):
        raise UsageError("--tolerance is the loss to accept in a smaller file; it needs --quantize or --dtype.")
    return methods


def calibration_of(arguments: Namespace) -> Calibration:
    return Calibration.of(arguments.calibrate, bool(arguments.inputs))


def names_folder(output: str) -> bool:
    path = Path(output).expanduser()
    if output and (output.endswith(("/", os.sep)) or path.is_dir() or not (path.suffix or path.exists())):
        return True
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"-o {output!r} must end in .onnx, or in a slash for a folder.")
    return False


def with_suffix(path: Path, suffix: str) -> Path:
    return path.with_stem(path.stem + suffix)


class Drafts(contextlib.ExitStack):
    """Writes files beside their targets, and removes those that are not committed."""

    def __init__(self, terminal: Terminal, external_data: bool | None, data_suffix: str) -> None:
        super().__init__()
        self.terminal, self.external_data, self.data_suffix = terminal, external_data, data_suffix

    def prepare(self, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        saving.check_destination(target, self.external_data, self.data_suffix)

    def stage(self, model: Model, target: Path) -> saving.Draft:
        return self.enter_context(
            saving.staged(
                model.proto, model.weights, target, external_data=self.external_data, data_suffix=self.data_suffix
            )
        )

    def shrink(self, original: Original, method: Method, target: Path) -> tuple[saving.Draft, Shrinkage]:
        self.terminal.progress(f"converting {target.name} to {method}")
        model = original.shrink(method)
        if not original.is_changed_in(model):
            self.terminal.warn(f"{target.name} has no float32 weights that {method} would make smaller.")
        self.terminal.progress(f"measuring {target.name}")
        draft = self.stage(model, target)
        return draft, original.measure(model, draft.model)
