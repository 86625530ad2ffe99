"""Models from timm and torchvision."""

from __future__ import annotations

from typing import Any

import torch

from exporter.errors import UsageError
from exporter.sources.bundle import BATCH, IMAGE_AXES, Bundle, Component, Request
from exporter.sources.libraries import PASS_INPUTS, loading
from exporter.sources.samples import BATCH_SIZE, IMAGE_SIZE, noise, placed

_VIDEO_FRAMES = 16


def load_timm(request: Request) -> Bundle:
    with loading(f"timm:{request.name}"):
        import timm

        model = timm.create_model(request.name, pretrained=request.pretrained).eval()
    return Bundle([timm_component(model) if request.infer_inputs else Component(model)], "image-classification", model)


def infer_timm_example(model: torch.nn.Module, target: str = "") -> Component | None:
    return timm_component(model) if "input_size" in getattr(model, "pretrained_cfg", ()) else None


def timm_component(model: torch.nn.Module) -> Component:
    config: Any = model.pretrained_cfg
    channels, *size = config["input_size"]
    # `pretrained_cfg` describes the published weights, whatever the constructor was told.
    channels = getattr(model, "in_chans", channels)
    size = getattr(getattr(model, "patch_embed", None), "img_size", None) or size
    axes = {0: BATCH} if config.get("fixed_input_size") else IMAGE_AXES
    return _image_component(model, (channels, *size), axes, ["logits"] if getattr(model, "num_classes", 0) else None)


def load_torchvision(request: Request) -> Bundle:
    """The name is a builder, optionally with a set of weights: `resnet50` or `resnet50.IMAGENET1K_V1`."""
    name = request.name
    builder, _, weights_name = name.partition(".")
    with loading(f"torchvision:{name}"):
        from torchvision import models

        offered = models.get_model_weights(builder).__members__
        if (weights := offered.get(weights_name.upper() or "DEFAULT")) is None:
            raise UsageError(f"torchvision has no weights {name}. It has: {', '.join(offered)}.")
        family = _family(models.get_model_builder(builder))
        options = {"weights_backbone": None} if family in ("detection", "segmentation") else {}
        model = models.get_model(builder, weights=weights if request.pretrained else None, **options).eval()
    if not request.infer_inputs:
        return Bundle([Component(model)], model=model)
    crop = getattr(weights.transforms(), "crop_size", [IMAGE_SIZE])
    return Bundle([torchvision_component(model, (crop[0], crop[-1]))], model=model)


def infer_torchvision_example(model: torch.nn.Module, target: str = "") -> Component | None:
    if not type(model).__module__.startswith("torchvision.models."):
        return None
    # People replace the first convolution of these, which then says more than the library does.
    channels = next((layer.in_channels for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)), 3)
    return torchvision_component(model) if channels == 3 else None


def torchvision_component(model: torch.nn.Module, size: tuple[int, int] | None = None) -> Component:
    size = size or (getattr(model, "image_size", IMAGE_SIZE),) * 2
    match _family(type(model)):
        case "detection":
            images = [placed(noise(3, *size), model)]
            axes = {"image": {1: "height", 2: "width"}}
            return Component(model, (images,), input_names=["image"], dynamic_axes=axes)
        case "segmentation":
            return _image_component(model, (3, *size), IMAGE_AXES)
        case "video":
            return _image_component(model, (3, _VIDEO_FRAMES, *size), {0: BATCH}, ["logits"])
        case "optical_flow":
            raise UsageError(f"{type(model).__name__} takes more than one image. {PASS_INPUTS}")
    return _image_component(model, (3, *size), {0: BATCH}, ["logits"])


def _family(definition: object) -> str:
    """The package under `torchvision.models` that defines a builder or a class."""
    return definition.__module__.split(".")[2]


def _image_component(
    model: torch.nn.Module, shape: tuple[int, ...], axes: dict[int, str], output_names: list[str] | None = None
) -> Component:
    images = placed(noise(BATCH_SIZE, *shape), model)
    return Component(
        model,
        (images,),
        input_names=["pixel_values"],
        output_names=output_names,
        dynamic_axes={"pixel_values": dict(axes)},
    )
