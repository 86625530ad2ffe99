"""The tensor subclass that a model computes with while it is traced."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from exporter.errors import UnsupportedError
from exporter.python import frames
from exporter.tracer import numbers
from exporter.tracer.memory import Slot
from exporter.tracer.session import active
from shape_inference import torch_private

METHODS: dict[str, Callable[..., Any]] = {}
"""Tensor methods that PyTorch settles before its dispatcher. Each takes the tracer and the tensor."""


class Traced(torch.Tensor):
    """Holds no data or sizes of its own: PyTorch's C++ asks for those through the dispatcher, so each read is seen."""

    held: Slot
    token: Any
    __torch_function__ = torch_private.no_torch_function

    @staticmethod
    def __new__(cls: Any, slot: Slot, token: Any) -> Any:
        value, real, *_ = slot.held
        device = torch.device("cpu") if value.is_list else real.device
        made = torch_private.make_opaque_tensor(cls, value.dtype, device)
        made.held, made.token = slot, token
        return made

    def __init__(self, slot: Slot, token: Any) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Reached only where no tracer listens: in another thread, or after the export."""
        args, kwargs = torch_private.tree_map(_untraced, (args, kwargs or {}))
        return op(*args, **kwargs)

    @property
    def shape(self) -> Any:  # type: ignore[override]
        if self.held.held.value.shape is None and frames.is_followed_by_constant_subscript(sys._getframe(1)):
            return _Sizes(self)
        return self.size()

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return self.dim()

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        self.set_data(other)  # type: ignore[attr-defined]

    def __bool__(self) -> bool:
        truth = self.item() != 0
        if not numbers.is_symbolic(truth):
            return truth
        return active.tracer.decide(numbers.expression(truth), sys._getframe(1))  # type: ignore[union-attr]

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.is_floating_point():
            raise TypeError("only integer tensors of a single element can be converted to an index")
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else repr(self)

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        with torch_private.dispatch_off(), torch_private.torch_function_off():
            return repr(self.held.held.real)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)


class _Sizes:
    """`x.shape` in `x.shape[-1]`, which does not need the rank."""

    def __init__(self, tensor: Traced) -> None:
        self._tensor = tensor

    def __getitem__(self, axis: int) -> int:
        return self._tensor.size(axis)


def _untraced(x: Any) -> Any:
    if not isinstance(x, Traced):
        return numbers.expression(x)
    if x.token.is_tracing:
        x.token.refusal = UnsupportedError(
            "The model hands tensors to another thread, where they cannot be traced. Do that work in the calling one."
        )
        raise x.token.refusal
    return x.held.held.real


def method(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give `Traced` these methods. Plain tensors get them too, through the function mode."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for name in names:
            METHODS[name] = function
            setattr(Traced, name, _as_method(name, function))
        return function

    return register


def _as_method(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Traced, *args: Any, **kwargs: Any) -> Any:
        if active.tracer is None:
            return getattr(_untraced(self), name)(*args, **kwargs)
        return active.tracer.handle(function, self, *args, **kwargs)

    return call
