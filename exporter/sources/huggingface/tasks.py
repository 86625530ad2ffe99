"""Tasks, by the names that the Hub gives them. A task chooses a head; nothing here knows an architecture."""

from __future__ import annotations

from collections.abc import Mapping

import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from exporter.errors import UsageError

FEATURE_EXTRACTION = "feature-extraction"
TEXT_GENERATION = "text-generation"
IMAGE_TO_TEXT = "image-to-text"
TEXT_TO_AUDIO = "text-to-audio"

# A class that serves several tasks is taken for the first.
_AUTO_CLASSES = {
    "text2text-generation": ["AutoModelForSeq2SeqLM"],
    "automatic-speech-recognition": ["AutoModelForSpeechSeq2Seq", "AutoModelForCTC"],
    IMAGE_TO_TEXT: ["AutoModelForImageTextToText"],
    "fill-mask": ["AutoModelForMaskedLM"],
    TEXT_GENERATION: ["AutoModelForCausalLM"],
    "text-classification": ["AutoModelForSequenceClassification"],
    "token-classification": ["AutoModelForTokenClassification"],
    "question-answering": ["AutoModelForQuestionAnswering"],
    "image-classification": ["AutoModelForImageClassification"],
    "zero-shot-image-classification": ["AutoModelForZeroShotImageClassification"],
    "object-detection": ["AutoModelForObjectDetection"],
    "image-segmentation": [
        "AutoModelForSemanticSegmentation",
        "AutoModelForImageSegmentation",
        "AutoModelForUniversalSegmentation",
    ],
    "depth-estimation": ["AutoModelForDepthEstimation"],
    "image-to-image": ["AutoModelForImageToImage"],
    "audio-classification": ["AutoModelForAudioClassification"],
    "audio-frame-classification": ["AutoModelForAudioFrameClassification"],
    "audio-xvector": ["AutoModelForAudioXVector"],
    "mask-generation": ["AutoModelForMaskGeneration"],
    TEXT_TO_AUDIO: ["AutoModelForTextToWaveform", "AutoModelForTextToSpectrogram"],
    "time-series-forecasting": ["AutoModelForTimeSeriesPrediction"],
    FEATURE_EXTRACTION: ["AutoModel"],
}
_TASK_OF_AUTO_CLASS = {auto: task for task, autos in _AUTO_CLASSES.items() for auto in autos}
_GENERATIVE = ("text2text-generation", "automatic-speech-recognition", IMAGE_TO_TEXT, TEXT_GENERATION)


def choose_class(config: PreTrainedConfig, task: str | None) -> tuple[type[PreTrainedModel], str | None]:
    """The class that loads the model and its task: the one asked for, or else the one that it was saved for."""
    if task:
        # Optimum's spelling; a cache is the default here.
        task = task.removesuffix("-with-past")
        return _class_for_task(config, task), task
    for architecture in config.architectures or ():
        for auto, saved_task in _TASK_OF_AUTO_CLASS.items():
            if architecture in _class_names(config, auto):
                return getattr(transformers, architecture, getattr(transformers, auto)), saved_task
        model_class = getattr(transformers, architecture, None)
        if isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel):
            return model_class, None
    raise UsageError(f"config.json does not say what the model is for. Pass --task: {_offered_tasks(config)}.")


def task_of(model: PreTrainedModel) -> str | None:
    classes = {cls.__name__ for cls in type(model).__mro__}
    return next(
        (task for auto, task in _TASK_OF_AUTO_CLASS.items() if classes & _class_names(model.config, auto)), None
    )


def has_task(config: PreTrainedConfig, task: str) -> bool:
    return any(_class_names(config, auto) for auto in _AUTO_CLASSES[task])


def generates(model: PreTrainedModel, task: str | None) -> bool:
    return task in _GENERATIVE and model.can_generate()


def _class_for_task(config: PreTrainedConfig, task: str) -> type[PreTrainedModel]:
    for auto in _AUTO_CLASSES.get(task, ()):
        if _class_names(config, auto):
            return getattr(transformers, auto)
    raise UsageError(f"A {config.model_type} model has no task '{task}'. It has: {_offered_tasks(config)}.")


def _offered_tasks(config: PreTrainedConfig) -> str:
    return ", ".join(task for task in _AUTO_CLASSES if has_task(config, task))


def _class_names(config: PreTrainedConfig, auto: str) -> set[str]:
    """The classes that an auto class would pick for this config, be they the library's or the repository's own."""
    own_code: Mapping[str, str] = getattr(config, "auto_map", {})
    classes = getattr(transformers, auto)._model_mapping.get(type(config), ())
    names = {cls.__name__ for cls in (classes if isinstance(classes, (tuple, list)) else [classes])}
    return names | ({own_code[auto].rpartition(".")[2]} if auto in own_code else set())
