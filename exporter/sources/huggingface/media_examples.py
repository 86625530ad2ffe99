"""Examples of images or audio for a model that takes them in its prompt, from each processor that may suit it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

from exporter.sources.huggingface.coverage import AUDIO, IMAGE
from exporter.sources.huggingface.examples import Inputs, Processors, images, parameters_of, waveforms
from exporter.sources.samples import noise, placed, tensors_in

AUDIO_MASKS = ("input_features_mask", "feature_attention_mask", "padding_mask")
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
_GRID = "image_grid_thw"
_GRIDS = ([(1, 2, 3), (1, 2, 3)], [(1, 3, 2)], [(1, 2, 4)])


def examples_from(source: Processors, model: PreTrainedModel, kind: str) -> list[Inputs]:
    """Of one item, of one of another size, and of two."""
    return [_inputs(model, _made(source, model, kind, index)) for index in (1, 2, 0)]


def _made(source: Processors, model: PreTrainedModel, kind: str, index: int) -> Mapping[str, object]:
    if kind == AUDIO:
        return waveforms(model, source, index, return_attention_mask=True)
    if _GRID in parameters_of(model) and not source.image:
        return _patches(_config_of(model, kind), index)
    return images(model, source, index)


def _patches(config: PreTrainedConfig, index: int) -> Inputs:
    """The flattened patches of all images in one list, and the grid that each image has."""
    grids = torch.tensor(_GRIDS[index])
    grids[:, 1:] *= config.spatial_merge_size
    width = getattr(config, "in_channels", 3) * getattr(config, "temporal_patch_size", 1) * config.patch_size**2
    return {"pixel_values": noise(int(grids.prod(1).sum()), width), _GRID: grids}


def sources_for(model: PreTrainedModel, kind: str, processors: Processors) -> Iterator[Processors]:
    """The repository's processor, then some with the sizes that the config gives, then none."""
    own = processors.image if kind == IMAGE else processors.audio
    if own:
        yield processors
    config = _config_of(model, kind)
    parts = [*(getattr(config, name) for name in config.sub_configs), config]
    sizes = {name: size for part in parts for name, field in _SETTINGS.items() if (size := getattr(part, field, None))}
    if kind == AUDIO and (usual := _usual(transformers.FEATURE_EXTRACTOR_MAPPING, model.config)):
        yield Processors(audio=usual(**sizes))
    elif kind == IMAGE and (usual := _usual(transformers.IMAGE_PROCESSOR_MAPPING, model.config)):
        defaults = usual().to_dict()
        sizes.setdefault("temporal_patch_size", 1)
        sizes = {name: size for name, size in sizes.items() if type(defaults.get(name)) is type(size)}
        frames = {name: defaults[name] for name in _FRAMES if isinstance(defaults.get(name), dict)}
        for edge in (*_edges(getattr(config, "image_size", None), getattr(config, "patch_size", None)), None):
            yield Processors(
                image=usual(**sizes, **{name: dict.fromkeys(frames[name], edge) for name in frames if edge})
            )
    yield Processors()


def _config_of(model: PreTrainedModel, kind: str) -> PreTrainedConfig:
    return getattr(model.config, "vision_config" if kind == IMAGE else "audio_config", model.config)


def _usual(classes: Mapping[type, type | dict[str, type]], config: PreTrainedConfig) -> type | None:
    """The class that is registered for the config, or for another that has the same processor of whole prompts."""
    shared = PROCESSOR_MAPPING_NAMES.get(config.model_type)
    kin = (transformers.CONFIG_MAPPING[name] for name, each in PROCESSOR_MAPPING_NAMES.items() if each == shared)
    found = next((classes[each] for each in (type(config), *kin) if each in classes), None)
    return next(filter(None, found.values())) if isinstance(found, dict) else found


def _edges(size: object, patch: object) -> list[int]:
    """The config's size of an image, and the next with an even number of patches, as merging those in pairs needs."""
    if not isinstance(size, int):
        return []
    return [size, (size // patch + 1) * patch] if isinstance(patch, int) and size // patch % 2 else [size]


def _inputs(model: PreTrainedModel, made: Mapping[str, object]) -> Inputs:
    takes = parameters_of(model)
    mask = next((name for name in AUDIO_MASKS if name in takes), "")
    renamed = {mask if name == "attention_mask" else name: tensor for name, tensor in tensors_in(made).items()}
    if _PIXEL_MASK in renamed and renamed[_PIXEL_MASK].dim() > 2:  # one for each pixel, which transformers.js gives so
        renamed[_PIXEL_MASK] = renamed[_PIXEL_MASK].bool()
    if mask in renamed and (stride := getattr(_config_of(model, AUDIO), "subsampling_factor", None)):
        renamed = _in_whole_strides(renamed, renamed[mask].shape, stride)
    return {name: placed(tensor, model) for name, tensor in renamed.items() if name in takes}


def _in_whole_strides(audio: Inputs, frames: torch.Size, stride: int) -> Inputs:
    """With masked frames at the end, which the processor of whole prompts adds after the feature extractor."""
    return {
        name: torch.nn.functional.pad(x, (0, 0) * (x.dim() - 2) + (0, -frames[1] % stride))
        if x.shape[:2] == frames
        else x
        for name, x in audio.items()
    }
