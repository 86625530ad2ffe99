"""Models whose halves are used apart: text and image towers, and an image that is encoded once for many prompts."""

from __future__ import annotations

from dataclasses import replace

import torch
from transformers import PreTrainedModel

from exporter.sources.bundle import BATCH, Component
from exporter.sources.huggingface.examples import Inputs, Processors, make_examples, parameters_of
from exporter.sources.huggingface.wrappers import Forward
from exporter.sources.libraries import MODEL_ERRORS
from exporter.sources.samples import noise, placed, tensors_in

_EMBEDDINGS = "image_embeddings"
_TOWERS = {
    "text": ("input_ids", "text_model.onnx"),
    "image": ("pixel_values", "vision_model.onnx"),
    "audio": ("input_features", "audio_model.onnx"),
}


class Tower(torch.nn.Module):
    """The projected embedding of one kind of input, not normalised."""

    def __init__(self, model: PreTrainedModel, kind: str) -> None:
        super().__init__()
        self.model, self.kind = model, kind

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        features = getattr(self.model, f"get_{self.kind}_features")(**inputs)
        return {f"{self.kind}_embeds": features if isinstance(features, torch.Tensor) else features.pooler_output}


class ImageEmbedder(Forward):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.embeddings = _embedding_names(model)

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        """A tuple holds several of `forward`'s arguments, and a list the levels of one."""
        embeddings = self.model.get_image_embeddings(**inputs)
        outputs: Inputs = {}
        for name, levels in zip(self.embeddings, embeddings if type(embeddings) is tuple else [embeddings]):
            is_one = isinstance(levels, torch.Tensor)
            outputs |= {name: levels} if is_one else {f"{name}.{level}": each for level, each in enumerate(levels)}
        return outputs


class MaskDecoder(Forward):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.embeddings = _embedding_names(model)

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        levels = {name: [inputs.pop(x) for x in list(inputs) if x.startswith(f"{name}.")] for name in self.embeddings}
        outputs = self.model(**inputs, **{name: each for name, each in levels.items() if each}, return_dict=True)
        return {name: tensor for name, tensor in tensors_in(outputs).items() if name != _EMBEDDINGS}


def _embedding_names(model: PreTrainedModel) -> list[str]:
    return [name for name in parameters_of(model) if name.endswith("_embeddings")]


def towers_of(model: PreTrainedModel, processors: Processors) -> list[Component]:
    """Further files for a model that compares embeddings of several kinds."""
    kinds = [kind for kind in _TOWERS if hasattr(model, f"get_{kind}_features")]
    try:
        return [_tower(model, kind, processors) for kind in kinds] if "text" in kinds and len(kinds) > 1 else []
    except MODEL_ERRORS:  # they need more than their own kind of input, so they are no towers
        return []


def _tower(model: PreTrainedModel, kind: str, processors: Processors) -> Component:
    main_input, file_name = _TOWERS[kind]
    (first, second), axes = make_examples(model, processors, only=main_input)
    tower = Tower(model, kind)
    if next(iter(tower(**first).values())).dim() != 2:
        raise ValueError("it gives no single embedding")
    return Component(tower, kwargs=first, dynamic_axes=axes, examples=[second], file_name=file_name, is_extra=True)


def takes_points(model: PreTrainedModel) -> bool:
    return {_EMBEDDINGS, "input_points", "input_labels", "input_boxes"} <= set(parameters_of(model))


def prompted_components(model: PreTrainedModel, processors: Processors) -> list[Component]:
    """The image's encoder, and a decoder each for points and for boxes, since neither can be left empty."""
    (_, second), axes = make_examples(model, processors, only="pixel_values")
    embedder = ImageEmbedder(model)
    embeddings = embedder(**second)
    size = second["pixel_values"].shape[-1]
    points = placed(noise(1, 2, 3, 2) * size, model)
    labels = placed(torch.tensor([[[1, 0, 1], [1, 0, -1]]]), model)
    boxes = placed((noise(1, 2, 4) * size).sort().values, model)
    objects = {0: BATCH, 1: "object_count"}
    decoder = Component(MaskDecoder(model), dynamic_axes={name: {0: BATCH} for name in embeddings})

    def prompted(prompt: Inputs, prompt_axes: dict[int, str], file_name: str) -> Component:
        axes = dict.fromkeys(prompt, prompt_axes) | decoder.dynamic_axes
        return replace(decoder, kwargs=prompt | embeddings, dynamic_axes=axes, file_name=file_name)

    return [
        Component(embedder, kwargs=second, dynamic_axes=axes, file_name="vision_encoder.onnx"),
        prompted(
            {"input_points": points, "input_labels": labels},
            objects | {2: "point_count"},
            "prompt_encoder_mask_decoder.onnx",
        ),
        prompted({"input_boxes": boxes}, objects, "box_encoder_mask_decoder.onnx"),
    ]
