"""diffusers pipelines, a file per component. The pipeline runs one step, and what it passes each one is the example."""

from __future__ import annotations

import inspect
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import torch

from exporter.errors import UnsupportedError, UsageError
from exporter.sources.bundle import BATCH, IMAGE_AXES, SEQUENCE, Bundle, Component, Request
from exporter.sources.huggingface.examples import TEXTS, Inputs
from exporter.sources.huggingface.repository import Repository
from exporter.sources.huggingface.weights import load_pretrained, refuse_missing
from exporter.sources.libraries import PASS_INPUTS
from exporter.sources.samples import tensors_in

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline, ModelMixin
    from transformers import PreTrainedModel

    Network: TypeAlias = ModelMixin | PreTrainedModel

Arguments = dict[str, object]


class RecordedCall(torch.nn.Module):
    """Calls a model as the pipeline did, with new tensors in place of the recorded ones."""

    def __init__(self, model: Network, arguments: Arguments) -> None:
        super().__init__()
        self.model = model
        self.arguments = arguments

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        outputs = self.model(**{**_replaced(self.arguments, inputs), "return_dict": True})
        return {f"out_{name}" if name in inputs else name: tensor for name, tensor in _leaves(outputs)}


class LatentDecoder(RecordedCall):
    def forward(self, **inputs: torch.Tensor) -> Inputs:
        return {"sample": self.model.decode(inputs["latent_sample"], **self.arguments)[0]}


class LatentEncoder(RecordedCall):
    def forward(self, **inputs: torch.Tensor) -> Inputs:
        latents = self.model.encode(inputs["sample"])[0]
        if isinstance(latents, torch.Tensor):
            return {"latent_sample": latents}
        return {"latent_parameters": latents.parameters}


def load_pipeline(repository: Repository, request: Request) -> Bundle:
    if request.task or not request.pretrained or not request.infer_inputs:
        raise UsageError(f"{request.name} is a pipeline of several models: --task, --weights and --input do not apply.")
    from diffusers import DiffusionPipeline

    models = _load_models(repository, request)
    pipeline = DiffusionPipeline.from_pretrained(
        repository.location, revision=repository.revision, trust_remote_code=request.trust, **models
    )
    with torch.no_grad():
        calls = _record_one_step(pipeline, models)
        components = [component for name in calls for component in _components(name, models[name], calls[name])]
    networks = {name for name, part in pipeline.components.items() if isinstance(part, torch.nn.Module)}
    left_out = ", ".join(sorted(networks - calls.keys()))
    task = f"diffusion, without {left_out}" if left_out else "diffusion"
    autoencoders = [name for name in calls if _is_autoencoder(models[name])]
    return Bundle(components, task, save_side_files=partial(_share_configs, autoencoders))


def load_network(repository: Repository, request: Request, class_name: str) -> Bundle:
    """One model of a pipeline, from its own folder."""
    if request.infer_inputs:
        raise UsageError(f"Only a pipeline knows the inputs of a {class_name}. {PASS_INPUTS}")
    model = _load_network(getattr(import_module("diffusers"), class_name), repository, request)
    return Bundle([Component(model)], model=model)


def _load_network(model_class: type[Network], repository: Repository, request: Request, subfolder: str = "") -> Network:
    model, missing = load_pretrained(model_class, repository, subfolder=subfolder)
    refuse_missing(request.name, model, missing)
    return model.float()


def _share_configs(autoencoders: list[str], folder: Path) -> None:
    for name, half in product(autoencoders, ("encoder", "decoder")):
        (folder / f"{name}_{half}").mkdir(exist_ok=True)
        shutil.copyfile(folder / name / "config.json", folder / f"{name}_{half}" / "config.json")


def _load_models(repository: Repository, request: Request) -> dict[str, Network]:
    """The networks of the two libraries. A safety checker, which works partly in NumPy, belongs to neither."""
    models = {}
    for name, entry in repository.read_json("model_index.json").items():
        if not (isinstance(entry, list) and entry[0] in ("diffusers", "transformers")):
            continue
        model_class = getattr(import_module(entry[0]), entry[1], None)
        if isinstance(model_class, type) and issubclass(model_class, torch.nn.Module):
            models[name] = _load_network(model_class, repository, request, name)
    return models


def _record_one_step(pipeline: DiffusionPipeline, models: Mapping[str, Network]) -> dict[str, Arguments]:
    calls: dict[str, Arguments] = {}

    def recording(name: str, method: Callable[..., object]) -> Callable[..., object]:
        def record(*args: object, **kwargs: object) -> object:
            calls.setdefault(name, {**dict(zip(inspect.signature(method).parameters, args)), **kwargs})
            return method(*args, **kwargs)

        return record

    options = {"prompt": TEXTS[1][0], "num_inference_steps": 1, "generator": torch.Generator().manual_seed(0)}
    accepted = inspect.signature(pipeline.__call__).parameters
    pipeline.set_progress_bar_config(disable=True)
    with ExitStack() as stack:
        for name, model in models.items():
            method = "decode" if _is_autoencoder(model) else "forward"
            setattr(model, method, recording(name, getattr(model, method)))
            stack.callback(delattr, model, method)
        try:
            pipeline(**{name: value for name, value in options.items() if name in accepted})
        except Exception as error:
            raise UnsupportedError(
                f"{type(pipeline).__name__} does not run on a prompt alone ({error}), so the inputs of its models "
                "are unknown. Convert the subfolder of each one, with --input or --inputs."
            ) from error
    return calls


def _is_autoencoder(model: Network) -> bool:
    return hasattr(model, "encode") and hasattr(model, "decode")


def _components(name: str, model: Network, arguments: Arguments) -> list[Component]:
    if not _is_autoencoder(model):
        return [_component(name, RecordedCall(model, arguments), dict(_leaves(arguments)))]
    parameter, latent = next(iter(tensors_in(arguments).items()))
    latents = {"latent_sample": latent}
    decoder = LatentDecoder(model, {key: value for key, value in arguments.items() if key != parameter})
    return [
        _component(f"{name}_decoder", decoder, latents),
        _component(f"{name}_encoder", LatentEncoder(model, {}), decoder(**latents)),
    ]


def _component(folder: str, model: torch.nn.Module, inputs: Inputs) -> Component:
    batch_size = len(next(iter(inputs.values())))
    axes = {name: _axes(name, x) for name, x in inputs.items() if x.dim() and len(x) == batch_size}
    inputs = {name: tensor.contiguous() for name, tensor in inputs.items()}
    return Component(model, kwargs=inputs, dynamic_axes=axes, file_name=f"{folder}/model.onnx")


def _axes(name: str, tensor: torch.Tensor) -> dict[int, str]:
    if tensor.dim() == 4:
        return dict(IMAGE_AXES)
    if tensor.dim() == 3 or (tensor.dim() == 2 and not tensor.is_floating_point()):
        return {0: BATCH, 1: f"{name}_length" if name in ("sample", "hidden_states") else SEQUENCE}
    return {0: BATCH}


def _leaves(values: Mapping[str, object]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in values.items():
        if isinstance(value, torch.Tensor):
            yield name, value
        elif isinstance(value, Mapping):
            yield from _leaves(value)
        elif isinstance(value, (list, tuple)):
            yield from _leaves({f"{name}.{index}": item for index, item in enumerate(value)})


def _replaced(value: object, leaves: Inputs, name: str = "") -> Network:
    if isinstance(value, Mapping):
        return {key: _replaced(item, leaves, key) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_replaced(item, leaves, f"{name}.{index}") for index, item in enumerate(value))
    return leaves[name] if isinstance(value, torch.Tensor) else value
