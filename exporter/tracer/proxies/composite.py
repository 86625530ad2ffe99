"""The base of the proxies for tensors that are traced as several plain ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NoReturn

import torch

from exporter.errors import UnsupportedError
from exporter.tracer.core.context import current
from shape_inference import torch_private


class CompositeTensor(torch.Tensor):
    """A sparse or quantised tensor. Its package takes each call apart before that reaches the dispatcher."""

    kind: ClassVar[str]
    """What to call it in a message."""
    conversion: ClassVar[str]
    """The method that gives a plain tensor."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        _: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        """Having one is what makes PyTorch name this class to the tracer."""
        with torch_private.torch_function_off():
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, op: object, *_: object, **__: object) -> NoReturn:  # type: ignore[override]
        raise UnsupportedError(
            f"{op} got a {cls.kind} tensor where that cannot be traced. Call {cls.conversion}() on it."
        )


def refuse_use(what: str, remedy: str) -> NoReturn:
    """Ends the trace, whatever handlers the model has."""
    ctx = current()
    place = f"{ctx.origin} in `{ctx.origin.module}`" if ctx.origin.module else ctx.origin
    ctx.failures.throw(UnsupportedError(f"{what} at {place} is not supported. {remedy}"))
