"""What rewritten code calls in place of a compiled function."""

from __future__ import annotations

import functools
import itertools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy
import torch

from exporter.python import frames, objects
from exporter.tracer.control_flow import cached_calls
from exporter.tracer.core import effects
from exporter.tracer.core.context import active
from exporter.tracer.core.failures import acts_for_model, may_be_rejection
from exporter.tracer.proxies import numbers, tables
from exporter.tracer.proxies.operations import pin
from exporter.tracer.proxies.text import Text
from exporter.tracer.rewrite import list_slots, varying_calls
from shape_inference import Number, torch_private

Function = Callable[..., Any]

REPLACEMENTS: dict[int, Function] = {}
"""By the id of the original."""
_METHODS = (types.MethodType, types.BuiltinMethodType)
CHAIN_FROM_ITERABLE = itertools.chain.from_iterable
"""Each use of that name makes a new object."""


def replaces(*originals: Function) -> Callable[[Function], None]:
    """The decorated function takes the original first, and returns NotImplemented to leave a call to it."""

    def register(function: Function) -> None:
        for original in originals:
            REPLACEMENTS[id(original)] = functools.partial(_call, acts_for_model(function), original)

    return register


@acts_for_model
def _call(function: Function, original: Function, /, *args: object, **kwargs: object) -> object:
    result = NotImplemented if active.context is None else function(original, *args, **kwargs)
    return original(*args, **kwargs) if result is NotImplemented else result


def callee(function: Function) -> Function:
    """What rewritten code calls in place of `function`."""
    if active.context is not None and (type(function) in _METHODS or function is numpy.random.seed):
        function = active.context.session.surroundings.diverted(function)
    if cached_calls.is_cached(function):
        return functools.partial(cached_calls.call, function)
    if type(function) is types.BuiltinFunctionType and function == CHAIN_FROM_ITERABLE:
        function = CHAIN_FROM_ITERABLE
    if id(function) in REPLACEMENTS:
        return REPLACEMENTS[id(function)]
    if list_slots.reads_memory(function):
        return functools.partial(list_slots.call, function)
    if type(function) is not types.BuiltinFunctionType:
        return functools.partial(_call_compiled, function) if _is_compiled(function) else function
    if active.context is not None and (dated := varying_calls.for_dates(function)):
        return dated
    if type(function.__self__) is torch.Size and function == function.__self__.numel:
        return functools.partial(math.prod, function.__self__)
    return tables.method(function) or functools.partial(_call_compiled, function)


def _is_compiled(function: object) -> bool:
    """Whether it is a compiled class or an unbound method of one."""
    if type(function) is type:
        return objects.compiled_base(function) is function and not issubclass(function, BaseException | super)
    return type(function) is types.MethodDescriptorType


@acts_for_model
def _call_compiled(function: Function, /, *args: object, **kwargs: object) -> object:
    """Compiled code may insist on real numbers. Truth values are then explored, and failing that numbers pinned."""
    effects.refuse_unaudited(function)
    while True:
        try:
            return function(*args, **kwargs)
        except (TypeError, RuntimeError) as error:
            roles = {frames.role_of(entry.tb_frame) for entry in frames.traceback_of(error)}
            if roles != {frames.Role.PLUMBING} or not may_be_rejection(error):
                raise
            leaves, structure = torch_private.tree_flatten((args, kwargs))
            proxies = [x for x in leaves if numbers.is_symbolic(x) or type(x) is Text]
            if not proxies:
                raise
        chosen = {id(x) for x in [x for x in proxies if isinstance(x, bool)] or proxies}
        leaves = [_made_plain(x, f"{function.__name__}()") if id(x) in chosen else x for x in leaves]
        args, kwargs = torch_private.tree_unflatten(leaves, structure)


def _made_plain(x: object, user: str) -> object:
    return x.plain() if type(x) is Text else pin(numbers.expression(x), user)


def number_of(x: object) -> Number:
    """An expression or plain number for what Python would convert to a number."""
    return numbers.expression(x.item() if isinstance(x, torch.Tensor) else x)
