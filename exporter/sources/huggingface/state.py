"""What a decoder carries from step to step, as named tensors. It is read off the cache that a real step returns."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from exporter.sources.bundle import BATCH
from exporter.sources.huggingface.examples import Inputs, parameters_of
from exporter.sources.huggingface.kept import Place, places_of_state, step_with_kept
from exporter.sources.huggingface.windows import with_whole_past

PAST = "past_key_values"
PRESENT = "present"
PAST_LENGTH = "past_sequence_length"

Path = tuple[str | int, ...]
"""Attribute names, keys and indices, from the cache down to a tensor or a number."""

_KEYS_AND_VALUES = {"keys": "key", "values": "value"}
_CONTAINERS = ("layers", "modules", "self_attention_cache")


class NoCache(Exception):
    """Says why a model's state cannot be passed as tensors."""


@dataclass(frozen=True)
class Slot:
    """One tensor of the state."""

    path: Path
    example: torch.Tensor
    axes: dict[int, str]
    """The batch, and the axes that grow."""

    def at_start(self, batch_size: int) -> torch.Tensor:
        sizes = {axis: batch_size if name == BATCH else 0 for axis, name in self.axes.items()}
        return self.example.new_zeros([sizes.get(axis, size) for axis, size in enumerate(self.example.shape)])


@dataclass(frozen=True)
class Passing:
    """How a model's cache gets from one step to the next."""

    keyword: str
    """The name under which `forward` takes it."""
    places: tuple[Place, ...] | None = None
    """For a model that does not return it, the attributes in which modules keep further state."""

    def step(self, model: PreTrainedModel, tokens: Inputs, cache: Any) -> tuple[torch.Tensor, Any]:
        """The logits and the next cache. The first step is given None."""
        if self.places is not None:
            return step_with_kept(model, self.keyword, self.places, tokens, cache)
        outputs = model(**tokens, **{self.keyword: cache}, use_cache=True, return_dict=True)
        return outputs.logits, outputs[self.keyword]


@dataclass(frozen=True)
class Layout:
    """How to turn a model's cache into tensors and back."""

    passing: Passing
    template: object
    slots: dict[str, Slot]
    """By the name of the file's input."""
    counters: tuple[Path, ...] = ()
    """The numbers in it that count the tokens so far."""
    is_plain: bool = True
    """Whether it is just a key and a value for each layer."""
    evicts: bool = False
    """Whether the layers have to apply their windows, since the mask does not."""

    @property
    def keeps_tokens(self) -> bool:
        """Whether some tensor has an entry for each earlier token."""
        return any(PAST_LENGTH in slot.axes.values() for slot in self.slots.values())

    def at_start(self, batch_size: int) -> Inputs:
        """The state before the first token: zeros, and nothing along the axes that grow."""
        return {name: slot.at_start(batch_size) for name, slot in self.slots.items()}

    def cache(self, inputs: Inputs, new_tokens: int) -> object:
        """A cache with the past among `inputs`. Layers write into their states, so those are copies."""
        values: dict[Path, object] = {slot.path: inputs[name].clone() for name, slot in self.slots.items()}
        for path in self.counters:
            length, old = self._past_length(inputs, new_tokens), _at(self.template, path)
            values[path] = old.new_full((), length) if isinstance(old, torch.Tensor) else length
        return _rebuilt(self.template, values, self.evicts)

    def present(self, cache: object) -> Inputs:
        return {as_present(name): _at(cache, slot.path) for name, slot in self.slots.items()}

    def _past_length(self, inputs: Inputs, new_tokens: int) -> int:
        for name, slot in self.slots.items():
            for axis, label in slot.axes.items():
                if label == PAST_LENGTH:
                    return inputs[name].shape[axis]
        return inputs["attention_mask"].shape[1] - new_tokens if "attention_mask" in inputs else 0


def cache_keyword(model: PreTrainedModel) -> str:
    """The usual name of the parameter, which changed during transformers 5."""
    return "cache" if "cache" in parameters_of(model) else PAST


def is_past(name: str) -> bool:
    return name.startswith("past_")


def as_present(name: str) -> str:
    return name.replace(PAST, PRESENT, 1) if name.startswith(PAST) else name.replace("past", PRESENT, 1)


def as_past(outputs: Mapping[str, torch.Tensor]) -> Inputs:
    """The state that one step returned, named as the next step takes it."""
    return {
        name.replace(PRESENT, PAST if name.startswith(f"{PRESENT}.") else "past", 1): tensor
        for name, tensor in outputs.items()
        if name.startswith(PRESENT)
    }


def find_layout(model: PreTrainedModel, short: Inputs, long: Inputs) -> Layout:
    """Compares the caches after two prompts, of two rows and of one."""
    passing, cache = _cache_after(model, short)
    leaves = dict(_leaves(cache))
    tensors = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, torch.Tensor) and leaf.dim() > 1}
    slots = {
        _name(path): Slot(path, tensor, {0: BATCH, tensor.dim() - 2: PAST_LENGTH})
        for path, tensor in tensors.items()
        if path[-1] in _KEYS_AND_VALUES
    }
    if (
        slots
        and all(slot.example.shape[-2] <= short["input_ids"].shape[1] for slot in slots.values())
        and type(cache) is DynamicCache
        and {*map(type, cache.layers)} <= {DynamicLayer, DynamicSlidingWindowLayer}
    ):
        return Layout(passing, cache, slots)

    others = dict(_leaves(passing.step(model, long, None)[1]))
    if others.keys() != leaves.keys():
        raise NoCache("what its cache holds depends on the length of the prompt")
    lengths = (short["input_ids"].shape[1], long["input_ids"].shape[1])
    counters = []
    for path, leaf in leaves.items():
        pair = (torch.as_tensor(leaf), torch.as_tensor(others[path]))
        if pair[0].dim() == 0 and (pair[0].item(), pair[1].item()) == lengths:
            counters.append(path)
        elif pair[0].dim() == 0 and not torch.equal(*pair):
            raise NoCache(f"its cache holds a number that changes, {'.'.join(map(str, path))}")
        elif pair[0].dim() and pair[0].shape != (0,) and _name(path) not in slots:
            slots[_name(path)] = Slot(path, pair[0], _axes(_name(path), *pair, lengths))
    if not slots:
        raise NoCache("its cache holds no tensors")
    return Layout(passing, cache, slots, tuple(counters), is_plain=False)


def _cache_after(model: PreTrainedModel, prompt: Inputs) -> tuple[Passing, Any]:
    """The result that `forward` also takes, or else what it leaves in a cache that it is lent."""
    outputs = model(**prompt, use_cache=True, return_dict=True)
    for name in parameters_of(model):
        if name in outputs.keys() - prompt.keys() and not isinstance(outputs[name], torch.Tensor):
            return Passing(name), outputs[name]
    if (keyword := cache_keyword(model)) not in parameters_of(model):
        raise NoCache("it takes none")
    passing = Passing(keyword, tuple(places_of_state(model, keyword, prompt)))
    return passing, passing.step(model, prompt, None)[1]


def _axes(name: str, short: torch.Tensor, long: torch.Tensor, lengths: tuple[int, int]) -> dict[int, str]:
    known = {(2, 1): BATCH, lengths: PAST_LENGTH}
    pairs = enumerate(zip(short.shape, long.shape))
    return {axis: known.get(pair, f"{name.replace('.', '_')}_length") for axis, pair in pairs if pair[0] != pair[1]}


def _name(path: Path) -> str:
    """Such as `past_key_values.3.key` and `past_conv.3`."""
    numbers = [str(step) for step in path if isinstance(step, int)]
    words = [step.removesuffix("_states") for step in path if isinstance(step, str) and step not in _CONTAINERS]
    if len(words) == len(numbers) == 1 and words[0] in _KEYS_AND_VALUES:
        return f"{PAST}.{numbers[0]}.{_KEYS_AND_VALUES[words[0]]}"
    return ".".join([f"past_{'_'.join(words) or 'state'}", *(numbers[:1] if numbers[1:] == ["0"] else numbers)])


def _children(holder: object) -> dict[Any, Any]:
    if isinstance(holder, dict):
        return holder
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder))
    if isinstance(holder, torch.Tensor | PreTrainedConfig) or callable(holder):
        return {}
    return getattr(holder, "__dict__", {})


def _at(holder: Any, path: Path) -> Any:
    return functools.reduce(lambda parent, step: _children(parent)[step], path, holder)


def _leaves(holder: object, path: Path = ()) -> Iterator[tuple[Path, torch.Tensor | int]]:
    if isinstance(holder, torch.Tensor | int):
        yield path, holder
    for step, child in _children(holder).items():
        yield from _leaves(child, (*path, step))


def _rebuilt(holder: Any, values: Mapping[Path, object], evicts: bool, path: Path = ()) -> object:
    """A copy that shares nothing which a step changes, with other values at these paths."""
    if path in values:
        return values[path]
    if isinstance(holder, torch.Tensor):
        return holder.clone()
    children = {step: _rebuilt(child, values, evicts, (*path, step)) for step, child in _children(holder).items()}
    if isinstance(holder, list | tuple):
        return type(holder)(children.values())
    if not children and not isinstance(holder, dict):
        return holder
    own_class: type = type(holder)
    rebuilt = copy.copy(holder) if isinstance(holder, dict) else object.__new__(with_whole_past(own_class, evicts))
    _children(rebuilt).update(children)
    return rebuilt
