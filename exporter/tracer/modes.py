"""The two modes through which PyTorch hands its calls to the tracer."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from exporter.ir.operators import in_schema_order
from exporter.python import stepping
from exporter.tracer.core.context import Context, active, handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.dispatch import caught_errors, indexing, routing, torch_functions  # noqa: F401  (`indexing` adds its methods)
from exporter.tracer.dispatch.substitutes import FINDERS
from exporter.tracer.proxies.metadata import QUERIES
from exporter.tracer.proxies.sequences import SymbolicList, Unmaterialized
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

_COMPILED = (BuiltinFunctionType, MethodDescriptorType)
_PLAIN_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})
"""Such a function runs none of the model's code for such tensors, and so needs no stepping through."""


@contextlib.contextmanager
def intercepting(ctx: Context) -> Iterator[None]:
    """Traces what this thread does with PyTorch."""
    dispatch_mode, function_mode = _DispatchMode(), _FunctionMode(ctx)
    with torch.no_grad(), torch_private.below_autograd(), function_mode, dispatch_mode:
        ctx.interception.modes = torch_private.Interception.now(dispatch_mode, function_mode)
        active.context = ctx
        try:
            yield
        finally:
            active.context = ctx.interception.modes = None


class _DispatchMode(torch_private.DispatchMode):
    """Sits below autograd, and gets every operator, composites such as `linear` and `lstm` whole."""

    def __torch_dispatch__(self, op: OpOverload, _: object, args: Any = (), kwargs: Any = None) -> object:
        if op in QUERIES:
            return handle(QUERIES[op], *args, **(kwargs or {}))
        return handle(_dispatch, op, in_schema_order(op, args, kwargs))


def _dispatch(ctx: Context, op: OpOverload, args: tuple[object, ...]) -> object:
    try:
        return torch_private.with_conjugates(routing.dispatch, ctx, op, args)
    except (RuntimeError, IndexError) as error:
        if not ctx.recorder.on_example and caught_errors.must_fail(ctx, op, args):
            ctx.failures.certain[id(error)] = error
        raise


class _FunctionMode(TorchFunctionMode):
    """Gets what PyTorch settles before its dispatcher, such as indexing and `torch.tensor`."""

    def __init__(self, ctx: Context) -> None:
        super().__init__()
        self._ctx = ctx
        self._handlers = torch_functions.handlers()

    @acts_for_model
    def __torch_function__(self, func: Callable[..., object], types: Any, args: Any = (), kwargs: Any = None) -> object:
        ctx, kwargs = self._ctx, kwargs or {}
        was_stepping = type(func) in _COMPILED and _PLAIN_TENSORS.issuperset(types) and stepping.switch(False)
        if torch_private.any_autocast_enabled() or ctx.autocast:
            ctx.autocast = next(filter(torch.is_autocast_enabled, ("cpu", "cuda")), None)
        try:
            for find in FINDERS:
                if (substitute := find(func, types)) is not None:
                    result = ctx.interception.resume(functools.partial(substitute, func, *args, **kwargs))
                    if result is not NotImplemented:
                        return result
            if (handler := self._handlers.get(func)) is not None:
                result = handle(handler, *args, **kwargs)
                if result is not NotImplemented:
                    return result
            return func(*args, **kwargs)
        except Unmaterialized as error:
            ctx.failures.forget(error)
            return func(*map(_materialized, args), **{name: _materialized(arg) for name, arg in kwargs.items()})
        finally:
            if was_stepping:
                stepping.switch(True)
            ctx.sentinels.require_redeemed()


def _materialized(arg: object) -> object:
    return list(arg) if isinstance(arg, SymbolicList) else arg
