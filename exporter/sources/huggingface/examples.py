"""Example inputs for a transformers model, from its processors or, without them, from its config.

There are always two examples, made from media of different sizes: an axis on which they differ is dynamic.
"""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from exporter.sources.bundle import BATCH, SEQUENCE, DynamicAxes
from exporter.sources.huggingface.repository import Repository
from exporter.sources.samples import BATCH_SIZE, IMAGE_SIZE, SEQUENCE_LENGTH, noise, placed, tensors_in, token_ids

if TYPE_CHECKING:
    from transformers import (
        BaseImageProcessor,
        PreTrainedConfig,
        PreTrainedModel,
        PreTrainedTokenizerBase,
        SequenceFeatureExtractor,
    )

Inputs = dict[str, torch.Tensor]

IMAGE_INPUTS = ("pixel_values", "pixel_values_images", "flattened_patches", "image_patches")
AUDIO_INPUTS = ("input_features", "input_values")
TEXTS = (
    ["The old lighthouse stands at the end of a long, narrow pier.", "It was raining again"],
    ["Three ships left the harbour"],
)
# Strips, since processors that keep the aspect ratio make them into the fewest pixels.
_IMAGE_SHAPES = ((BATCH_SIZE, 64, 256, 3), (1, 256, 64, 3), (1, 64, 320, 3))
_AUDIO_SHAPES = ((BATCH_SIZE, 16000), (1, 12000), (1, 20000))


@dataclass(frozen=True)
class Processors:
    """What turns text, images and audio into a model's inputs, as far as its repository has them."""

    tokenizer: PreTrainedTokenizerBase | None = None
    image: BaseImageProcessor | None = None
    audio: SequenceFeatureExtractor | None = None

    @classmethod
    def load(cls, repositories: Sequence[Repository], model: PreTrainedModel, trust: bool) -> Processors:
        """Each from the first repository that has it."""
        import transformers

        def load(auto: str, wanted: bool, *files: str) -> Any:
            source = next((each for each in repositories if wanted and each.has(*files)), None)
            if source is None:
                return None
            return getattr(transformers, auto).from_pretrained(
                source.location, revision=source.revision, trust_remote_code=trust
            )

        files = ("preprocessor_config.json", "processor_config.json")
        stated = json.dumps([each.read_json(file) for each in repositories for file in files])
        takes_images, takes_audio = (not {*parameters_of(model)}.isdisjoint(x) for x in (IMAGE_INPUTS, AUDIO_INPUTS))
        if takes_images and takes_audio:  # the files may be those of only one
            takes_images, takes_audio = "image_processor" in stated, "feature_extractor" in stated
        return cls(
            load("AutoTokenizer", True, "tokenizer_config.json", "tokenizer.json", "vocab.txt", "vocab.json"),
            load("AutoImageProcessor", takes_images, *files),
            load("AutoFeatureExtractor", takes_audio, *files),
        )


def parameters_of(model: torch.nn.Module) -> list[str]:
    return list(inspect.signature(model.forward).parameters)


def text_config(model: PreTrainedModel, decoder: bool | None = None) -> PreTrainedConfig:
    """The config with the vocabulary. Where the model names none or several, the first of its parts that has one."""
    with contextlib.suppress(ValueError):
        if hasattr(config := model.config.get_text_config(decoder=decoder), "vocab_size"):
            return config
    parts = (getattr(model.config, name) for name in model.config.sub_configs)
    return next((part for part in parts if hasattr(part, "vocab_size")), model.config)


def main_input_of(model: PreTrainedModel) -> str:
    """What an encoder-decoder's encoder is given. Many declare the default, though theirs takes no text."""
    takes = parameters_of(model.get_encoder())
    return next((name for name in (model.main_input_name, *takes) if name in takes and name in _MAKERS), "")


def make_examples(
    model: PreTrainedModel,
    processors: Processors,
    only: str | None = None,
    without: Sequence[str] = (),
    owner: PreTrainedModel | None = None,
) -> tuple[list[Inputs], DynamicAxes]:
    """Inputs of every modality that `forward` takes, or `only` of the modality with that main input.

    `owner` has the config, if the model is a part that has none.
    """
    takes = parameters_of(model)
    model = model if hasattr(model, "config") else owner
    modalities = [name for name in _MAKERS if name in takes and only in (None, name) and name not in without]
    if not modalities:
        raise ValueError("it takes neither text, images, audio nor a time series")
    examples: list[Inputs] = [{}, {}]
    axes: DynamicAxes = {}
    for modality in modalities:
        first, second = (tensors_in(_MAKERS[modality](model, processors, index)) for index in range(2))
        # Models such as CLIP compare any number of texts with any number of images.
        batch = BATCH if len(modalities) == 1 else f"{'text' if modality == 'input_ids' else 'media'}_{BATCH}"
        for name in (name for name in takes if name in first):
            examples[0][name], examples[1][name] = placed(first[name], model), placed(second[name], model)
            axes[name] = {0: batch, **_varying_axes(first[name], second[name], modality)}
    return examples, axes


def _varying_axes(first: torch.Tensor, second: torch.Tensor, modality: str) -> dict[int, str]:
    varying = [axis for axis in range(1, first.dim()) if first.shape[axis] != second.shape[axis]]
    names = {first.dim() - 2: "height", first.dim() - 1: "width"} if modality == "pixel_values" else {}
    length = SEQUENCE if modality == "input_ids" else "audio_length"
    return {axis: names.get(axis, length) for axis in varying}


def _text(model: PreTrainedModel, processors: Processors, index: int) -> Mapping[str, object]:
    if tokenizer := processors.tokenizer:
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
        return tokenizer(TEXTS[index], padding=True, return_tensors="pt")
    config = text_config(model)
    ids = token_ids(config.vocab_size, BATCH_SIZE - index, SEQUENCE_LENGTH - 2 * index)
    mask = torch.ones_like(ids)
    mask[1:, -3:] = 0
    # Some heads read the state at the end of the text, and want it marked once in every row.
    if isinstance(end := getattr(config, "eos_token_id", None), int) and end < config.vocab_size:
        ids = ids.masked_fill(ids == end, (end + 1) % config.vocab_size).scatter(1, mask.sum(1, keepdim=True) - 1, end)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if getattr(config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = torch.zeros_like(ids)
    return inputs


def images(model: PreTrainedModel, processors: Processors, index: int) -> Mapping[str, object]:
    if processors.image:
        pictures = (noise(*_IMAGE_SHAPES[index]) * 255).byte().numpy()
        # Most runs derive from this example, and cost as much as it has tiles. The others still have several.
        is_whole = index == 1 and getattr(processors.image, "do_image_splitting", False)
        return processors.image(
            list(pictures), return_tensors="pt", **{"do_image_splitting": False} if is_whole else {}
        )
    config = getattr(model.config, "vision_config", model.config)
    size = getattr(config, "image_size", None) or IMAGE_SIZE
    height, width = (size, size) if isinstance(size, int) else size
    return {"pixel_values": noise(_IMAGE_SHAPES[index][0], getattr(config, "num_channels", 3), height, width)}


def waveforms(model: PreTrainedModel, processors: Processors, index: int, **options: bool) -> Mapping[str, object]:
    waves = noise(*_AUDIO_SHAPES[index]) - 0.5
    if audio := processors.audio:
        settings = {"sampling_rate": audio.sampling_rate, "return_tensors": "pt", **options}
        return audio(list(waves.numpy()), **settings if "sampling_rate" in inspect.signature(audio).parameters else {})
    return {"input_values": waves}


def _audio_features(model: PreTrainedModel, processors: Processors, index: int) -> Mapping[str, object]:
    if not processors.audio:
        raise ValueError("only its feature extractor knows the shape of `input_features`")
    return waveforms(model, processors, index)


def _series(model: PreTrainedModel, processors: Processors, index: int) -> Mapping[str, object]:
    """As long as the model's context. `freq` is the class of each series' frequency."""
    config, batch_size = model.config, BATCH_SIZE - index
    channels = [config.num_input_channels] if hasattr(config, "num_input_channels") else []
    return {"past_values": noise(batch_size, config.context_length, *channels), "freq": torch.arange(batch_size)}


_MAKERS: dict[str, Callable[[PreTrainedModel, Processors, int], Mapping[str, object]]] = {
    "input_ids": _text,
    "pixel_values": images,
    "flattened_patches": images,
    "input_values": waveforms,
    "input_features": _audio_features,
    "past_values": _series,
}
