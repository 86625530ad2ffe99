"""Versions of Python's own functions that keep symbolic numbers and lists symbolic."""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy
import torch

from exporter.tracer import control, functions, numbers
from exporter.tracer.sequences import Sequence, is_varying
from exporter.tracer.session import active, current
from shape_inference import Expr, algebra, kind_of, torch_private
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.expr import FLOAT_FUNCTIONS
from shape_inference.slicing import range_length

_LIFTED: dict[int, Callable[..., Any]] = {}


def _lifts(*originals: Any) -> Callable[[Callable[..., Any]], None]:
    """The decorated function takes the original first, and returns NotImplemented to leave a call to it."""

    def register(function: Callable[..., Any]) -> None:
        for original in originals:
            _LIFTED[id(original)] = functools.partial(_call, function, original)

    return register


def _call(function: Callable[..., Any], original: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = NotImplemented if active.tracer is None else function(original, *args, **kwargs)
    return original(*args, **kwargs) if result is NotImplemented else result


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if (
        type(function) is types.BuiltinMethodType
        and type(function.__self__) is torch.Size
        and function.__name__ == "numel"
    ):
        return functools.partial(math.prod, function.__self__)
    if id(function) not in _LIFTED and type(function) is types.BuiltinFunctionType:
        return functools.partial(_call_builtin, function)
    return _LIFTED.get(id(function), function)


def _call_builtin(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Compiled code may insist on real numbers. Truth values are then explored, and failing that numbers pinned."""
    for kinds in (bool, int | float):
        try:
            return function(*args, **kwargs)
        except (TypeError, RuntimeError) as error:
            if not numbers.was_rejected(error):
                raise
        args, kwargs = numbers.made_plain((args, kwargs), kinds, f"{function.__name__}()")
    return function(*args, **kwargs)


def _number(x: Any) -> Any:
    """An expression or plain number for what Python would convert to a number."""
    return numbers.expression(x.item() if isinstance(x, torch.Tensor) else x)


def _on_numbers(function: Callable[..., Any], *arities: int) -> Callable[..., Any]:
    def lifted(_: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) not in arities or not all(isinstance(x, torch.Tensor | int | float) for x in args):
            return NotImplemented
        operands = list(map(_number, args))
        return numbers.wrap(function(*operands)) if any(isinstance(x, Expr) for x in operands) else NotImplemented

    return lifted


def _logarithm(x: Any, base: Any = None) -> Any:
    natural = algebra.float_function("log", x)
    return natural if base is None else algebra.truediv(natural, algebra.float_function("log", base))


def _whole_root(x: Any) -> Any:
    return algebra.rounded("floor", algebra.float_function("sqrt", x))


_lifts(int, operator.index, numpy.int64, numpy.int32)(_on_numbers(algebra.to_int, 1))
_lifts(float, numpy.float64)(_on_numbers(algebra.to_float, 1))
_lifts(math.pow)(_on_numbers(lambda a, b: algebra.power(algebra.to_float(a), b), 2))
_lifts(math.fabs)(_on_numbers(lambda x: numbers.absolute(algebra.to_float(x)), 1))
_lifts(math.isqrt)(_on_numbers(_whole_root, 1))
_lifts(math.isnan)(_on_numbers(lambda x: algebra.ne(x, x), 1))
_lifts(math.isinf)(_on_numbers(lambda x: algebra.eq(numbers.absolute(algebra.to_float(x)), math.inf), 1))
_lifts(math.isfinite)(_on_numbers(lambda x: algebra.lt(numbers.absolute(algebra.to_float(x)), math.inf), 1))
for _name in FLOAT_FUNCTIONS:
    _lifts(getattr(math, _name))(_on_numbers(functools.partial(algebra.float_function, _name), 1))
for _name in ("floor", "ceil", "trunc"):
    _lifts(getattr(math, _name))(_on_numbers(functools.partial(algebra.rounded, _name), 1))
_lifts(math.log)(_on_numbers(_logarithm, 1, 2))
_lifts(numpy.clip)(_on_numbers(lambda x, low, high: algebra.minimum(algebra.maximum(x, low), high), 3))


@_lifts(numpy.round, numpy.around)
def _numpy_round(_: Any, *args: Any, **kwargs: Any) -> Any:
    return numpy.rint(args[0]) if len(args) == 1 and not kwargs and numbers.is_symbolic(args[0]) else NotImplemented


@_lifts(numpy.prod, numpy.sum, numpy.min, numpy.max)
def _numpy_reduction(original: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or kwargs or type(args[0]) not in (list, tuple, torch.Size):
        return NotImplemented
    if not all(isinstance(item, int) for item in args[0]) or not any(map(numbers.is_symbolic, args[0])):
        return NotImplemented
    return {numpy.prod: math.prod, numpy.sum: sum, numpy.min: callee(min), numpy.max: callee(max)}[original](args[0])


@_lifts(len)
def _length(_: Any, x: Any) -> Any:
    if isinstance(x, torch.Tensor) and x.dim() != 0:
        return x.size(0)
    return x.length if isinstance(x, Sequence) else NotImplemented


@_lifts(min, max)
def _extreme(original: Any, *args: Any, **kwargs: Any) -> Any:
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


def _better(smaller: bool, a: Any, b: Any) -> Any:
    beats = b < a if smaller else b > a
    if isinstance(beats, torch.Tensor):
        return torch.where(beats, b, a)
    if not numbers.is_symbolic(beats):
        return b if beats else a
    return numbers.wrap((algebra.minimum if smaller else algebra.maximum)(_number(a), _number(b)))


@_lifts(range)
def _range(_: Any, *args: Any) -> Any:
    bounds = list(map(_number, args))
    if not any(isinstance(x, Expr) for x in bounds) or any(kind_of(x) is float for x in bounds):
        return NotImplemented
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return _listed(range_length(start, stop, step), lambda i: numbers.wrap(start) + i * numbers.wrap(step))


def _listed(length: Any, get: Callable[[Any], Any]) -> Any:
    return Sequence(length, get) if isinstance(length, Expr) else list(map(get, range(length)))


def _rows(items: Any) -> Any:
    """Something with a length that can be indexed."""
    return items.copy() if isinstance(items, Sequence) else items if isinstance(items, torch.Tensor) else list(items)


def _count(rows: Any) -> Any:
    return numbers.expression(callee(len)(rows))


@_lifts(zip)
def _zip(_: Any, *parts: Any, strict: bool = False) -> Any:
    if not any(map(is_varying, parts)) or not all(hasattr(part, "__len__") for part in parts):
        return NotImplemented
    columns = list(map(_rows, parts))
    counts = list(map(_count, columns))
    if strict and not current().conditions.require(algebra.all_of(*(algebra.eq(n, counts[0]) for n in counts))):
        raise ValueError("zip() arguments differ in length")
    length = functools.reduce(algebra.minimum, counts)
    return _listed(length, lambda i: tuple(control.subscript(column, i) for column in columns))


@_lifts(enumerate)
def _enumerate(_: Any, iterable: Any, start: Any = 0) -> Any:
    if not is_varying(iterable):
        return NotImplemented
    rows = _rows(iterable)
    return Sequence(_count(rows), lambda i: (i + start, rows[i]))


@_lifts(reversed)
def _reversed(_: Any, items: Any) -> Any:
    return items[::-1] if isinstance(items, Sequence) else items.flip(0) if is_varying(items) else NotImplemented


@_lifts(list, tuple)
def _copy(_: Any, *args: Any) -> Any:
    if len(args) != 1 or not is_varying(args[0]):
        return NotImplemented
    return args[0].copy() if isinstance(args[0], Sequence) else args[0].unbind()


@_lifts(map)
def _map(_: Any, function: Any, *parts: Any) -> Any:
    if not any(map(is_varying, parts)):
        return map(callee(function), *parts)
    return control.mapped(lambda args: callee(function)(*args), callee(zip)(*parts))


@_lifts(sum)
def _sum(_: Any, items: Any, /, start: Any = 0) -> Any:
    if not is_varying(items):
        return NotImplemented
    total = [start]
    control.each(items, lambda item: total.__setitem__(0, total[0] + item))
    return total[0]


@_lifts(any, all)
def _quantify(original: Any, items: Any) -> Any:
    if not is_varying(items):
        return NotImplemented
    truths = (items if isinstance(items, torch.Tensor) else torch.tensor(items)).bool()
    return (truths.any() if original is any else truths.all()).item()


@_lifts(torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor, torch.BoolTensor)
def _legacy_constructor(original: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not functions.has_traced_parts(args) or isinstance(args[0], torch.Tensor):
        return NotImplemented
    dtype = torch.get_default_dtype() if original is torch.Tensor else original.dtype
    if isinstance(args[0], list | tuple) and type(args[0]) is not torch.Size:
        return torch.tensor(args[0], dtype=dtype)
    return torch.empty(*args, dtype=dtype)


@_lifts(torch_private.infer_size)
def _infer_size(_: Any, *shapes: Any) -> Any:
    return torch.Size(map(numbers.wrap, broadcast_shapes(*(tuple(map(numbers.expression, shape)) for shape in shapes))))


@_lifts(torch.tensor, torch.as_tensor)
def _constructor(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Inside PyTorch's own Python functions, the function mode that catches these is off."""
    return current().handle(functions.handlers()[original], *args, **kwargs)


_MATH = types.ModuleType("math")
vars(_MATH).update({name: callee(value) for name, value in vars(math).items()})


def lift_globals(code: types.CodeType, namespace: dict[str, Any]) -> types.CodeType:
    """For code without source: load the lifted function wherever a global that has one is loaded to be called."""
    constants = [lift_globals(c, namespace) if isinstance(c, types.CodeType) else c for c in code.co_consts]
    bytecode = bytearray(code.co_code)
    steps = list(dis.get_instructions(code))
    for step, following in itertools.pairwise(steps):
        if step.opname != "LOAD_GLOBAL" or step.arg is None or max(step.arg, len(constants)) > 0xFF:
            continue
        value, is_called = namespace.get(step.argval, getattr(builtins, step.argval, None)), step.arg & 1
        lifted = _MATH if value is math else _LIFTED.get(id(value), value) if is_called else value
        if lifted is not value:
            null = [dis.opmap["PUSH_NULL"], 0] * is_called
            load = [dis.opmap["LOAD_CONST"], len(constants)]
            new = load + null if sys.version_info >= (3, 13) else null + load
            padding = [dis.opmap["NOP"], 0] * ((following.offset - step.offset - len(new)) // 2)
            bytecode[step.offset : following.offset] = new + padding
            constants.append(lifted)
    return code.replace(co_code=bytes(bytecode), co_consts=tuple(constants))
