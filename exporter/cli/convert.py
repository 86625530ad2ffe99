"""`onnx-exporter convert`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import tempfile
from argparse import Namespace
from pathlib import Path

from exporter.api.export import export
from exporter.api.program import Program
from exporter.cli.loading import files_of, flatten, load_bundle, require_runnable, without_extras
from exporter.cli.outcome import Outcome, summarise
from exporter.cli.report import write_report
from exporter.cli.terminal import Result, Terminal
from exporter.errors import ParityError, UnsupportedError, UsageError
from exporter.onnx_file import saving
from exporter.onnx_file.summary import read_summary
from exporter.runtime import check_providers
from exporter.shrink import Method, Shrinkage, SmallerModel
from exporter.sources import Bundle, Component, TaskMismatch


def run(arguments: Namespace, terminal: Terminal) -> Result:
    is_folder = _names_folder(arguments.output)
    output = Path(arguments.output).expanduser()
    method = Method(arguments.quantize, arguments.dtype)
    if arguments.tolerance and not method.steps:
        raise UsageError("--tolerance is the loss to accept in a smaller file; it needs --quantize or --dtype float16.")
    if arguments.verify or method.steps:
        check_providers(arguments.provider or "cpu")  # before the model, which may take long to load
    bundle, description = load_bundle(arguments, terminal)
    bundle = without_extras(bundle, lambda _: is_folder and not arguments.output_names)
    targets = files_of(bundle, output, is_folder)
    if arguments.output_names and (bundle.verify or len(targets) > 1):
        raise UsageError("--output-names does not apply to this model: its consumers look for the usual names.")
    for target in targets.values():
        target.parent.mkdir(parents=True, exist_ok=True)
        saving.check_destination(target, arguments.external_data, bundle.external_data_suffix)

    job = _Job(arguments, terminal, bundle, description, targets, method)
    with contextlib.ExitStack() as scratch:
        side_files = Path(scratch.enter_context(tempfile.TemporaryDirectory()))
        if is_folder and bundle.save_side_files:
            bundle.save_side_files(side_files)
        try:
            job.write(scratch)
        except (UnsupportedError, ParityError) as error:
            if not bundle.may_drop_cache or job.is_exported:
                raise
            terminal.warn(f"With a cache, the export fails. Trying again with --no-cache.\n{error}")
            scratch.close()
            return run(Namespace(**vars(arguments) | {"cache": False}), terminal)
        for file in filter(Path.is_file, side_files.rglob("*")):
            target = output / file.relative_to(side_files)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)

    outcomes = [job.outcome(name) for name in targets]
    if arguments.report:
        write_report(arguments.report, description, outcomes)
    notes = {"task": job.task_result, "note": "\n".join(bundle.notes), "report": arguments.report}
    return summarise(description, outcomes, notes)


def _names_folder(output: str) -> bool:
    path = Path(output).expanduser()
    if output and (output.endswith(("/", os.sep)) or path.is_dir() or not (path.suffix or path.exists())):
        return True
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"-o {output!r} must end in .onnx, or in a slash for a folder.")
    return False


@dataclasses.dataclass
class _Job:
    """The export of all of a bundle's components. The dicts go by their `file_name`."""

    arguments: Namespace
    terminal: Terminal
    bundle: Bundle
    description: str
    targets: dict[str, Path]
    method: Method
    programs: dict[str, Program] = dataclasses.field(default_factory=dict)
    shrinkages: dict[str, Shrinkage] = dataclasses.field(default_factory=dict)
    task_result: str | None = None
    is_exported: bool = False
    """Whether the float32 files have passed."""

    def write(self, scratch: contextlib.ExitStack) -> None:
        """No file reaches its target until all of them have passed every test."""
        verify_task = self.bundle.verify and self.arguments.verify
        smaller = bool(self.method.steps)
        staging = verify_task or smaller or len(self.targets) > 1
        for component in self.bundle.components:
            target = None if staging else self.targets[component.file_name]
            self.programs[component.file_name] = self.export(component, target)
        if not staging:
            return

        drafts = {}
        if verify_task or not smaller:
            self.terminal.progress("writing")
            drafts = {name: self.stage(scratch, name, program) for name, program in self.programs.items()}
        if verify_task:
            self.task_result = self.test_task(drafts)
        self.is_exported = True
        if smaller:
            drafts = {name: self.shrink(scratch, name, program) for name, program in self.programs.items()}
        if smaller and verify_task:
            try:
                result = self.test_task(drafts)
            except TaskMismatch as mismatch:  # expected of a lossy file, so the finding needs no remedy
                result = mismatch.finding
            self.task_result = f"float32: {self.task_result}\nsmaller: {result}"
        for draft in drafts.values():
            draft.commit()

    def test_task(self, drafts: dict[str, saving.Draft]) -> str:
        assert self.bundle.verify
        self.terminal.progress(f"verifying {self.bundle.task}")
        return self.bundle.verify({name: Path(str(draft.model)) for name, draft in drafts.items()})

    def export(self, component: Component, target: Path | None) -> Program:
        arguments = self.arguments
        try:
            return export(
                component.model,
                component.args,
                target,
                kwargs=component.kwargs,
                input_names=component.input_names,
                output_names=arguments.output_names or component.output_names,
                dynamic_axes=component.dynamic_axes,
                examples=component.examples,
                opset_version=arguments.opset,
                target=arguments.target,
                external_data=arguments.external_data,
                data_suffix=self.bundle.external_data_suffix,
                strict=arguments.strict,
                verify=arguments.verify,
                providers=arguments.provider,
                progress=lambda stage: self.terminal.progress(f"{stage} {self.targets[component.file_name].name}"),
            )
        except ParityError as error:
            if arguments.report and error.program:
                self.report_failure(component.file_name, error.program)
            raise
        except UnsupportedError:
            raise
        except Exception:
            require_runnable(flatten(component))
            raise

    def stage(self, scratch: contextlib.ExitStack, name: str, model: Program | SmallerModel) -> saving.Draft:
        options = {"external_data": self.arguments.external_data, "data_suffix": self.bundle.external_data_suffix}
        return scratch.enter_context(saving.staged(model.proto, model.weights, self.targets[name], **options))

    def shrink(self, scratch: contextlib.ExitStack, name: str, program: Program) -> saving.Draft:
        file_name = self.targets[name].name
        self.terminal.progress(f"converting {file_name} to {self.method}")
        model = SmallerModel(program.proto, program.weights, self.method, program.model, program.provider)
        if not model.has_new_weights:
            self.terminal.warn(f"{file_name} has no float32 weights that {self.method} would make smaller.")
        draft = self.stage(scratch, name, model)
        self.shrinkages[name] = model.measure(draft.model, program.outputs, self.arguments.tolerance)
        return draft

    def outcome(self, name: str, file: Path | None = None) -> Outcome:
        self.terminal.progress("measuring each operator" if self.arguments.report else "summing up")
        program = self.programs[name]
        summary = dataclasses.replace(read_summary(file or self.targets[name]), path=str(self.targets[name]))
        steps = program.node_errors() if self.arguments.report else []
        return Outcome(summary, program.parity, self.shrinkages.get(name), steps)

    def report_failure(self, name: str, program: Program) -> None:
        self.programs[name] = program
        with tempfile.TemporaryDirectory() as folder:
            program.save(Path(folder, "model.onnx"))
            write_report(self.arguments.report, self.description, [self.outcome(name, Path(folder, "model.onnx"))])
