"""The example arguments of an export, which are worked out from the model where the user gave none."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import PurePath

import torch

from exporter.errors import UsageError
from exporter.model.flat_model import Request
from exporter.model.signature import name_list, parameters_of
from exporter.model.unwrap import unwrap
from exporter.sources import Component, infer_example


def with_example(request: Request) -> Request:
    """The request with `args` or `kwargs` that the model can be called with."""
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
    function = unwrap(model)[0]
    if not parameters_of(function).parameters:
        return request._replace(args=())
    if not isinstance(function, torch.nn.Module):
        raise UsageError("Pass example arguments for the function as `args`.")
    found = infer_example(function)
    return Request(
        found.model,
        found.args,
        found.kwargs,
        request.input_names or found.input_names,
        request.output_names or found.output_names,
        _renamed_axes(request, found) if request.dynamic_axes is None else request.dynamic_axes,
        found.examples,
    )


def _renamed_axes(request: Request, found: Component) -> Mapping[str, object]:
    """The inferred axes, under the user's names for the inputs and outputs."""
    names = dict(zip(found.input_names or found.kwargs, name_list(request.input_names, "input_names")))
    names |= dict(zip(found.output_names or (), name_list(request.output_names, "output_names")))
    return {names.get(name, name): axes for name, axes in found.dynamic_axes.items()}
