"""Versions of Python's, NumPy's and PyTorch's compiled functions that keep symbolic numbers and lists symbolic."""

from __future__ import annotations

import functools
import math
import operator
import types
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy
import torch

from exporter.python import frames
from exporter.tracer.control_flow import iteration
from exporter.tracer.core.context import active, current, handle
from exporter.tracer.core.failures import acts_for_model, may_be_rejection
from exporter.tracer.dispatch import torch_functions
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.operations import absolute, pin
from exporter.tracer.proxies.sequences import SymbolicList, is_varying
from exporter.tracer.proxies.text import Text
from shape_inference import Expr, Number, Size, algebra, kind_of, torch_private
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.expr import FLOAT_FUNCTIONS
from shape_inference.slicing import range_length

Function = Callable[..., Any]

REPLACEMENTS: dict[int, Function] = {}
"""By the id of the original."""


def _replaces(*originals: Function) -> Callable[[Function], None]:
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
    if type(function) is not types.BuiltinFunctionType or id(function) in REPLACEMENTS:
        return REPLACEMENTS.get(id(function), function)
    if type(function.__self__) is torch.Size and function == function.__self__.numel:
        return functools.partial(math.prod, function.__self__)
    return functools.partial(_call_compiled, function)


@acts_for_model
def _call_compiled(function: Function, /, *args: object, **kwargs: object) -> object:
    """Compiled code may insist on real numbers. Truth values are then explored, and failing that numbers pinned."""
    for kinds in ((bool,), (int, float, str)):
        try:
            return function(*args, **kwargs)
        except (TypeError, RuntimeError) as error:
            called_back = any(
                frames.role_of(e.tb_frame) is not frames.Role.PLUMBING for e in frames.traceback_of(error)
            )
            if called_back or not may_be_rejection(error):
                raise
        made_plain = functools.partial(_made_plain, kinds, f"{function.__name__}()")
        args, kwargs = torch_private.tree_map(made_plain, (args, kwargs))
    return function(*args, **kwargs)


def _made_plain(kinds: tuple[type, ...], user: str, x: object) -> object:
    if not isinstance(x, kinds):
        return x
    if type(x) is Text:
        return x.plain()
    return pin(numbers.expression(x), user) if numbers.is_symbolic(x) else x


@_replaces(warnings.warn)
def _warn(original: Function, message: object, category: object = None, stacklevel: int = 1, **rest: object) -> None:
    """Two frames of ours lie between the caller and the warning."""
    original(message.shown if type(message) is Text else message, category, stacklevel + 2, **rest)


def _number(x: object) -> Number:
    """An expression or plain number for what Python would convert to a number."""
    return numbers.expression(x.item() if isinstance(x, torch.Tensor) else x)


def _on_numbers(function: Callable[..., Number], *arities: int) -> Function:
    def replacement(_: Function, *args: object, **kwargs: object) -> float:
        if kwargs or len(args) not in arities or not all(isinstance(x, torch.Tensor | int | float) for x in args):
            return NotImplemented
        operands = list(map(_number, args))
        return numbers.wrap(function(*operands)) if any(isinstance(x, Expr) for x in operands) else NotImplemented

    return replacement


def _logarithm(x: Number, base: Number | None = None) -> Number:
    natural = algebra.float_function("log", x)
    return natural if base is None else algebra.truediv(natural, algebra.float_function("log", base))


def _whole_root(x: Number) -> Size:
    return algebra.rounded("floor", algebra.float_function("sqrt", x))


_replaces(int, operator.index, numpy.int64, numpy.int32)(_on_numbers(algebra.to_int, 1))
_replaces(float, numpy.float64)(_on_numbers(algebra.to_float, 1))
_replaces(math.pow)(_on_numbers(lambda a, b: algebra.power(algebra.to_float(a), b), 2))
_replaces(math.fabs)(_on_numbers(lambda x: absolute(algebra.to_float(x)), 1))
_replaces(math.isqrt)(_on_numbers(_whole_root, 1))
_replaces(math.isnan)(_on_numbers(lambda x: algebra.ne(x, x), 1))
_replaces(math.isinf)(_on_numbers(lambda x: algebra.eq(absolute(algebra.to_float(x)), math.inf), 1))
_replaces(math.isfinite)(_on_numbers(lambda x: algebra.lt(absolute(algebra.to_float(x)), math.inf), 1))
for _name in FLOAT_FUNCTIONS:
    _replaces(getattr(math, _name))(_on_numbers(functools.partial(algebra.float_function, _name), 1))
for _name in ("floor", "ceil", "trunc"):
    _replaces(getattr(math, _name))(_on_numbers(functools.partial(algebra.rounded, _name), 1))
_replaces(math.log)(_on_numbers(_logarithm, 1, 2))
_replaces(numpy.clip)(_on_numbers(lambda x, low, high: algebra.minimum(algebra.maximum(x, low), high), 3))


@_replaces(numpy.round, numpy.around)
def _numpy_round(_: Function, *args: Any, **kwargs: object) -> float:
    return numpy.rint(args[0]) if len(args) == 1 and not kwargs and numbers.is_symbolic(args[0]) else NotImplemented


@_replaces(numpy.prod, numpy.sum, numpy.min, numpy.max)
def _numpy_reduction(original: Function, *args: Any, **kwargs: object) -> int:
    if len(args) != 1 or kwargs or type(args[0]) not in (list, tuple, torch.Size):
        return NotImplemented
    if not all(isinstance(item, int) for item in args[0]) or not any(map(numbers.is_symbolic, args[0])):
        return NotImplemented
    in_python: dict[Function, Function] = {numpy.prod: math.prod, numpy.sum: sum, numpy.min: min, numpy.max: max}
    return callee(in_python[original])(args[0])


@_replaces(len)
def _length(_: Function, x: object) -> int:
    if isinstance(x, torch.Tensor) and x.dim() != 0:
        return x.size(0)
    return x.length if isinstance(x, SymbolicList) else NotImplemented


@_replaces(min, max)
def _extreme(original: Function, *args: Any, **kwargs: object) -> object:
    if kwargs or not args:
        return NotImplemented
    if len(args) == 1 and is_varying(args[0]):
        together = args[0] if isinstance(args[0], torch.Tensor) else torch.tensor(args[0])
        best = together.amin(0) if original is min else together.amax(0)
        return best if isinstance(args[0][0], torch.Tensor) else best.item()
    items = list(args[0] if len(args) == 1 else args)
    if not items or not all(isinstance(x, torch.Tensor | int | float) for x in items):
        return original(items)
    return functools.reduce(functools.partial(_better, original is min), items)


def _better(smaller: bool, a: Any, b: Any) -> object:
    beats = b < a if smaller else b > a
    if isinstance(beats, torch.Tensor):
        return torch.where(beats, b, a)
    if not numbers.is_symbolic(beats):
        return b if beats else a
    return numbers.wrap((algebra.minimum if smaller else algebra.maximum)(_number(a), _number(b)))


@_replaces(range)
def _range(_: Function, *args: object) -> Sequence[int]:
    bounds = list(map(_number, args))
    if not any(isinstance(x, Expr) for x in bounds) or any(kind_of(x) is float for x in bounds):
        return NotImplemented
    start, stop, step = map(algebra.to_int, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    return _listed(range_length(start, stop, step), lambda i: numbers.wrap(start) + i * numbers.wrap(step))


def _listed(length: Size, get: Callable[[int], object]) -> list[Any]:
    return SymbolicList(length, get) if isinstance(length, Expr) else list(map(get, range(length)))


def _indexable(items: Iterable[object]) -> Any:
    if isinstance(items, SymbolicList):
        return items.copy()
    return items if isinstance(items, torch.Tensor) else list(items)


def _count(rows: object) -> Size:
    return numbers.expression(callee(len)(rows))


@_replaces(zip)
def _zip(_: Function, *parts: Iterable[object], strict: bool = False) -> Iterable[object]:
    if not any(map(is_varying, parts)) or not all(hasattr(part, "__len__") for part in parts):
        return NotImplemented
    columns = list(map(_indexable, parts))
    counts = list(map(_count, columns))
    if strict and not current().conditions.require(algebra.all_of(*(algebra.eq(n, counts[0]) for n in counts))):
        raise ValueError("zip() arguments differ in length")
    length = functools.reduce(algebra.minimum, counts)
    return _listed(length, lambda i: tuple(iteration.subscript(column, i) for column in columns))


@_replaces(enumerate)
def _enumerate(_: Function, iterable: Iterable[object], start: int = 0) -> Iterable[object]:
    if not is_varying(iterable):
        return NotImplemented
    rows = _indexable(iterable)
    return SymbolicList(_count(rows), lambda i: (i + start, rows[i]))


@_replaces(reversed)
def _reversed(_: Function, items: Any) -> Iterable[object]:
    if isinstance(items, SymbolicList):
        return items[::-1]
    return items.flip(0) if is_varying(items) else NotImplemented


@_replaces(list, tuple)
def _copy(_: Function, *args: Any) -> Sequence[object]:
    if len(args) != 1 or not is_varying(args[0]):
        return NotImplemented
    return args[0].copy() if isinstance(args[0], SymbolicList) else args[0].unbind()


@_replaces(map)
def _map(_: Function, function: Function, *parts: Iterable[object]) -> Iterable[object]:
    if not any(map(is_varying, parts)):
        return map(callee(function), *parts)
    return iteration.mapped(lambda args: callee(function)(*args), callee(zip)(*parts))


@_replaces(sum)
def _sum(_: Function, items: Iterable[object], /, start: Any = 0) -> object:
    if not is_varying(items):
        return NotImplemented
    total = [start]
    iteration.for_each(items, lambda item: total.__setitem__(0, total[0] + item))
    return total[0]


@_replaces(any, all)
def _quantify(original: Function, items: Iterable[object]) -> object:
    if not is_varying(items):
        return NotImplemented
    truths = (items if isinstance(items, torch.Tensor) else torch.tensor(items)).bool()
    return (truths.any() if original is any else truths.all()).item()


@_replaces(torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor, torch.BoolTensor)
def _legacy_constructor(original: Any, *args: Any, **kwargs: object) -> torch.Tensor:
    if kwargs or not torch_functions.has_traced_parts(args) or isinstance(args[0], torch.Tensor):
        return NotImplemented
    dtype = torch.get_default_dtype() if original is torch.Tensor else original.dtype
    if isinstance(args[0], list | tuple) and type(args[0]) is not torch.Size:
        return torch.tensor(args[0], dtype=dtype)
    return torch.empty(*args, dtype=dtype)


@_replaces(torch_private.infer_size)
def _infer_size(_: Function, *shapes: Sequence[int]) -> torch.Size:
    sizes = broadcast_shapes(*(tuple(numbers.expression(size) for size in shape) for shape in shapes))
    return torch.Size([numbers.wrap(size) for size in sizes])


@_replaces(torch.tensor, torch.as_tensor)
def _constructor(original: Function, *args: object, **kwargs: object) -> object:
    """Inside PyTorch's own Python functions, the function mode that catches these is off."""
    return handle(torch_functions.handlers()[original], *args, **kwargs)
