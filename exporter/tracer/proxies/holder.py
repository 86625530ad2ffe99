"""The base of the proxies that are no tensors but hold one, as the core has to know them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

import torch

Other = TypeVar("Other")


class TensorHolder:
    """One of NumPy's arrays or scalars, which `exporter.numpy_bridge` defines."""

    call_ufunc: ClassVar[Callable[..., object]] = staticmethod(lambda *_, **__: NotImplemented)
    """Takes what `__array_ufunc__` does. It gives NotImplemented to have the sizes among the operands pinned."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def rows(self) -> Sequence[object]:
        """What a loop over it gets."""
        raise NotImplementedError


def held(x: Other) -> Other | torch.Tensor:
    """The tensor of a holder; anything else as it is."""
    return x.tensor if isinstance(x, TensorHolder) else x
