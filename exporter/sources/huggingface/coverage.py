"""Whether the files take all that the model is for."""

from __future__ import annotations

from collections.abc import Sequence

from transformers import PreTrainedModel

from exporter.errors import UnsupportedError, UsageError
from exporter.sources.bundle import Component
from exporter.sources.huggingface.examples import AUDIO_INPUTS, IMAGE_INPUTS, parameters_of
from exporter.sources.huggingface.tasks import TEXT_GENERATION, has_task
from exporter.sources.libraries import PASS_INPUTS

IMAGE, AUDIO, PROMPT = "image", "audio", "point or box"

_KINDS = {IMAGE: IMAGE_INPUTS, AUDIO: AUDIO_INPUTS, PROMPT: ("input_points", "input_boxes")}
"""How the names of the parameters end that take each kind of input."""
_NEEDED_FOR = {
    "text-generation": (),
    "text-to-audio": (),
    "image-to-text": (IMAGE,),
    "automatic-speech-recognition": (AUDIO,),
}
_SIDE_INPUTS = {"pixel_values_videos": "video", "input_masks": "a mask as the prompt"}


def kinds_of(model: PreTrainedModel, chosen_task: str | None = None) -> list[str]:
    """What the model takes besides text. By naming a task, the user may do without some of it."""
    names = [name for name in parameters_of(model) if not name.startswith("decoder_")]
    absent = {IMAGE: "vision_config", AUDIO: "audio_config"}
    return [
        kind
        for kind in _NEEDED_FOR.get(chosen_task or "", _KINDS)
        if any(name.endswith(_KINDS[kind]) for name in names)
        and getattr(model.config, absent.get(kind, ""), True) is not None
    ]


def left_out(model: PreTrainedModel, components: Sequence[Component], chosen_task: str | None) -> list[str]:
    """Notes on the inputs that no file takes. It is an error if the task needs one of them."""
    taken = {name for component in components for name in component.kwargs}
    missing = [kind for kind in kinds_of(model) if not any(name.endswith(_KINDS[kind]) for name in taken)]
    if needed := [kind for kind in kinds_of(model, chosen_task) if kind in missing]:
        raise UnsupportedError(
            f"{type(model).__name__} has {needed[0]} inputs, which no file would take. {remedies_for_media(model)}"
        )
    others = [name for name in parameters_of(model) if name not in taken and not name.startswith("decoder_")]
    unused = [_SIDE_INPUTS.get(name, name) for name in others if name in _SIDE_INPUTS or name.endswith("_input_ids")]
    return [f"No file takes {what}." for what in (*(f"{kind} inputs" for kind in missing), *unused)]


def remedies_for_media(model: PreTrainedModel) -> str:
    text_alone = " For text alone, pass --task text-generation." if has_task(model.config, TEXT_GENERATION) else ""
    return PASS_INPUTS + text_alone


def require_vision(model: PreTrainedModel) -> None:
    """For a model that was saved as one that reads images."""
    if any(name in IMAGE_INPUTS for name in parameters_of(model)) and IMAGE not in kinds_of(model):
        raise UsageError(
            f"{type(model).__name__} is for images and text, but this checkpoint has no vision_config, so no file "
            "could take an image. Pass --task text-generation to convert it for text alone."
        )
