"""Images and audio for a prompt, and the prompt that holds their placeholder tokens."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import transformers
from transformers import PreTrainedModel

from exporter.sources.bundle import BATCH, DynamicAxes
from exporter.sources.huggingface.coverage import AUDIO, IMAGE
from exporter.sources.huggingface.examples import Inputs, Processors, images, parameters_of, waveforms
from exporter.sources.libraries import MODEL_ERRORS
from exporter.sources.samples import placed, tensors_in

_AUDIO_MASKS = ("input_features_mask", "feature_attention_mask", "padding_mask")
"""What models call their feature extractor's `attention_mask`."""
_PIXEL_MASK = "pixel_attention_mask"
_SETTINGS = {
    "patch_size": "patch_size",
    "temporal_patch_size": "temporal_patch_size",
    "merge_size": "spatial_merge_size",
    "feature_size": "num_mel_bins",
}
"""For each setting of a processor, the field of a config that says the same."""
_FRAMES = ("size", "crop_size", "max_image_size")
_TOKEN_TYPES = {IMAGE: 1, AUDIO: 3}


class MediaEncoder(torch.nn.Module):
    """Gives one row of features for each placeholder token, in their order."""

    def __init__(self, model: PreTrainedModel, kind: str) -> None:
        super().__init__()
        self.model, self.kind = model, kind
        self.method = f"get_{kind}_features"
        self.is_on_base = hasattr(model.base_model, self.method)
        self.takes = list(inspect.signature(getattr(self._owner(), self.method)).parameters)

    def _owner(self) -> PreTrainedModel:
        return self.model.base_model if self.is_on_base else self.model

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        taken = {name: tensor for name, tensor in inputs.items() if name in self.takes}
        features = getattr(self._owner(), self.method)(**taken, return_dict=True).pooler_output
        rows = features if isinstance(features, torch.Tensor) else torch.cat(features)
        return {f"{self.kind}_features": rows.reshape(-1, rows.shape[-1])}


@dataclass(frozen=True, eq=False)
class Medium:
    """Images or audio, as one model takes them."""

    encoder: MediaEncoder
    token: int
    """The placeholder."""
    is_token_ours: bool
    examples: list[Inputs]
    """Of one item, of one of another size, and of two."""
    features: torch.Tensor
    """Of the first example."""
    note: str | None

    @property
    def kind(self) -> str:
        return self.encoder.kind

    def axes(self) -> DynamicAxes:
        """The first axis is dynamic, as is each on which the examples differ. Those that differ alike share a name."""
        names: dict[tuple[int, ...], str] = {(0, 1, 1, 2): f"{self.kind}_count", (0, 1, 1, 1): f"{self.kind}_{BATCH}"}
        return {
            name: {
                axis: names.setdefault((min(axis, 1), *sizes), f"{name}_size_{axis}")
                for axis, sizes in enumerate(zip(*(example[name].shape for example in self.examples)))
                if axis == 0 or len(set(sizes)) > 1
            }
            for name in self.examples[0]
        }


def has_placeholders(model: PreTrainedModel, kind: str) -> bool:
    has_features = any(hasattr(owner, f"get_{kind}_features") for owner in (model, model.base_model))
    return has_features and bool(_token_fields(model, kind))


def _token_fields(model: PreTrainedModel, kind: str) -> list[str]:
    return [field for suffix in ("id", "index") if hasattr(model.config, field := f"{kind}_token_{suffix}")]


def _placeholder(model: PreTrainedModel, kind: str) -> tuple[int, bool]:
    """The token, and whether it is ours: where the config leaves it open, one is put there for PyTorch to find."""
    fields = _token_fields(model, kind)
    if stated := [token for field in fields if (token := getattr(model.config, field)) is not None]:
        return stated[0], False
    token = len(model.get_input_embeddings().weight) - _TOKEN_TYPES[kind]
    setattr(model.config, fields[0], token)
    return token, True


def find_medium(model: PreTrainedModel, kind: str, processors: Processors) -> Medium:
    """With the first of the examples that the model accepts."""
    encoder, errors = MediaEncoder(model, kind), []
    make = images if kind == IMAGE else partial(waveforms, return_attention_mask=True)
    for source in _sources(model, kind, processors):
        try:
            examples = [_inputs(model, make(model, source, index)) for index in (1, 2, 0)]
            [features] = encoder(**examples[0]).values()
        except MODEL_ERRORS as error:
            errors.append(error)
        else:
            is_misfit = source is not processors and (processors.image if kind == IMAGE else processors.audio)
            note = f"The model fails on what the saved {kind} processor makes, so the examples follow its config."
            return Medium(encoder, *_placeholder(model, kind), examples, features, note if is_misfit else None)
    raise errors[0]


def _sources(model: PreTrainedModel, kind: str, processors: Processors) -> Iterator[Processors]:
    """The repository's processor, then some with the sizes that the config gives, then none."""
    own = processors.image if kind == IMAGE else processors.audio
    if own:
        yield processors
    config = getattr(model.config, "vision_config" if kind == IMAGE else "audio_config", model.config)
    sizes = {setting: size for setting, field in _SETTINGS.items() if (size := getattr(config, field, None))}
    if kind == AUDIO and (usual := transformers.FEATURE_EXTRACTOR_MAPPING.get(type(model.config), None)):
        yield Processors(audio=usual(**sizes))
    elif kind == IMAGE and (usual := transformers.IMAGE_PROCESSOR_MAPPING.get(type(model.config), None)):
        image = next(filter(None, usual.values() if isinstance(usual, dict) else usual))
        defaults = image().to_dict()
        sizes = {name: size for name, size in sizes.items() if type(defaults.get(name)) is type(size)}
        frames = {name: defaults[name] for name in _FRAMES if isinstance(defaults.get(name), dict)}
        for edge in _edges(getattr(config, "image_size", None), getattr(config, "patch_size", None)):
            yield Processors(
                image=image(**sizes, **{name: dict.fromkeys(frames[name], edge) for name in frames if edge})
            )
    yield Processors()


def _edges(size: object, patch: object) -> list[int | None]:
    """The config's size of an image, and the next with an even number of patches, as merging those in pairs needs."""
    if not isinstance(size, int):
        return [None]
    return [size, (size // patch + 1) * patch] if isinstance(patch, int) and size // patch % 2 else [size]


def _inputs(model: PreTrainedModel, made: Mapping[str, object]) -> Inputs:
    takes = parameters_of(model)
    mask = next((name for name in _AUDIO_MASKS if name in takes), "")
    renamed = {mask if name == "attention_mask" else name: tensor for name, tensor in tensors_in(made).items()}
    if _PIXEL_MASK in renamed and renamed[_PIXEL_MASK].dim() > 2:  # one for each pixel, which transformers.js gives so
        renamed[_PIXEL_MASK] = renamed[_PIXEL_MASK].bool()
    return {name: placed(tensor, model) for name, tensor in renamed.items() if name in takes}


def prompt_with(model: PreTrainedModel, media: Sequence[Medium], text: torch.Tensor) -> Inputs:
    """One row: a little of the text, the placeholders of each medium's first example, and more of the text."""
    words = text[~torch.isin(text, text.new_tensor([medium.token for medium in media]))]
    parts = [(words[:2] if media else words, 0)]
    for medium in media:
        parts += [(words.new_full([len(medium.features)], medium.token), _TOKEN_TYPES[medium.kind]), (words[2:], 0)]
    ids = torch.cat([part for part, _ in parts])[None]
    types = torch.cat([torch.full_like(part, number) for part, number in parts])[None]
    prompt = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    prompt |= {name: types.clone() for name in parameters_of(model) if is_token_type(name)}
    return prompt | {name: tensor for medium in media for name, tensor in medium.examples[0].items()}


def is_token_type(name: str) -> bool:
    return name.endswith("token_type_ids")
