"""The example arguments of an export, which are worked out from the model where the user gave none."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath

import torch

from exporter import targets
from exporter.errors import UsageError
from exporter.model.flat_model import Request
from exporter.model.signature import name_list, parameters_of
from exporter.model.unwrap import unwrap
from exporter.sources import Component, infer_example


def with_example(request: Request, target: str = targets.DEFAULT) -> tuple[Request, Callable[[Path], None] | None]:
    """The request with `args` or `kwargs` that the model can be called with, and `Component.write_config`."""
    if (given := _with_given_example(request)) is not None:
        return given, None
    function = unwrap(request.model)[0]
    if not isinstance(function, torch.nn.Module):
        raise UsageError("Pass example arguments for the function as `args`.")
    found = infer_example(function, target)
    inferred = Request(
        found.model,
        found.args,
        found.kwargs,
        request.input_names or found.input_names,
        request.output_names or found.output_names,
        _renamed_axes(request, found) if request.dynamic_axes is None else request.dynamic_axes,
        found.examples,
    )
    if found.write_config and (request.input_names or request.output_names):
        raise UsageError(f"The target {target} looks for the usual names, so pass no input_names or output_names.")
    return inferred, found.write_config


def _with_given_example(request: Request) -> Request | None:
    if request.examples is not None and not isinstance(request.examples, list | tuple):
        raise UsageError("examples must be a list, of which each item is like `args`, or a dict of keyword arguments.")
    model, args, examples = request.model, request.args, list(request.examples or ())
    if isinstance(args, str | os.PathLike) and PurePath(args).suffix == ".onnx":
        raise UsageError(f"The second argument is the example input. Pass the path as f={str(args)!r}.")
    if args is not None or request.kwargs:
        return request._replace(args=() if args is None else args, examples=examples)
    if examples:
        return request._replace(args=examples[0], examples=examples[1:])
    if isinstance(model, torch.export.ExportedProgram):
        return request._replace(args=model.example_inputs[0], kwargs=model.example_inputs[1])
    return None if parameters_of(unwrap(model)[0]).parameters else request._replace(args=())


def _renamed_axes(request: Request, found: Component) -> Mapping[str, object]:
    """The inferred axes, under the user's names for the inputs and outputs."""
    names = dict(zip(found.input_names or found.kwargs, name_list(request.input_names, "input_names")))
    names |= dict(zip(found.output_names or (), name_list(request.output_names, "output_names")))
    return {names.get(name, name): axes for name, axes in found.dynamic_axes.items()}
