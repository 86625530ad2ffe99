"""Example inputs for a model that came without any."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping

import torch
from torch import nn

from exporter import torchscript
from exporter.errors import UsageError
from exporter.parity.reference import Args, FunctionMode, Kwargs
from exporter.sources.bundle import BATCH, IMAGE_AXES, SEQUENCE, Component
from exporter.sources.libraries import PASS_INPUTS
from exporter.sources.samples import BATCH_SIZE, IMAGE_SIZE, SEQUENCE_LENGTH, noise, placed, tensors_in, token_ids

_SIGNAL_LENGTH = 1024
_VOLUME_SIZE = 32


def from_declared_example(model: nn.Module) -> Component | None:
    """Lightning's convention: a tuple holds the arguments, a dict the keywords, anything else the one argument."""
    example = getattr(model, "example_input_array", None)
    if example is None:
        return None
    if isinstance(example, Mapping):
        args, kwargs = (), dict(example)
    else:
        args, kwargs = example if isinstance(example, tuple) else (example,), {}
    named = {**dict(zip(_parameters(model), args)), **kwargs}
    batched = {name: tensor for name, tensor in tensors_in(named).items() if tensor.dim()}
    sizes = [len(tensor) for tensor in batched.values()]
    axes = {name: {0: BATCH} for name, tensor in batched.items() if len(tensor) == sizes[0]}
    return Component(model, args, kwargs, dynamic_axes=axes)


def from_first_layer(model: nn.Module) -> Component:
    """An input that fits the first layer with weights, if the model hands its one input straight to that."""
    required = [name for name, parameter in _parameters(model).items() if parameter.default is parameter.empty]
    layer = next((module for module in model.modules() if list(module.parameters(recurse=False))), None)
    guess = _input_of(layer)
    if len(required) != 1:
        reason = f"its `forward` takes {len(required)} named inputs"
    elif layer is None or guess is None:
        reason = "its first layer does not say what it takes"
    else:
        example = placed(guess[0], model)
        if _goes_straight_to(layer, model, example):
            return Component(model, (example,), dynamic_axes={required[0]: guess[1]})
        reason = f"it changes its input before its first {type(layer).__name__} sees it"
    raise UsageError(f"Could not work out the inputs of {type(model).__name__}: {reason}. {PASS_INPUTS}")


def _parameters(model: nn.Module) -> dict[str, inspect.Parameter]:
    parameters = torchscript.signature_of(model.forward).parameters
    return {name: each for name, each in parameters.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def _input_of(layer: nn.Module | None) -> tuple[torch.Tensor, dict[int, str]] | None:
    match layer:
        case nn.Linear(in_features=features):
            return noise(BATCH_SIZE, features), {0: BATCH}
        case nn.Embedding(num_embeddings=vocabulary_size):
            return token_ids(vocabulary_size, BATCH_SIZE, SEQUENCE_LENGTH), {0: BATCH, 1: SEQUENCE}
        case nn.Conv1d(in_channels=channels):
            return noise(BATCH_SIZE, channels, _SIGNAL_LENGTH), {0: BATCH, 2: SEQUENCE}
        case nn.Conv2d(in_channels=channels):
            return noise(BATCH_SIZE, channels, IMAGE_SIZE, IMAGE_SIZE), dict(IMAGE_AXES)
        case nn.Conv3d(in_channels=channels):
            return noise(BATCH_SIZE, channels, *[_VOLUME_SIZE] * 3), {0: BATCH, 2: "depth", 3: "height", 4: "width"}
        case nn.RNNBase(input_size=features, batch_first=True):
            return noise(BATCH_SIZE, SEQUENCE_LENGTH, features), {0: BATCH, 1: SEQUENCE}
        case nn.RNNBase(input_size=features):
            return noise(SEQUENCE_LENGTH, BATCH_SIZE, features), {0: SEQUENCE, 1: BATCH}
    return None


def _goes_straight_to(layer: nn.Module, model: nn.Module, example: torch.Tensor) -> bool:
    """Run the model. After a `flatten`, say, the layer tells nothing about the shape that the model is meant for."""
    users: list[object] = []

    def note_layer(_: nn.Module, args: tuple[object, ...]) -> None:
        users.append(layer if args and args[0] is example else None)

    class NoteFunctions(FunctionMode):
        def call(self, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
            result = function(*args, **kwargs)
            if isinstance(result, torch.Tensor) and any(arg is example for arg in args):
                users.append(function)
            return result

    with layer.register_forward_pre_hook(note_layer), NoteFunctions():
        model(example)
    return users[:1] == [layer]
