"""The items of a list that holds both integers and tensors of one integer, as one for `torch.tensor` may."""

from __future__ import annotations

from typing import NamedTuple

import torch

from exporter.tracer.proxies import numbers


class Tagged(NamedTuple):
    """Either kind of item, in one form."""

    value: torch.Tensor
    is_tensor: int

    def plain(self) -> object:
        return self.value if self.is_tensor else self.value.item()


def is_integer(item: object) -> bool:
    if isinstance(item, torch.Tensor):
        return item.dtype == torch.int64 and item.dim() == 0
    return isinstance(item, int) and numbers.eager_type(item) is int


def tagged(item: object) -> object:
    """Anything but an integer stays as it is."""
    if not is_integer(item):
        return item
    return Tagged(item, 1) if isinstance(item, torch.Tensor) else Tagged(torch.tensor(item), 0)
