"""`onnx-exporter convert FILE.onnx`: smaller copies of any exporter's file, which is itself the reference."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from pathlib import Path

import onnx
import torch

from exporter import targets
from exporter.cli.outcome import Outcome, summarise
from exporter.cli.precisions import Drafts, calibration_of, methods_of, names_folder, with_suffix
from exporter.cli.report import write_report
from exporter.cli.terminal import Result, Terminal
from exporter.errors import UsageError, suggest
from exporter.onnx_file.summary import read_summary
from exporter.runtime import RunError, Session, check_providers
from exporter.runtime.interface import Feeds
from exporter.shrink import Original, text
from exporter.shrink.reading import read_model
from exporter.sources.inputs import read_inputs
from exporter.sources.specs import InputSpec, example_tensors
from symbolic import TORCH_TYPES

_FOR_MODELS = ("weights", "weights_key", "task", "revision", "subfolder", "output_names", "opset", "strict")


def run(arguments: Namespace, terminal: Terminal) -> Result:
    source, methods = Path(arguments.source).expanduser(), methods_of(arguments)
    _refuse_other_flags(arguments)
    if not any(method.steps for method in methods.values()):
        raise UsageError(f"{source} is an ONNX file already. To make it smaller, pass --quantize or --dtype.")
    provider = check_providers(arguments.provider or "cpu")[0]
    terminal.progress(f"loading {source}")
    summary = read_summary(source)
    output = Path(arguments.output).expanduser()
    output = output / source.name if names_folder(arguments.output) else output
    files = {with_suffix(output, suffix): method for suffix, method in methods.items()}
    _keep_original([source, *(source.parent / name for name in summary.data_files)], list(files), arguments)

    model = read_model(source)
    examples = _examples(arguments, model.proto.graph)
    answers = _answers(source, examples, provider)
    original = Original(model, examples, lambda: answers, calibration_of(arguments), provider, arguments.tolerance)
    written, shrinkages = [], {}
    with Drafts(terminal, arguments.external_data, _data_suffix(arguments)) as drafts:
        for target, method in files.items():
            drafts.prepare(target)
            if method.steps:
                draft, shrinkages[target] = drafts.shrink(original, method, target)
            written.append(draft if method.steps else drafts.stage(model, target))
        for draft in written:
            draft.commit()
    outcomes = [
        Outcome(dataclasses.replace(read_summary(target), path=str(target)), None, shrinkages.get(target))
        for target in files
    ]
    if arguments.report:
        write_report(arguments.report, str(source), outcomes)
    note = f"The loss is measured against {source.name}, not against PyTorch."
    return summarise(str(source), outcomes, {"note": note, "report": arguments.report})


def _data_suffix(arguments: Namespace) -> str:
    return "_data" if arguments.precisions else ".data"


def _refuse_other_flags(arguments: Namespace) -> None:
    given = [f"--{name.replace('_', '-')}" for name in _FOR_MODELS if getattr(arguments, name)]
    given += ["--target"] * (arguments.target != targets.DEFAULT) + ["--no-cache"] * (not arguments.cache)
    if given:
        raise UsageError(f"{given[0]} applies to a PyTorch model, and {arguments.source} is an ONNX file.")


def _keep_original(sources: list[Path], files: list[Path], arguments: Namespace) -> None:
    for file in files:
        for path in (file, file.with_name(file.name + _data_suffix(arguments))):
            if path.exists() and any(map(path.samefile, sources)):
                raise UsageError(f"{path} is the original, which would be lost. Choose another name with -o.")


def _examples(arguments: Namespace, graph: onnx.GraphProto) -> list[Feeds]:
    """Those that were given, or else noise of the declared shapes."""
    ports = {port.name: port.type.tensor_type for port in graph.input}
    if unknown := [name for name, port in ports.items() if port.elem_type not in TORCH_TYPES]:
        raise UsageError(f"The input {unknown[0]!r} is no tensor of numbers, so no example can be given for it.")
    given = read_inputs([" ".join(words) for words in arguments.input], arguments.inputs)
    if given is None and text.can_generate(graph):
        return text.first_steps(graph)
    if given is None:
        return [dict(zip(ports, example_tensors([_spec(name, port) for name, port in ports.items()])))]
    positions = {f"arr_{index}": name for index, name in enumerate(ports)}
    names = [name if name in ports else positions.get(name, name) for name in given.examples[0]]
    if extra := [name for name in names if name not in ports]:
        raise UsageError(f"The file has no input {extra[0]!r}. {suggest(extra[0], ports)}")
    if missing := [name for name in ports if name not in names]:
        raise UsageError(f"The file also takes {', '.join(missing)}; give every input.")
    return [
        {name: example[key].to(TORCH_TYPES[ports[name].elem_type]) for name, key in zip(names, given.examples[0])}
        for example in given.examples
    ]


def _spec(name: str, port: onnx.TypeProto.Tensor) -> InputSpec:
    sizes = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in port.shape.dim)
    axes = {place: axis.dim_param or f"axis {place}" for place, axis in enumerate(port.shape.dim) if not sizes[place]}
    return InputSpec(name, sizes, axes, TORCH_TYPES[port.elem_type])


def _answers(source: Path, examples: list[Feeds], provider: str) -> list[list[torch.Tensor]]:
    session = Session(source, provider, brief=True)
    try:
        return [session.run(feeds) for feeds in examples]
    except RunError as error:
        raise UsageError(
            f"{source} itself fails on the example. Describe its inputs with --input, or give real ones with "
            f"--inputs FILE.npz.\n  {error}"
        ) from error
