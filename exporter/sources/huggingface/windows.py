"""Layers of a cache that keep every key and value, as consumers expect, also where the model has a sliding window."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

import torch
from transformers import PreTrainedConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

_CONFIG_FIELDS = ("sliding_window", "attention_chunk_size")


class WholePast:
    """Mixed into a layer of keys and values. Attention sees them all, and the mask applies any window."""

    keys: torch.Tensor | None
    is_sliding = False
    _layer_type = None  # or transformers would register the mixed class
    update = DynamicLayer.update
    get_mask_sizes = DynamicLayer.get_mask_sizes

    def get_seq_length(self) -> int:
        """That of an axis, even if the batch is empty."""
        return 0 if self.keys is None or self.keys.dim() == 1 else self.keys.shape[-2]


class WindowedPast(WholePast):
    """Attention sees only what the model's own layer would not have evicted."""

    sliding_window: int
    is_sliding = True

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_: object, **__: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start = self._evicted()
        keys, values = super().update(keys, values)
        return keys[..., start:, :], values[..., start:, :]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_seq_length() - self._evicted() + query_length, self._evicted()

    def _evicted(self) -> int:
        return max(self.get_seq_length() - self.sliding_window + 1, 0)


def has_window(layer_class: type) -> bool:
    return getattr(layer_class, "update", None) is DynamicSlidingWindowLayer.update


@functools.cache
def with_whole_past(layer_class: type, evicts: bool = False) -> type:
    """Any other class than a standard layer of keys and values stays as it is."""
    if getattr(layer_class, "update", None) is not DynamicLayer.update and not has_window(layer_class):
        return layer_class
    mixin = WindowedPast if evicts and has_window(layer_class) else WholePast
    return type(layer_class.__name__, (mixin, layer_class), {})


@contextlib.contextmanager
def narrowed(config: PreTrainedConfig, layers: list[DynamicLayer], window: int) -> Iterator[None]:
    """Gives the mask and the layers a window that a short prompt outgrows."""
    places = [(holder, name) for holder in (config, *layers) for name in _CONFIG_FIELDS if getattr(holder, name, None)]
    with contextlib.ExitStack() as stack:
        for holder, name in places:
            stack.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, window)
        yield
