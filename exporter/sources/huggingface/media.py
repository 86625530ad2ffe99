"""Images and audio for a prompt, and the prompt that holds their placeholder tokens."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from exporter.errors import UsageError
from exporter.parity.reference import Args, FunctionMode, Kwargs
from exporter.sources.bundle import BATCH, DynamicAxes
from exporter.sources.huggingface.coverage import AUDIO, IMAGE, remedies_for_media
from exporter.sources.huggingface.examples import Inputs, Processors, parameters_of
from exporter.sources.huggingface.media_examples import AUDIO_MASKS, examples_from, sources_for
from exporter.sources.libraries import MODEL_ERRORS

_TOKEN_TYPES = {IMAGE: 1, AUDIO: 3}
_NO_TOKEN = -1


class NoExample(UsageError):
    """The model accepts none of the images or sounds that were made for it."""


class MediaEncoder(torch.nn.Module):
    """Gives one row of features for each placeholder token, in their order."""

    def __init__(self, model: PreTrainedModel, kind: str) -> None:
        super().__init__()
        self.model, self.kind = model, kind
        self.method = f"get_{kind}_features"
        self.is_on_base = hasattr(model.base_model, self.method)
        self.passes = list(inspect.signature(getattr(self._owner(), self.method)).parameters)
        self.row_mask: str | None = None
        """The input that tells the rows from padding, if the model applies that after its encoder."""

    def _owner(self) -> PreTrainedModel:
        return self.model.base_model if self.is_on_base else self.model

    def _features(self, inputs: Inputs) -> torch.Tensor:
        passed = {name: tensor for name, tensor in inputs.items() if name in self.passes}
        features = getattr(self._owner(), self.method)(**passed, return_dict=True).pooler_output
        return features if isinstance(features, torch.Tensor) else torch.cat(features)

    def _rows(self, features: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        return features[inputs[self.row_mask]] if self.row_mask else features.reshape(-1, features.shape[-1])

    def try_out(self, example: Inputs) -> torch.Tensor:
        """The example's rows. It also shows which input is the `row_mask`."""
        features = self._features(example)
        masks = (name for name in AUDIO_MASKS if name in example and name not in self.passes)
        self.row_mask = next((name for name in masks if example[name].shape == features.shape[:-1]), None)
        return self._rows(features, example)

    def takes(self, name: str) -> bool:
        return name in self.passes or name == self.row_mask

    def forward(self, **inputs: torch.Tensor) -> Inputs:
        return {f"{self.kind}_features": self._rows(self._features(inputs), inputs)}


@dataclass(frozen=True, eq=False)
class Medium:
    """Images or audio, as one model takes them."""

    kind: str
    encoder: MediaEncoder | None
    """Some models have no method for the features alone."""
    token: int
    """The placeholder."""
    is_token_ours: bool
    examples: list[Inputs]
    """Of one item, of one of another size, and of two."""
    features: torch.Tensor
    """A row for each placeholder of the first example. A model that needs no placeholders has none."""
    note: str | None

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


class _LastRows(FunctionMode):
    """Keeps the latest result that is as wide as the embeddings."""

    def __init__(self, table: torch.Tensor) -> None:
        super().__init__()
        self.rows, self.width = table[:0], table.shape[1:]

    def call(self, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.shape[-1:] == self.width:
            self.rows = result.reshape(-1, *self.width)
        return result


def has_placeholders(model: PreTrainedModel, kind: str) -> bool:
    return bool(_token_fields(model, kind))


def has_encoder(model: PreTrainedModel, kind: str) -> bool:
    has_features = any(hasattr(owner, f"get_{kind}_features") for owner in (model, model.base_model))
    return has_features and has_placeholders(model, kind)


def _token_fields(model: PreTrainedModel, kind: str) -> list[str]:
    return [field for suffix in ("id", "index") if hasattr(model.config, field := f"{kind}_token_{suffix}")]


def _placeholder(model: PreTrainedModel, kind: str) -> tuple[int, bool]:
    """The token, and whether it is ours: where the config leaves it open, one is put there for PyTorch to find."""
    if not (fields := _token_fields(model, kind)):
        return _NO_TOKEN, False
    if stated := [token for field in fields if (token := getattr(model.config, field)) is not None]:
        return stated[0], False
    token = len(model.get_input_embeddings().weight) - _TOKEN_TYPES[kind]
    for holder in (model.config, *model.modules()):
        if hasattr(holder, fields[0]):
            setattr(holder, fields[0], token)
    return token, True


def find_medium(model: PreTrainedModel, kind: str, processors: Processors) -> Medium:
    """With the first of the examples that the model accepts."""
    encoder, errors = MediaEncoder(model, kind) if has_encoder(model, kind) else None, []
    token, is_ours = _placeholder(model, kind)
    for source in sources_for(model, kind, processors):
        try:
            examples = examples_from(source, model, kind)
            features = encoder.try_out(examples[0]) if encoder else _rows_in_forward(model, token, examples[0])
        except MODEL_ERRORS as error:
            errors.append(error)
        else:
            is_misfit = source is not processors and (processors.image if kind == IMAGE else processors.audio)
            note = f"The model fails on what the saved {kind} processor makes, so the examples follow its config."
            return Medium(kind, encoder, token, is_ours, examples, features, note if is_misfit else None)
    raise NoExample(
        f"In PyTorch, {type(model).__name__} gives no features for any {kind} example made from its processor or "
        f"config ({type(errors[0]).__name__}: {errors[0]}). Check that those files fit the weights. "
        + remedies_for_media(model)
    ) from errors[0]


def _rows_in_forward(model: PreTrainedModel, token: int, example: Inputs) -> torch.Tensor:
    """Given too few placeholders, a model stops once it has the features. It must then take one for each row."""
    table = model.get_input_embeddings().weight

    def run(count: int) -> int:
        """How many tokens the model adds to the prompt."""
        ids = torch.tensor([[1, *[token] * count, 1]], device=table.device)
        return model(input_ids=ids, attention_mask=torch.ones_like(ids), **example).logits.shape[1] - ids.shape[1]

    if token == _NO_TOKEN:
        if not run(0):
            raise ValueError("it has no placeholder for its media, and adds no tokens for them")
        return table[:0]
    last = _LastRows(table)
    try:
        with last:
            run(2)
    except MODEL_ERRORS:
        run(len(last.rows))
        return last.rows
    raise ValueError("its placeholders do not stand for rows of features")


def prompt_with(model: PreTrainedModel, media: Sequence[Medium], text: torch.Tensor) -> Inputs:
    """One row: a little of the text, the placeholders of each medium's first example, and more of the text."""
    words = text[~torch.isin(text, text.new_tensor([medium.token for medium in media]))]
    parts = [(words[:2] if media else words, 0)]
    for medium in media:
        start, end = (words.new_tensor(_boundary(model, medium.kind, side)) for side in ("start", "end"))
        placeholders = words.new_full([len(medium.features)], medium.token)
        parts += [(start, 0), (placeholders, _TOKEN_TYPES[medium.kind]), (end, 0), (words[2:], 0)]
    ids = torch.cat([part for part, _ in parts])[None]
    types = torch.cat([torch.full_like(part, number) for part, number in parts])[None]
    prompt = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    prompt |= {name: types.clone() for name in parameters_of(model) if is_token_type(name)}
    return prompt | {name: tensor for medium in media for name, tensor in medium.examples[0].items()}


def _boundary(model: PreTrainedModel, kind: str, side: str) -> list[int]:
    """The token before or after the placeholders, if the config names one."""
    token = getattr(model.config, f"{kind}_{side}_token_id", None)
    return [token] if isinstance(token, int) and token < len(model.get_input_embeddings().weight) else []


def is_token_type(name: str) -> bool:
    return name.endswith("token_type_ids")
