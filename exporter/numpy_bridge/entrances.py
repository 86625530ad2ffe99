"""The places at which values and sizes pass into NumPy and back, where no protocol of NumPy's sees them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from exporter.errors import UnsupportedError
from exporter.numpy_bridge import array, ufuncs
from exporter.numpy_bridge.array import IMPLEMENTATIONS, Function, TracedArray
from exporter.numpy_bridge.operands import numpy_dtype
from exporter.python import frames
from exporter.tracer.aliasing import views
from exporter.tracer.control_flow.regions import retrace_if_rejected
from exporter.tracer.core.context import Context, active, current, handle
from exporter.tracer.core.failures import acts_for_model, is_deliberate
from exporter.tracer.core.shared_arrays import ARRAYS_OF_CONSTANTS, may_be_lent, stop_lending
from exporter.tracer.driver import FlatCall
from exporter.tracer.proxies import metadata, numbers
from exporter.tracer.proxies.convert import read, slot_of, to_tensor
from exporter.tracer.proxies.holder import TensorHolder, held
from exporter.tracer.proxies.sequences import SymbolicList, is_varying
from exporter.tracer.proxies.tensor import TracedTensor, method
from exporter.tracer.rewrite.replacements import REPLACEMENTS
from shape_inference.expr import FLOAT_FUNCTIONS

_MAKERS = (numpy.zeros, numpy.ones, numpy.empty, numpy.full, numpy.eye, numpy.identity, numpy.array, numpy.arange)
_CONSTRUCTORS = (Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor, torch.BoolTensor)
_ON_NUMBERS = (int, float, len, range, operator.index, *(getattr(math, name) for name in FLOAT_FUNCTIONS))


@acts_for_model
def _to_numpy(ctx: Context, x: Tensor, force: bool = False) -> numpy.ndarray | TracedArray:
    """A tensor that depends on no input is a real array, which any code can read."""
    numpy_dtype(x.dtype)
    if ctx.recorder.is_constant(read(ctx, x).value) and may_be_lent(ctx):
        return metadata.to_numpy(ctx, x)
    return TracedArray(to_tensor(ctx, views.alias(ctx, slot_of(ctx, x))))


def _holds_values(x: object) -> bool:
    if type(x) in (list, tuple):
        return any(map(_holds_values, x))  # type: ignore[call-overload]
    return isinstance(x, TensorHolder) or (isinstance(x, TracedTensor) and not _is_constant(x))


def _is_constant(x: Tensor) -> bool:
    return current().recorder.is_constant(handle(read, x).value)


def _follows_sizes() -> bool:
    """Whether the running line gets a traced array of its sizes. If that leads to an error, they are pinned."""
    ctx = current()
    line = (ctx.line, "array")
    ctx.array_lines.add(line)
    return line not in ctx.plan.plain_lines


def _holds_sizes(x: object) -> bool:
    if isinstance(x, SymbolicList):
        return is_varying(x)
    return any(map(_holds_sizes, x)) if type(x) in (list, tuple, torch.Size) else numbers.is_symbolic(x)  # type: ignore[call-overload]


@acts_for_model
def _in_rewritten_code(function: Function, otherwise: Function, /, *args: object, **kwargs: object) -> object:
    """`otherwise` is what the tracer has for the function on numbers, or else the function itself."""
    ctx, given = active.context, (*args, *kwargs.values())
    if ctx is None:
        return function(*args, **kwargs)
    is_on_numbers = otherwise is not function and not any(isinstance(x, numpy.ndarray) for x in args)
    is_wanted = function in _MAKERS and ARRAYS_OF_CONSTANTS in ctx.plan.plain_lines
    if _holds_values(given) or ((is_wanted or (_holds_sizes(given) and not is_on_numbers)) and _follows_sizes()):
        return array.call(function, *args, **kwargs)
    return otherwise(*args, **kwargs)


@acts_for_model
def _ufunc_in_rewritten_code(ufunc: numpy.ufunc, /, *args: object, **kwargs: object) -> object:
    """A tensor has no `__array_ufunc__`, and gets its result back as a tensor."""
    takes_tensor = any(isinstance(x, TracedTensor) for x in args) and len(args) == ufunc.nin and not kwargs
    return ufuncs.call(ufunc, "__call__", *args) if active.context and takes_tensor else ufunc(*args, **kwargs)


def _ufunc(ufunc: numpy.ufunc, method: str, *inputs: object, **options: object) -> object:
    """Also gets the calls in which a size meets a plain array."""
    if not any(isinstance(x, TensorHolder) for x in (*inputs, *options.get("out", ()))) and not _follows_sizes():  # type: ignore[misc]
        return NotImplemented
    return ufuncs.call(ufunc, method, *inputs, **options)  # type: ignore[arg-type]


@acts_for_model
def _from_numpy(x: object) -> Tensor:
    return x.tensor.detach() if type(x) is TracedArray else torch.from_numpy(x)


@acts_for_model
def _on_tensors(function: Function, /, *args: object, **kwargs: object) -> object:
    return function(*map(held, args), **kwargs)


@acts_for_model
def _constructed(kind: Any, otherwise: Function, /, *args: object, **kwargs: object) -> object:
    if len(args) != 1 or type(args[0]) is not TracedArray:
        return otherwise(*args, **kwargs)
    return args[0].tensor.detach().to(torch.get_default_dtype() if kind is Tensor else kind.dtype)


def followed(call: FlatCall) -> FlatCall:
    """`call`, traced again with plain arrays of sizes if it fails with traced ones."""

    @acts_for_model
    def with_arrays(*inputs: Tensor) -> Sequence[Tensor | float]:
        ctx = active.context
        try:
            outputs = call(*inputs)
            if ctx is not None:
                ctx.failures.raise_noted()
        except Exception as error:
            if ctx is not None and isinstance(error, ValueError) and "read-only" in str(error):
                stop_lending(ctx)
            if ctx is not None and not ctx.array_lines <= ctx.plan.plain_lines and _may_be_for_arrays(ctx, error):
                retrace_if_rejected(ctx, error)
                ctx.plan.plain_lines |= ctx.array_lines
                ctx.retracer.now("an array of sizes may have to be a plain one", frames.origin_of_error(error))
            raise
        return outputs

    return with_arrays


def _may_be_for_arrays(ctx: Context, error: Exception) -> bool:
    if ctx.catching.is_probing:
        return False
    return isinstance(error, UnsupportedError) or (ctx.recorder.on_example and not is_deliberate(error))


def open_all() -> None:
    method("numpy")(_to_numpy)
    TensorHolder.call_ufunc = staticmethod(_ufunc)
    for function in IMPLEMENTATIONS:
        otherwise = REPLACEMENTS.get(id(function), function)
        REPLACEMENTS[id(function)] = functools.partial(_in_rewritten_code, function, otherwise)
    for name in ufuncs.ARITHMETIC | ufuncs.TESTS:
        REPLACEMENTS[id(getattr(numpy, name))] = functools.partial(_ufunc_in_rewritten_code, getattr(numpy, name))
    for key in map(id, (*_ON_NUMBERS, math.floor, math.ceil)):
        REPLACEMENTS[key] = functools.partial(_on_tensors, REPLACEMENTS[key])
    for kind in _CONSTRUCTORS:
        REPLACEMENTS[id(kind)] = functools.partial(_constructed, kind, REPLACEMENTS[id(kind)])
    REPLACEMENTS[id(torch.from_numpy)] = _from_numpy
