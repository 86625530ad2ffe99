"""Weights that are computed only as they are written, so that no more than one of them is in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch

from shape_inference import Shape, torch_private

_LARGEST_EAGER = 4096
"""In elements."""
_LONGEST_CHAIN = 8


class Deferred(torch.Tensor):
    """A lazy tensor: it stands for `function(*sources)` and holds no data. Any operator on it computes it afresh."""

    function: Callable[..., torch.Tensor]
    sources: Sequence[torch.Tensor]
    steps: int

    __torch_function__ = torch_private.no_torch_function

    def __new__(
        cls,
        function: Callable[..., torch.Tensor],
        sources: Sequence[torch.Tensor],
        shape: Sequence[int],
        dtype: torch.dtype,
    ) -> Deferred:
        self: Deferred = torch_private.make_wrapper_subclass(cls, shape, dtype=dtype, device=sources[0].device)
        self.function, self.sources, self.steps = function, sources, _steps(sources)
        return self

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        op: torch_private.OpOverload,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        args, named = torch_private.tree_map(_computed, (args, kwargs or {}))
        return op(*args, **named)

    def contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> torch.Tensor:
        return _computed(self).contiguous(memory_format=memory_format)

    def detach(self) -> torch.Tensor:
        return self

    def permute(self, order: Sequence[int]) -> torch.Tensor:  # type: ignore[override]
        return Deferred(lambda x: x.permute(order), [self], [self.shape[axis] for axis in order], self.dtype)

    def select(self, axis: int, index: int) -> torch.Tensor:  # type: ignore[override]
        shape = [*self.shape[:axis], *self.shape[axis + 1 :]]
        return Deferred(lambda x: x.select(axis, index), [self], shape, self.dtype)

    def numpy(self, *, force: bool = False) -> np.ndarray:
        return self.contiguous().numpy(force=force)

    def tolist(self) -> list[Any]:
        return self.contiguous().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.contiguous())


def _steps(sources: Sequence[torch.Tensor]) -> int:
    return 1 + sum(source.steps for source in sources if isinstance(source, Deferred))


def _computed(x: torch.Tensor) -> torch.Tensor:
    return _call(x.function, x.sources, x.dtype).to(x.device) if isinstance(x, Deferred) else x


def _call(function: Callable[..., torch.Tensor], sources: Sequence[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    with torch.no_grad():
        return function(*map(_computed, sources)).detach().to(dtype)


def derived(
    function: Callable[..., torch.Tensor], sources: Sequence[torch.Tensor], shape: Shape, dtype: torch.dtype
) -> torch.Tensor:
    """`function(*sources)`, put off if it is large. Its shape is constant."""
    sizes = cast(tuple[int, ...], shape)
    if torch.Size(sizes).numel() <= _LARGEST_EAGER or not sources or _steps(sources) > _LONGEST_CHAIN:
        return _call(function, sources, dtype)
    return Deferred(function, sources, sizes, dtype)


def originals(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The tensors whose data these hold or are computed from."""
    for tensor in tensors:
        if isinstance(tensor, Deferred):
            yield from originals(tensor.sources)
        else:
            yield tensor
