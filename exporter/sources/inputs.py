"""Example inputs from the command line, and the parameters of `forward` that they go to."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from exporter import torchscript
from exporter.errors import UsageError, suggest
from exporter.sources.arrays import load_arrays
from exporter.sources.bundle import Component, DynamicAxes
from exporter.sources.specs import InputSpec, example_tensors, parse_inputs


class Inputs(NamedTuple):
    """One or more examples with the same names. Inputs that were given no name are `arr_0`, `arr_1` and so on."""

    examples: list[dict[str, torch.Tensor]]
    dynamic_axes: DynamicAxes


def read_inputs(shapes: Sequence[str], files: Sequence[Path]) -> Inputs | None:
    """Files give the values where there are any; shapes then only name the dynamic axes."""
    specs = [spec._replace(name=spec.name or f"arr_{i}") for i, spec in enumerate(parse_inputs(shapes))]
    examples = [load_arrays(file) for file in files]
    for file, example in zip(files, examples):
        if len(specs) == 1 and list(example) == ["arr_0"]:
            example[specs[0].name] = example.pop("arr_0")
        if example.keys() != examples[0].keys():
            raise UsageError(f"{file} holds {', '.join(example)}, but {files[0]} holds {', '.join(examples[0])}")
        for spec in specs:
            if spec.name not in example:
                raise UsageError(f"{file} has no array {spec.name!r}. {suggest(spec.name, example)}")
            example[spec.name] = _conform(example[spec.name], spec, file)
    if specs and not examples:
        examples = [{spec.name: tensor for spec, tensor in zip(specs, example_tensors(specs))}]
    return Inputs(examples, {spec.name: spec.axes for spec in specs if spec.axes}) if examples else None


def _conform(tensor: torch.Tensor, spec: InputSpec, file: Path) -> torch.Tensor:
    fixed = [(axis, size) for axis, size in enumerate(spec.sizes) if axis not in spec.axes]
    if tensor.dim() != len(spec.sizes) or any(tensor.shape[axis] != size for axis, size in fixed):
        wanted = ", ".join(str(spec.axes.get(axis, size)) for axis, size in enumerate(spec.sizes))
        raise UsageError(f"{spec.name!r} in {file} has shape {list(tensor.shape)}, but --input says [{wanted}]")
    return tensor.to(spec.dtype or tensor.dtype)


def bind_inputs(model: torch.nn.Module, inputs: Inputs, wrapped: torch.nn.Module | None = None) -> Component:
    """Names of parameters go by keyword. If no name is one, they go by position, and only name the file's inputs.

    `wrapped` is the model to which `model` hands its keywords.
    """
    names = list(inputs.examples[0])
    parameters = torchscript.signature_of(model.forward).parameters.values()
    by_name = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    by_position = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    kinds = {p.kind for p in parameters}
    takes_more = inspect.Parameter.VAR_KEYWORD in kinds

    unknown = [name for name in names if name not in by_name]
    positional = unknown == names and bool(by_position or inspect.Parameter.VAR_POSITIONAL in kinds)
    spellings = list(by_name if by_name or wrapped is None else inspect.signature(wrapped.forward).parameters)
    for name in unknown:
        misspelt = name not in spellings and difflib.get_close_matches(name, spellings, cutoff=0.8)
        if (misspelt and len(spellings) > 1) or not (positional or takes_more):
            raise UsageError(f"The model's forward has no parameter {name!r}. {suggest(name, spellings)}")
    if positional and len(names) > len(by_position) and inspect.Parameter.VAR_POSITIONAL not in kinds:
        raise UsageError(f"{len(names)} inputs were given, but the model's forward takes only {', '.join(by_position)}")
    given = by_position[: len(names)] if positional else names
    if missing := [name for name, p in by_name.items() if p.default is p.empty and name not in given]:
        raise UsageError(f"The model's forward also needs {', '.join(missing)}; add --input {missing[0]}:SHAPE")

    device = next(model.parameters(), torch.empty(0)).device
    first, *others = [{name: example[name].to(device) for name in names} for example in inputs.examples]
    if not positional:
        return Component(model, kwargs=first, dynamic_axes=inputs.dynamic_axes, examples=others)
    defaults = {f"arr_{i}": name for i, name in enumerate(by_position)}
    return Component(
        model,
        args=tuple(first.values()),
        input_names=[defaults.get(name, name) for name in names],
        dynamic_axes={defaults.get(name, name): axes for name, axes in inputs.dynamic_axes.items()},
        examples=[tuple(example.values()) for example in others],
    )
