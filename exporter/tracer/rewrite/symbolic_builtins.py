"""Versions of Python's, NumPy's and PyTorch's compiled functions that keep symbolic numbers symbolic."""

from __future__ import annotations

import functools
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch

from exporter.python import frames
from exporter.tracer.control_flow import iteration
from exporter.tracer.core.context import handle
from exporter.tracer.dispatch import torch_functions
from exporter.tracer.proxies import arithmetic, numbers
from exporter.tracer.proxies.sequences import Varying
from exporter.tracer.proxies.text import Text
from exporter.tracer.rewrite import identity, varying_calls
from exporter.tracer.rewrite.replacements import Function, callee, number_of, replaces
from shape_inference import Expr, Number, algebra, kind_of, torch_private
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.expr import FLOAT_FUNCTIONS

for _original, _replacement in varying_calls.REPLACEMENTS.items():
    replaces(_original)(_replacement)


@replaces(warnings.warn)
def _warn(original: Function, message: object, category: object = None, stacklevel: int = 1, **rest: object) -> None:
    """Two frames of ours lie between the caller and the warning."""
    original(message.shown if type(message) is Text else message, category, stacklevel + 2, **rest)


def _on_numbers(function: Callable[..., Number], *arities: int) -> Function:
    def replacement(_: Function, *args: object, **kwargs: object) -> float:
        if kwargs or len(args) not in arities or not all(isinstance(x, torch.Tensor | int | float) for x in args):
            return NotImplemented
        operands = list(map(number_of, args))
        return numbers.wrap(function(*operands)) if any(isinstance(x, Expr) for x in operands) else NotImplemented

    return replacement


def _index(x: Number) -> Number:
    if kind_of(x) is float:
        raise TypeError("'float' object cannot be interpreted as an integer")
    return algebra.to_int(x)


replaces(int)(_on_numbers(functools.partial(arithmetic.rounded, "trunc"), 1))
replaces(operator.index)(_on_numbers(_index, 1))
replaces(float)(_on_numbers(algebra.to_float, 1))
replaces(math.pow)(_on_numbers(arithmetic.float_power, 2))
replaces(math.fabs)(_on_numbers(lambda x: algebra.absolute(algebra.to_float(x)), 1))
replaces(math.isqrt)(_on_numbers(lambda x: arithmetic.whole_root(_index(x)), 1))
replaces(math.isnan)(_on_numbers(lambda x: algebra.ne(x, x), 1))
replaces(math.isinf)(_on_numbers(lambda x: algebra.eq(algebra.absolute(algebra.to_float(x)), math.inf), 1))
replaces(math.isfinite)(_on_numbers(arithmetic.is_finite, 1))
for _name in FLOAT_FUNCTIONS:
    replaces(getattr(math, _name))(_on_numbers(functools.partial(arithmetic.float_function, _name), 1))
for _name in ("floor", "ceil", "trunc"):
    replaces(getattr(math, _name))(_on_numbers(functools.partial(arithmetic.rounded, _name), 1))
replaces(math.log)(_on_numbers(arithmetic.logarithm, 1, 2))


@replaces(type)
def _type(_: Function, *args: object, **kwargs: object) -> type:
    if len(args) == 1:
        iteration.require_exact_type(args[0])
        return identity.eager_type(args[0])
    caller = frames.innermost(None)
    module = {"__module__": caller.f_globals.get("__name__")} if caller else {}
    name, bases, namespace = args
    return type(name, bases, {**module, **namespace}, **kwargs)  # type: ignore[call-overload, dict-item]


@replaces(operator.is_, operator.is_not)
def _is(original: Function, a: object, b: object) -> bool:
    return identity.identical(a, b) == (original is operator.is_)


@replaces(id)
def _id(_: Function, x: object, /) -> int:
    identity.require_own_object(x)
    return id(x)


@replaces(isinstance)
def _is_instance(_: Function, x: object, classes: Any) -> bool:
    iteration.require_exact_type(x)
    if isinstance(x, Varying):
        return issubclass(identity.eager_type(x), classes)
    if numbers.is_symbolic(x):  # PyTorch's own functions ask for `SymInt`
        return issubclass(identity.eager_type(x), classes) or issubclass(type(x), classes)
    return NotImplemented


@replaces(hasattr, torch.is_tensor)
def _ask_about_type(_: Function, x: object, *__: object) -> object:
    iteration.require_exact_type(x)
    return NotImplemented


@replaces(numpy.int64, numpy.int32, numpy.float64)
def _numpy_scalar(original: Any, *args: object) -> object:
    is_number = len(args) == 1 and (isinstance(args[0], torch.Tensor) or numbers.is_symbolic(args[0]))
    if not is_number or (isinstance(args[0], torch.Tensor) and args[0].dim() != 0):
        return NotImplemented
    return numbers.as_numpy(number_of(args[0]), original)


@replaces(numpy.clip)
def _numpy_clip(_: Function, *args: Any, **kwargs: object) -> object:
    if len(args) != 3 or kwargs or not any(map(numbers.is_symbolic, args)):
        return NotImplemented
    if not all(isinstance(x, int | float | numpy.number) for x in args):
        return NotImplemented
    return numpy.minimum(numpy.maximum(args[0], args[1]), args[2])


@replaces(numpy.round, numpy.around)
def _numpy_round(_: Function, *args: Any, **kwargs: object) -> float:
    if len(args) != 1 or kwargs or not numbers.is_symbolic(args[0]):
        return NotImplemented
    return numpy.rint(args[0]) if isinstance(args[0], float) else numpy.add(args[0], 0)


@replaces(numpy.prod, numpy.sum, numpy.min, numpy.max)
def _numpy_reduction(original: Function, *args: Any, **kwargs: object) -> int:
    if len(args) != 1 or kwargs or type(args[0]) not in (list, tuple, torch.Size):
        return NotImplemented
    if not all(isinstance(item, int) for item in args[0]) or not any(map(numbers.is_symbolic, args[0])):
        return NotImplemented
    in_python: dict[Function, Function] = {numpy.prod: math.prod, numpy.sum: sum, numpy.min: min, numpy.max: max}
    return numbers.as_numpy(number_of(callee(in_python[original])(args[0])), numpy.int64)


@replaces(torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor, torch.BoolTensor)
def _legacy_constructor(original: Any, *args: Any, **kwargs: object) -> torch.Tensor:
    if kwargs or not args or isinstance(args[0], torch.Tensor) or not torch_functions.has_traced_parts(args):
        return NotImplemented
    dtype = torch.get_default_dtype() if original is torch.Tensor else original.dtype
    if isinstance(args[0], list | tuple) and type(args[0]) is not torch.Size:
        return torch.tensor(args[0], dtype=dtype)
    return torch.empty(*args, dtype=dtype)


@replaces(torch_private.infer_size)
def _infer_size(_: Function, *shapes: Sequence[int]) -> torch.Size:
    sizes = broadcast_shapes(*(tuple(numbers.expression(size) for size in shape) for shape in shapes))
    return torch.Size([numbers.wrap(size) for size in sizes])


@replaces(torch.tensor, torch.as_tensor)
def _constructor(original: Function, *args: object, **kwargs: object) -> object:
    """Inside PyTorch's own Python functions, the function mode that catches these is off."""
    return handle(torch_functions.handlers()[original], *args, **kwargs)
