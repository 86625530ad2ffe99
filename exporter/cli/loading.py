"""From the flags that `convert`, `check` and `bench` share to models with their example inputs."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from exporter.api.check import match_inputs
from exporter.cli.terminal import Terminal
from exporter.errors import UsageError
from exporter.model.flat_model import FlatModel, ModelError, Request
from exporter.onnx_file.summary import Summary
from exporter.sources import Bundle, Component, find_source, infer_example, load_source
from exporter.sources.checkpoints import load_weights
from exporter.sources.inputs import bind_inputs, read_inputs


def load_bundle(arguments: Namespace, terminal: Terminal) -> tuple[Bundle, str]:
    """The models, and in words where they and their weights come from."""
    source, weights = arguments.source, arguments.weights
    inputs = read_inputs([" ".join(words) for words in arguments.input], arguments.inputs)
    if weights:
        weights.stat()  # before the model, which may take long to load
    elif arguments.weights_key:
        raise UsageError("--weights-key chooses within a checkpoint; name one with --weights.")

    terminal.progress(f"loading {source}")
    from_library = find_source(source).is_library
    if from_library:
        terminal.stop_progress()  # the libraries draw their own
    bundle = load_source(
        source,
        task=arguments.task,
        trust=arguments.trust,
        pretrained=not weights,
        infer_inputs=inputs is None,
        revision=arguments.revision,
        subfolder=arguments.subfolder,
        cache=arguments.cache,
        target=arguments.target,
    )
    if bundle.warning:
        terminal.warn(bundle.warning)
    description = f"{source} ({bundle.task})" if bundle.task else source
    if weights:
        if bundle.model is None:
            raise UsageError(f"{source} is made of several models, so --weights cannot tell which one to fill.")
        loaded = load_weights(bundle.model, weights, arguments.weights_key, trust=arguments.trust)
        description += f" with {loaded}"

    first = bundle.components[0]
    if inputs:
        bound = dataclasses.replace(bind_inputs(first.model, inputs, bundle.model), output_names=first.output_names)
        bundle = dataclasses.replace(bundle, components=[bound])
    elif not from_library:
        bundle = dataclasses.replace(bundle, components=[infer_example(first.model, arguments.target)])
    return bundle, description


def without_extras(bundle: Bundle, keeps: Callable[[str], bool]) -> Bundle:
    """With only those extra components whose `file_name` is one that `keeps` accepts."""
    kept = [each for each in bundle.components if not each.is_extra or keeps(each.file_name)]
    return dataclasses.replace(bundle, components=kept)


def files_of(bundle: Bundle, path: Path, is_folder: bool) -> dict[str, Path]:
    """The file of each component, by its `file_name`."""
    names = [component.file_name for component in bundle.components]
    if is_folder:
        return {name: path / name for name in names}
    if any(component.write_config for component in bundle.components):
        raise UsageError(f"This model needs its config and tokenizer beside it; name a folder instead of {path}.")
    if len(names) > 1:
        raise UsageError(f"This model is {len(names)} files ({', '.join(names)}); name a folder instead of {path}.")
    return {names[0]: path}


def flatten(component: Component) -> FlatModel:
    arguments = (component.args, component.kwargs, component.input_names)
    return FlatModel(Request(component.model, *arguments, None, None, component.examples))


def names_in_file(flat: FlatModel, summary: Summary) -> list[str]:
    """What the file calls each of the model's inputs."""
    return match_inputs(flat.input_names, [tensor.name for tensor in summary.inputs])


def require_runnable(flat: FlatModel) -> None:
    """Tells an example that the model itself refuses from a failure of ours."""
    try:
        flat.eager(flat.examples[0])
    except (ModelError, UsageError) as error:
        given = ", ".join(
            f"{name}: {str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
            for name, tensor in zip(flat.input_names, flat.examples[0])
        )
        raise UsageError(
            f"The model itself fails on the example {given}\n  {error}\n"
            "In --input, height=224 gives an axis its example size, and :int64 after the shape a dtype. "
            "--inputs FILE.npz gives real values."
        ) from error
