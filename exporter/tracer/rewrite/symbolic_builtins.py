"""Versions of Python's, NumPy's and PyTorch's compiled functions that keep symbolic numbers and lists symbolic."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy
import torch

from exporter.python import frames, objects
from exporter.tracer.control_flow import cached_calls, counters, generators, iteration
from exporter.tracer.core import effects
from exporter.tracer.core.context import active, current, handle
from exporter.tracer.core.failures import acts_for_model, may_be_rejection
from exporter.tracer.dispatch import torch_functions
from exporter.tracer.proxies import arithmetic, numbers
from exporter.tracer.proxies.iterators import SymbolicIterator
from exporter.tracer.proxies.operations import pin
from exporter.tracer.proxies.sequences import SymbolicList, SymbolicRange, Varying, is_varying
from exporter.tracer.proxies.text import Text
from exporter.tracer.rewrite import identity, iterator_tools, varying_calls
from shape_inference import Expr, Number, Size, algebra, kind_of, torch_private
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.expr import FLOAT_FUNCTIONS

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


_replaces(itertools.count)(counters.count)
_replaces(itertools.cycle)(counters.cycle)
for _original, _replacement in varying_calls.REPLACEMENTS.items():
    _replaces(_original)(_replacement)


def callee(function: Function) -> Function:
    """What rewritten code calls in place of `function`."""
    if cached_calls.is_cached(function):
        return functools.partial(cached_calls.call, function)
    if id(function) in REPLACEMENTS:
        return REPLACEMENTS[id(function)]
    if type(function) is types.BuiltinFunctionType and function == itertools.chain.from_iterable:  # new at each use
        return functools.partial(_call, _as_generator, function)
    if type(function) is not types.BuiltinFunctionType:
        return functools.partial(_call_compiled, function) if _is_compiled(function) else function
    if active.context is not None and (dated := varying_calls.for_dates(function)):
        return dated
    if type(function.__self__) is torch.Size and function == function.__self__.numel:
        return functools.partial(math.prod, function.__self__)
    return functools.partial(_call_compiled, function)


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


def _index(x: Number) -> Number:
    if kind_of(x) is float:
        raise TypeError("'float' object cannot be interpreted as an integer")
    return algebra.to_int(x)


_replaces(int)(_on_numbers(functools.partial(arithmetic.rounded, "trunc"), 1))
_replaces(operator.index)(_on_numbers(_index, 1))
_replaces(float)(_on_numbers(algebra.to_float, 1))
_replaces(math.pow)(_on_numbers(arithmetic.float_power, 2))
_replaces(math.fabs)(_on_numbers(lambda x: algebra.absolute(algebra.to_float(x)), 1))
_replaces(math.isqrt)(_on_numbers(lambda x: arithmetic.whole_root(_index(x)), 1))
_replaces(math.isnan)(_on_numbers(lambda x: algebra.ne(x, x), 1))
_replaces(math.isinf)(_on_numbers(lambda x: algebra.eq(algebra.absolute(algebra.to_float(x)), math.inf), 1))
_replaces(math.isfinite)(_on_numbers(arithmetic.is_finite, 1))
for _name in FLOAT_FUNCTIONS:
    _replaces(getattr(math, _name))(_on_numbers(functools.partial(arithmetic.float_function, _name), 1))
for _name in ("floor", "ceil", "trunc"):
    _replaces(getattr(math, _name))(_on_numbers(functools.partial(arithmetic.rounded, _name), 1))
_replaces(math.log)(_on_numbers(arithmetic.logarithm, 1, 2))


@_replaces(type)
def _type(_: Function, *args: object, **kwargs: object) -> type:
    if len(args) == 1:
        iteration.require_exact_type(args[0])
        return identity.eager_type(args[0])
    caller = frames.innermost(None)
    module = {"__module__": caller.f_globals.get("__name__")} if caller else {}
    name, bases, namespace = args
    return type(name, bases, {**module, **namespace}, **kwargs)  # type: ignore[call-overload, dict-item]


@_replaces(operator.is_, operator.is_not)
def _is(original: Function, a: object, b: object) -> bool:
    return identity.identical(a, b) == (original is operator.is_)


@_replaces(isinstance)
def _is_instance(_: Function, x: object, classes: Any) -> bool:
    iteration.require_exact_type(x)
    if isinstance(x, Varying):
        return issubclass(identity.eager_type(x), classes)
    if numbers.is_symbolic(x):  # PyTorch's own functions ask for `SymInt`
        return issubclass(identity.eager_type(x), classes) or issubclass(type(x), classes)
    return NotImplemented


@_replaces(hasattr, torch.is_tensor)
def _ask_about_type(_: Function, x: object, *__: object) -> object:
    iteration.require_exact_type(x)
    return NotImplemented


@_replaces(numpy.int64, numpy.int32, numpy.float64)
def _numpy_scalar(original: Any, *args: object) -> object:
    is_number = len(args) == 1 and (isinstance(args[0], torch.Tensor) or numbers.is_symbolic(args[0]))
    if not is_number or (isinstance(args[0], torch.Tensor) and args[0].dim() != 0):
        return NotImplemented
    return numbers.as_numpy(_number(args[0]), original)


@_replaces(numpy.clip)
def _numpy_clip(_: Function, *args: Any, **kwargs: object) -> object:
    if len(args) != 3 or kwargs or not any(map(numbers.is_symbolic, args)):
        return NotImplemented
    if not all(isinstance(x, int | float | numpy.number) for x in args):
        return NotImplemented
    return numpy.minimum(numpy.maximum(args[0], args[1]), args[2])


@_replaces(numpy.round, numpy.around)
def _numpy_round(_: Function, *args: Any, **kwargs: object) -> float:
    if len(args) != 1 or kwargs or not numbers.is_symbolic(args[0]):
        return NotImplemented
    return numpy.rint(args[0]) if isinstance(args[0], float) else numpy.add(args[0], 0)


@_replaces(numpy.prod, numpy.sum, numpy.min, numpy.max)
def _numpy_reduction(original: Function, *args: Any, **kwargs: object) -> int:
    if len(args) != 1 or kwargs or type(args[0]) not in (list, tuple, torch.Size):
        return NotImplemented
    if not all(isinstance(item, int) for item in args[0]) or not any(map(numbers.is_symbolic, args[0])):
        return NotImplemented
    in_python: dict[Function, Function] = {numpy.prod: math.prod, numpy.sum: sum, numpy.min: min, numpy.max: max}
    return numbers.as_numpy(_number(callee(in_python[original])(args[0])), numpy.int64)


@_replaces(len)
def _length(_: Function, x: object) -> int:
    if isinstance(x, torch.Tensor) and x.dim() != 0:
        return x.size(0)
    return x.length if isinstance(x, SymbolicList) else NotImplemented


@_replaces(min, max)
def _extreme(original: Function, *args: Any, key: Function | None = None, **rest: object) -> object:
    if not args or not rest.keys() <= ({"default"} if len(args) == 1 else set()):
        return NotImplemented
    items = args[0] if len(args) == 1 else args
    if generators.can_push(items):
        items = iteration.concatenate(items)
    if not is_varying(items) and not (items := list(items)):
        return original(items, **rest)
    if key is None and not is_varying(items) and not any(map(identity.is_proxy, items)):
        return original(items)
    return iteration.extreme(original.__name__, items, key and callee(key), list(rest.values()))


@_replaces(range)
def _range(_: Function, *args: object) -> Sequence[int]:
    bounds = list(map(_number, args))
    if not any(isinstance(x, Expr) for x in bounds) or any(kind_of(x) is float for x in bounds) or len(args) > 3:
        return NotImplemented
    start, stop, step = map(algebra.to_int, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    if not current().conditions.expects(algebra.ne(step, 0), ValueError):
        raise ValueError("range() arg 3 must not be zero")
    return SymbolicRange(numbers.wrap(start), numbers.wrap(stop), numbers.wrap(step))


def _indexable(part: object) -> bool:
    """Whether its items can be had by their position, with no effect on it."""
    if isinstance(part, SymbolicIterator):
        return not part.is_stepwise
    if isinstance(part, torch.Tensor):
        return part.dim() != 0
    return isinstance(part, Sized) and not isinstance(part, Iterator)


def _column(part: Any) -> Any:
    if isinstance(part, SymbolicIterator):
        return part.rest()
    if isinstance(part, torch.Tensor):
        return part.unbind()
    return part if isinstance(part, list) else list(part)


def _combined(original: Any, parts: Sequence[object], combine: Function, strict: bool = False) -> SymbolicIterator:
    """The iterator over `combine(position, *items)`, with one item of each part."""
    if not any(map(is_varying, parts)) or not all(map(_indexable, parts)):
        return NotImplemented
    columns = list(map(_column, parts))

    def count() -> Size:
        return functools.reduce(algebra.minimum, map(iteration.count_of, columns))

    def get(at: int) -> object:
        return combine(at, *(_item_at(column, at) for column in columns))

    if strict and not current().conditions.expects(
        algebra.all_of(*(algebra.eq(iteration.count_of(each), count()) for each in columns)), ValueError
    ):
        return original(*columns, strict=True)
    return SymbolicIterator(original, count, get, parts)


def _as_generator(original: Function, *args: Any, **kwargs: object) -> Any:
    """One of the `iterator_tools`, if it is given something whose length varies."""
    is_nested = original == itertools.chain.from_iterable and len(args) == 1 and type(args[0]) in (list, tuple)
    is_counted = original is itertools.repeat and len(args) == 2 and numbers.is_symbolic(args[1])
    parts = () if original is itertools.repeat else args[0] if is_nested else args
    if not is_counted and not any(map(iteration.needs_loop, parts)):
        return NotImplemented
    return iterator_tools.GENERATORS[original](*(callee(x) if callable(x) else x for x in args), **kwargs)


_replaces(*iterator_tools.GENERATORS.keys() - {enumerate, map, itertools.chain.from_iterable})(_as_generator)


@_replaces(functools.reduce)
def _reduce(_: Function, function: Function, items: Iterable[object], /, *initial: object) -> object:
    return iterator_tools.reduce(callee(function), items, *initial) if iteration.needs_loop(items) else NotImplemented


@_replaces(itertools.product)
def _product(original: Any, *parts: Iterable[object], repeat: int = 1) -> Iterable[object]:
    if not any(map(iteration.needs_loop, parts)):
        return NotImplemented
    columns = [callee(tuple)(part) for part in parts] * repeat
    counts = list(map(iteration.count_of, columns))

    def get(at: int) -> object:
        strides = [algebra.maximum(algebra.prod(counts[place + 1 :]), 1) for place in range(len(counts))]
        places = [algebra.floordiv(numbers.expression(at), stride) for stride in strides]
        places[1:] = [algebra.mod(place, algebra.maximum(count, 1)) for place, count in zip(places[1:], counts[1:])]
        return tuple(map(_item_at, columns, map(numbers.wrap, places)))

    return SymbolicIterator(original, lambda: algebra.prod(counts), get, [])


@_replaces(itertools.pairwise)
def _pairwise(original: Any, items: Iterable[object], /) -> Iterable[object]:
    if not is_varying(items) or isinstance(items, SymbolicIterator):
        return NotImplemented
    rows = _column(items)
    return SymbolicIterator(
        original, lambda: algebra.maximum(rows.size - 1, 0), lambda at: (rows.item(at), rows.item(at + 1)), [items]
    )


def _item_at(column: Sequence[object], at: int) -> object:
    return column.item(at) if isinstance(column, SymbolicList) else iteration.subscript(column, at)


@_replaces(zip)
def _zip(original: Function, *parts: Iterable[object], strict: bool = False) -> Iterable[object]:
    return _combined(original, parts, lambda _, *items: items, strict)


@_replaces(enumerate)
def _enumerate(original: Function, iterable: Iterable[object], start: Any = 0) -> Iterable[object]:
    if is_varying(iterable):
        first = callee(operator.index)(start)
        return _combined(original, [iterable], lambda at, item: (first + at, item))
    return _as_generator(original, iterable, start)


@_replaces(map)
def _map(original: Function, function: Function, *parts: Iterable[object], **options: object) -> Iterable[object]:
    lazy = NotImplemented if options else _combined(original, parts, lambda _, *items: callee(function)(*items))
    if lazy is NotImplemented and len(parts) == 1 and not options:
        lazy = _as_generator(original, function, *parts)
    return original(callee(function), *parts, **options) if lazy is NotImplemented else lazy


@_replaces(reversed)
def _reversed(_: Function, items: Any) -> Iterable[object]:
    if not isinstance(items, SymbolicList):
        return items.flip(0) if isinstance(items, torch.Tensor) and is_varying(items) else NotImplemented
    length, empty = items.length, range(0) if items.eager_type is range else items.eager_type()
    kind = type(reversed(empty))
    return SymbolicIterator(kind, lambda: numbers.expression(length), lambda at: items.item(length - 1 - at), [items])


@_replaces(iter)
def _iterate(_: Function, *args: object) -> Iterable[object]:
    return iteration.iterator(args[0]) if len(args) == 1 and is_varying(args[0]) else NotImplemented


@_replaces(next)
def _next(_: Function, items: object, *default: object) -> object:
    if default or not isinstance(items, SymbolicIterator):
        return NotImplemented
    if not current().conditions.expects(algebra.to_bool(numbers.expression(items.has_next())), StopIteration):
        raise StopIteration
    return items.advance()


@_replaces(list, tuple)
def _copy(original: Any, *args: Any) -> Sequence[object]:
    if len(args) != 1 or not iteration.needs_loop(args[0]):
        return NotImplemented
    rows = args[0].unbind() if isinstance(args[0], torch.Tensor) else args[0]
    if isinstance(rows, SymbolicIterator | types.GeneratorType):
        return iteration.concatenate(rows, eager_type=original)
    if not isinstance(rows, SymbolicList) or isinstance(rows.size, int):
        return original(rows)
    return SymbolicList(rows.size, rows.get, original) if rows.eager_type is range else rows.copy().stand_for(original)


@_replaces(sum)
def _sum(_: Function, items: Iterable[object], /, start: Any = 0) -> object:
    if not iteration.needs_loop(items):
        return NotImplemented
    total = [start]
    iteration.for_each(items, lambda item: total.__setitem__(0, total[0] + item))
    return total[0]


@_replaces(any, all)
def _quantify(original: Function, items: Iterable[object]) -> object:
    if not iteration.needs_loop(items):
        return NotImplemented
    found = iteration.has_item(items, original is any)
    return found if original is any else found ^ True


@_replaces(torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor, torch.BoolTensor)
def _legacy_constructor(original: Any, *args: Any, **kwargs: object) -> torch.Tensor:
    if kwargs or not args or isinstance(args[0], torch.Tensor) or not torch_functions.has_traced_parts(args):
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
