"""`onnx-exporter convert`."""

from __future__ import annotations

import dataclasses
import shutil
import tempfile
from argparse import Namespace
from pathlib import Path

from exporter.api.export import export
from exporter.api.program import Program
from exporter.api.shrinking import on_trial, original_of
from exporter.cli import existing
from exporter.cli.loading import files_of, flatten, load_bundle, require_runnable, without_extras
from exporter.cli.outcome import Outcome, summarise
from exporter.cli.precisions import Drafts, calibration_of, methods_of, names_folder, with_suffix
from exporter.cli.report import write_report
from exporter.cli.terminal import Result, Terminal
from exporter.errors import ParityError, UnsupportedError, UsageError
from exporter.onnx_file import saving
from exporter.onnx_file.summary import read_summary
from exporter.runtime import check_providers
from exporter.shrink import Method, Model, Shrinkage
from exporter.sources import Bundle, Component, TaskMismatch


def run(arguments: Namespace, terminal: Terminal) -> Result:
    if arguments.source.lower().endswith(".onnx") and not Path(arguments.source).expanduser().is_dir():
        return existing.run(arguments, terminal)
    is_folder = names_folder(arguments.output)
    output = Path(arguments.output).expanduser()
    methods = methods_of(arguments)
    if arguments.verify or any(method.steps for method in methods.values()):
        check_providers(arguments.provider or "cpu")  # before the model, which may take long to load
    bundle, description = load_bundle(arguments, terminal)
    bundle = without_extras(bundle, lambda _: is_folder and not arguments.output_names)
    targets = files_of(bundle, output, is_folder)
    if arguments.output_names and (bundle.verify or len(targets) > 1):
        raise UsageError("--output-names does not apply to this model: its consumers look for the usual names.")
    files = [(name, with_suffix(target, suffix)) for suffix in methods for name, target in targets.items()]

    job = _Job(arguments, terminal, bundle, description, targets, methods)
    with Drafts(terminal, arguments.external_data, bundle.external_data_suffix) as scratch:
        for _, target in files:
            scratch.prepare(target)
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

    outcomes = [job.outcome(name, target) for name, target in files]
    if arguments.report:
        write_report(arguments.report, description, outcomes)
    notes = {"task": "\n".join(job.task_results), "note": "\n".join(bundle.notes), "report": arguments.report}
    return summarise(description, outcomes, notes)


@dataclasses.dataclass
class _Job:
    """The export of all of a bundle's components. The dicts go by their `file_name`."""

    arguments: Namespace
    terminal: Terminal
    bundle: Bundle
    description: str
    targets: dict[str, Path]
    methods: dict[str, Method]
    """By what each adds to the name of a file."""
    programs: dict[str, Program] = dataclasses.field(default_factory=dict)
    shrinkages: dict[Path, Shrinkage] = dataclasses.field(default_factory=dict)
    task_results: list[str] = dataclasses.field(default_factory=list)
    is_exported: bool = False
    """Whether the float32 files have passed."""

    def write(self, scratch: Drafts) -> None:
        """No file reaches its target until all of them have passed every test."""
        verify_task = bool(self.bundle.verify and self.arguments.verify)
        smaller = {suffix: method for suffix, method in self.methods.items() if method.steps}
        staging = verify_task or smaller or len(self.targets) > 1
        for component in self.bundle.components:
            target = None if staging else self.targets[component.file_name]
            self.programs[component.file_name] = self.export(component, target)
        if not staging:
            return

        drafts = []
        if len(smaller) < len(self.methods):
            drafts += self.stage_float32(scratch, verify_task, is_trial=False)
        elif verify_task:
            with Drafts(self.terminal, scratch.external_data, scratch.data_suffix) as trial:
                self.stage_float32(trial, verify_task, is_trial=True)
        self.is_exported = True
        drafts += self.stage_smaller(scratch, smaller, verify_task)
        for draft in drafts:
            draft.commit()

    def stage_float32(self, scratch: Drafts, verify_task: bool, is_trial: bool) -> list[saving.Draft]:
        self.terminal.progress("writing")
        drafts = {
            name: scratch.stage(on_trial(each) if is_trial else Model(each.proto, each.weights), self.targets[name])
            for name, each in self.programs.items()
        }
        if verify_task:
            label = "float32: " if any(method.steps for method in self.methods.values()) else ""
            self.task_results.append(label + self.test_task(drafts))
        return list(drafts.values())

    def stage_smaller(self, scratch: Drafts, methods: dict[str, Method], verify_task: bool) -> list[saving.Draft]:
        calibration, tolerance = calibration_of(self.arguments), self.arguments.tolerance
        originals = {name: original_of(program, calibration, tolerance) for name, program in self.programs.items()}
        staged: list[saving.Draft] = []
        for suffix, method in methods.items():
            drafts = {}
            for name, original in originals.items():
                target = with_suffix(self.targets[name], suffix)
                drafts[name], self.shrinkages[target] = scratch.shrink(original, method, target)
            if verify_task:
                try:
                    result = self.test_task(drafts)
                except TaskMismatch as mismatch:  # expected of a lossy file, so the finding needs no remedy
                    result = mismatch.finding
                self.task_results.append(f"{suffix.lstrip('_') or 'smaller'}: {result}")
            staged += drafts.values()
        return staged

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
                allow_unstable=arguments.allow_unstable or not arguments.inputs,
                providers=arguments.provider,
                progress=lambda stage: self.terminal.progress(f"{self.targets[component.file_name].name}: {stage}"),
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

    def outcome(self, name: str, target: Path, file: Path | None = None) -> Outcome:
        self.terminal.progress("measuring each operator" if self.arguments.report else "summing up")
        program = self.programs[name]
        summary = dataclasses.replace(read_summary(file or target), path=str(target))
        steps = program.node_errors() if self.arguments.report else []
        return Outcome(summary, program.parity, self.shrinkages.get(target), steps)

    def report_failure(self, name: str, program: Program) -> None:
        self.programs[name] = program
        with tempfile.TemporaryDirectory() as folder:
            program.save(Path(folder, "model.onnx"))
            outcome = self.outcome(name, self.targets[name], Path(folder, "model.onnx"))
            write_report(self.arguments.report, self.description, [outcome])
