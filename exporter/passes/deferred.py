"""Weights that are computed only as they are written, so that no more than one of them is in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from shape_inference import torch_private

_LARGEST_EAGER = 4096
"""In elements."""
_LONGEST_CHAIN = 8


class Deferred(torch.Tensor):
    """Stands for `function(*sources)` and holds no data. Any operator on it computes it afresh."""

    function: Callable[..., torch.Tensor]
    sources: Sequence[torch.Tensor]
    steps: int

    __torch_function__ = torch_private.no_torch_function

    def __new__(cls, function: Any, sources: Sequence[torch.Tensor], shape: Sequence[int], dtype: torch.dtype) -> Any:
        self = torch_private.make_wrapper_subclass(cls, shape, dtype=dtype, device=sources[0].device)
        self.function, self.sources, self.steps = function, sources, _steps(sources)
        return self

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = torch_private.tree_map(_computed, (args, kwargs or {}))
        return op(*args, **kwargs)

    def contiguous(self, memory_format: Any = torch.contiguous_format) -> torch.Tensor:
        return _computed(self).contiguous(memory_format=memory_format)

    def detach(self) -> torch.Tensor:
        return self

    def permute(self, order: Sequence[int]) -> torch.Tensor:  # type: ignore[override]
        return Deferred(lambda x: x.permute(order), [self], [self.shape[axis] for axis in order], self.dtype)

    def numpy(self, *, force: bool = False) -> Any:
        return self.contiguous().numpy(force=force)

    def tolist(self) -> Any:
        return self.contiguous().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.contiguous())


def _steps(sources: Sequence[torch.Tensor]) -> int:
    return 1 + sum(source.steps for source in sources if isinstance(source, Deferred))


def _computed(x: Any) -> Any:
    return _call(x.function, x.sources, x.dtype).to(x.device) if isinstance(x, Deferred) else x


def _call(function: Callable[..., torch.Tensor], sources: Sequence[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    with torch.no_grad():
        return function(*map(_computed, sources)).detach().to(dtype)


def derived(
    function: Callable[..., torch.Tensor], sources: Sequence[torch.Tensor], shape: Sequence[Any], dtype: torch.dtype
) -> torch.Tensor:
    """`function(*sources)`, put off if it is large."""
    if torch.Size(shape).numel() <= _LARGEST_EAGER or not sources or _steps(sources) > _LONGEST_CHAIN:
        return _call(function, sources, dtype)
    return Deferred(function, sources, shape, dtype)


def originals(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The tensors whose data these hold or are computed from."""
    for tensor in tensors:
        yield from originals(tensor.sources) if isinstance(tensor, Deferred) else [tensor]
