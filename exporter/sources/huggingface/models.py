"""transformers models, by task."""

from __future__ import annotations

import contextlib
import inspect
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from transformers import PreTrainedModel

from exporter.errors import UsageError
from exporter.sources.bundle import BATCH, Bundle, Component, Request
from exporter.sources.huggingface import adapters, coverage, spectrograms, tasks, towers
from exporter.sources.huggingface.conditioned import conditioned_bundle, inner_decoder
from exporter.sources.huggingface.decoders import NO_CACHE, NOT_WANTED, decoder_bundle
from exporter.sources.huggingface.defaults import defaults_writer
from exporter.sources.huggingface.encoder_decoders import encoder_decoder_bundle
from exporter.sources.huggingface.examples import Inputs, Processors, make_examples, parameters_of
from exporter.sources.huggingface.genai import genai_bundle
from exporter.sources.huggingface.media import NoExample, has_encoder
from exporter.sources.huggingface.multimodal import multimodal_bundle
from exporter.sources.huggingface.narrow import load_sparingly
from exporter.sources.huggingface.repository import ADAPTER_CONFIG, Repository
from exporter.sources.huggingface.weights import refuse_missing, without_pooler
from exporter.sources.huggingface.wrappers import Forward
from exporter.sources.libraries import MODEL_ERRORS, guessing_inputs
from exporter.sources.samples import placed, token_ids
from exporter.targets import genai


def load_transformers_model(repository: Repository, base: Repository, request: Request) -> Bundle:
    """`base` is `repository` itself, unless that holds only an adapter."""
    config = transformers.AutoConfig.from_pretrained(
        base.location, revision=base.revision, trust_remote_code=request.trust
    )
    model_class, task = tasks.choose_class(config, request.task or adapters.task_of(repository))
    has_adapter = repository.has(ADAPTER_CONFIG)
    options = {"dtype": torch.float32, "trust_remote_code": request.trust}
    model, missing = load_sparingly(model_class, base, **options, **(adapters.WITHOUT_ADAPTER if has_adapter else {}))
    if has_adapter:
        model, missing = adapters.merged(model, missing, repository)
    processors = Processors.load([repository, base], model, request.trust)
    write_defaults = defaults_writer(processors.tokenizer, config)

    def save_side_files(folder: Path) -> None:
        base.copy_side_files(folder)
        repository.copy_side_files(folder, then=write_defaults)
        for component in bundle.components:
            if component.write_config:
                component.write_config(folder / component.file_name)

    if request.pretrained:
        _accept_only_unread(missing, model, processors, request.name)
    bundle = Bundle([Component(Forward(model))])
    if request.infer_inputs:
        chosen = task if request.task or task == tasks.TEXT_TO_AUDIO else None
        if task == tasks.IMAGE_TO_TEXT:
            coverage.require_vision(model)
        with guessing_inputs(model), torch.no_grad():
            kinds = coverage.kinds_of(model, chosen)
            if request.target == genai.NAME:
                bundle = _genai_bundle(model, task, kinds, processors, request.cache)
            else:
                bundle = _bundle(model, task, kinds, processors, request.cache)
        bundle = replace(bundle, notes=[*bundle.notes, *coverage.left_out(model, bundle.components, chosen)])
    return replace(bundle, task=task, model=model, save_side_files=save_side_files)


def single_component(model: PreTrainedModel, target: str) -> Component:
    """One file for a model in memory, so an encoder-decoder stays whole."""
    if target == genai.NAME:
        component = _genai_bundle(model, tasks.task_of(model), coverage.kinds_of(model), Processors()).components[0]
    elif tasks.task_of(model) == tasks.TEXT_GENERATION:
        component = decoder_bundle(model, Processors()).components[0]
    else:
        component = _plain_component(model, Processors())
    coverage.left_out(model, [component], None)
    return component


def _bundle(model: PreTrainedModel, task: str | None, kinds: list[str], processors: Processors, cache: bool) -> Bundle:
    """`kinds` are the inputs besides text that the files have to take."""
    if towers.takes_points(model):
        return Bundle(towers.prompted_components(model, processors))
    if task == tasks.TEXT_TO_AUDIO:
        return _audio_bundle(model, processors, cache)
    if not tasks.generates(model, task):
        return Bundle([_plain_component(model, processors), *towers.towers_of(model, processors)])
    is_prompted = kinds and "input_ids" in parameters_of(model)
    if is_prompted and all(has_encoder(model, kind) for kind in kinds):
        return multimodal_bundle(model, kinds, processors, cache)
    if task == tasks.TEXT_GENERATION or not (kinds or model.config.is_encoder_decoder):
        return decoder_bundle(model, processors, cache)
    if model.config.is_encoder_decoder and cache:
        return encoder_decoder_bundle(model, processors)
    if cache and (inner := inner_decoder(model)):
        return conditioned_bundle(model, inner, processors)
    if is_prompted and not model.config.is_encoder_decoder:
        with contextlib.suppress(NoExample, *MODEL_ERRORS):
            return multimodal_bundle(model, kinds, processors, cache)
    reason = "it does not take its media with a prompt in the usual way" if cache else NOT_WANTED
    return Bundle([_plain_component(model, processors)], notes=[f"{NO_CACHE}: {reason}."])


def _audio_bundle(model: PreTrainedModel, processors: Processors, cache: bool) -> Bundle:
    if spectrograms.FRAMES in parameters_of(model):
        return spectrograms.spectrogram_bundle(model, processors)
    if cache and (inner := inner_decoder(model)):
        return conditioned_bundle(model, inner, processors)
    note = "The file is one call of `forward`. It makes no audio: that takes the further steps of `generate`."
    return Bundle([_plain_component(model, processors)], notes=[note] if model.can_generate() else [])


def _genai_bundle(
    model: PreTrainedModel, task: str | None, kinds: list[str], processors: Processors, cache: bool = True
) -> Bundle:
    if not cache:
        raise UsageError("onnxruntime-genai always passes a cache, so leave out --no-cache.")
    if not tasks.generates(model, task) or model.config.is_encoder_decoder:
        genai.refuse("it is no decoder-only model that generates text")
    if kinds:
        genai.refuse(f"it takes {' and '.join(kinds)}, and only text is supported (--task text-generation)")
    return genai_bundle(model, processors)


def _plain_component(model: PreTrainedModel, processors: Processors) -> Component:
    examples, axes = make_examples(model, processors)
    if "decoder_input_ids" in parameters_of(model) and _needs_decoder_input(model, examples[0]):
        vocabulary_size = model.config.get_text_config(decoder=True).vocab_size
        for length, example in enumerate(examples, 3):
            batch_size = len(next(iter(example.values())))
            example["decoder_input_ids"] = placed(token_ids(vocabulary_size, batch_size, length), model)
        axes["decoder_input_ids"] = {0: BATCH, 1: "decoder_sequence_length"}
    forward = Forward(model)
    forward(**examples[0])
    return Component(forward, kwargs=examples[0], dynamic_axes=axes, examples=examples[1:])


def _needs_decoder_input(model: PreTrainedModel, example: Inputs) -> bool:
    """Classifiers built on an encoder-decoder derive it from `input_ids`."""
    if model.can_generate():
        return True
    try:
        model(**example)
    except ValueError:
        return True
    return False


def _accept_only_unread(missing: list[str], model: PreTrainedModel, processors: Processors, name: str) -> None:
    """Checkpoints leave out weights that only training reads. Those may be missing; no others."""
    if missing != without_pooler(missing) and "add_pooling_layer" in inspect.signature(type(model)).parameters:
        model.pooler = None
        missing = without_pooler(missing)
    if not missing:
        return
    # They stay NaN, so that an input which does reach them cannot get a plausible answer.
    weights = model.state_dict()
    for key in missing:
        weights[key].fill_(torch.nan)
    with guessing_inputs(model), torch.no_grad():
        component = _plain_component(model, processors)
        outputs = component.model(**component.kwargs)
    if any(output.isnan().any() for output in outputs.values()):
        refuse_missing(name, model, missing, "Pass the --task that it was trained for.")
