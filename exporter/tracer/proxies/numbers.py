"""The symbolic int, float and bool that a model sees in place of sizes and `.item()`s."""

from __future__ import annotations

import datetime
import decimal
import fractions
import operator
import sys
import weakref
from collections.abc import Callable
from numbers import Real
from types import FrameType
from typing import Any, Self, TypeVar, cast, overload

import numpy
import torch

from exporter.errors import UnsupportedError
from exporter.python import bytecode, frames, stepping
from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.proxies import arithmetic
from exporter.tracer.proxies.holder import TensorHolder
from exporter.tracer.proxies.operations import ARITHMETIC, COMPARISONS, UFUNCS, UNARY, pin
from exporter.tracer.proxies.sym_node import SymNode
from exporter.tracer.proxies.text import read_as_text
from shape_inference import Expr, Number, Size, Truth, algebra, kind_of
from shape_inference.magnitudes import fits_int64

Other = TypeVar("Other")
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_OTHER_NUMBERS = (complex, decimal.Decimal, fractions.Fraction, datetime.timedelta)
_NUMPY_KINDS: dict[type, type] = {numpy.int64: int, numpy.int32: int, numpy.float64: float, numpy.bool_: bool}
_UFUNC_OF_OPERATOR = {"floordiv": "floor_divide", "mod": "remainder", "pow": "power"}

live_truths: weakref.WeakValueDictionary[int, Bool] = weakref.WeakValueDictionary()
"""While there are none, `is True` cannot meet one."""


def is_symbolic(x: object) -> bool:
    return isinstance(x, _SYMBOLIC)


@overload
def expression(x: bool) -> Truth: ...
@overload
def expression(x: int) -> Size: ...
@overload
def expression(x: float) -> Number: ...
@overload
def expression(x: object) -> Any: ...
def expression(x: object) -> object:
    """The expression behind a symbolic number; anything else as it is."""
    if isinstance(x, _SYMBOLIC):
        return cast(SymNode, x.node).current()
    return expression(x.item()) if isinstance(x, numpy.generic) else x


@overload
def wrap(x: Size) -> int: ...  # type: ignore[overload-overlap]
@overload
def wrap(x: Number) -> float: ...
@overload
def wrap(x: Other) -> Other: ...
def wrap(x: object) -> object:
    """An expression as the number that the model sees; anything else as it is."""
    if not isinstance(x, Expr):
        return x
    return _CLASSES[x.kind](SymNode(x))


def eager_type(x: object) -> type:
    """The type that a number has when the model is not traced."""
    if isinstance(x, _Methods):
        return x.eager_type
    return kind_of(expression(x)) if is_symbolic(x) else type(x)


def wrap_like(like: object, x: Other) -> Other | float:
    """`wrap`, giving a NumPy scalar if `like` is one."""
    kind = eager_type(like)
    return _CLASSES[kind](SymNode(x)) if isinstance(x, Expr) and _NUMPY_KINDS.get(kind) is x.kind else wrap(x)


def as_numpy(x: Number, kind: type) -> Any:
    """`x` as a NumPy scalar of this type."""
    if not isinstance(x, Expr) or kind not in _NUMPY_KINDS:
        return kind(pin(x, f"NumPy's {kind.__name__}"))
    if _NUMPY_KINDS[kind] is not int:
        return _CLASSES[kind](SymNode(algebra.to_float(x) if kind is numpy.float64 else algebra.to_bool(x)))
    whole = arithmetic.rounded("trunc", x)
    if kind is numpy.int32:
        arithmetic.guard(algebra.all_of(algebra.le(-(2**31), whole), algebra.lt(whole, 2**31)), "NumPy's int32 wraps")
    return _CLASSES[kind](SymNode(whole)) if isinstance(whole, Expr) else kind(whole)


def exact(x: object) -> Any:
    """Like `expression`, for a use that is right for an integer of any size."""
    return x.node.exact() if isinstance(x, _Methods) else expression(x)


def _plain(x: object, use: str) -> Any:
    return eager_type(x)(pin(expression(x), use)) if isinstance(x, _Methods) else pin(expression(x), use)


def _unchecked_at(x: object) -> Site:
    return x.node.unchecked_at if isinstance(x, _Methods) else None


@acts_for_model
def calculate(name: str, a: object, b: object) -> Any:
    """One of Python's binary operators, `min` or `max`, on numbers of which some are symbolic."""
    if issubclass(eager_type(a), numpy.generic) or issubclass(eager_type(b), numpy.generic):
        function = UFUNCS[_UFUNC_OF_OPERATOR[name]] if name in _UFUNC_OF_OPERATOR else (ARITHMETIC | COMPARISONS)[name]
        return _by_numpy(getattr(operator, f"__{name}__"), function, a, b)
    x, y, waiting = exact(a), exact(b), _unchecked_at(a) or _unchecked_at(b)
    if not isinstance(x, Expr) and not isinstance(y, Expr):
        return arithmetic.on_plain_numbers(name, x, y)
    if waiting and not _takes_any_integer(name, *((x, y) if _unchecked_at(a) else (y, x))):
        x, y, waiting = expression(a), expression(b), None
    result = arithmetic.binary(name, x, y)
    if name not in arithmetic.GROWING or not isinstance(result, Expr) or result.kind is not int:
        return wrap(result)
    if fits_int64(result) and not arithmetic.may_be_at_limit(result):
        return wrap(result)
    # A power is often capped or inverted next, so its check waits until some use shows the need.
    if not waiting and name in ("pow", "lshift") and _is_power(result):
        place = (current().line, "power")
        waiting = None if place in current().plan.plain_lines else place
    if not waiting:
        return wrap(arithmetic.within_int64(name, x, y, result))
    node = SymNode(result)
    node.unchecked_at = waiting
    return _CLASSES[int](node)


def _takes_any_integer(name: str, large: Number, other: Number) -> bool:
    """Whether the file computes this rightly even if `large` does not fit in 64 bits."""
    if kind_of(other) is float:
        return name not in COMPARISONS or not isinstance(other, Expr)
    if not fits_int64(other):
        return False
    if name in ("min", "max"):
        return fits_int64(arithmetic.binary(name, large, other))
    return name in ("add", "sub", "mul", "truediv", *COMPARISONS)


def _is_power(x: Number) -> bool:
    return isinstance(x, Expr) and (x.op == "pow" or (x.op in ("add", "mul") and any(map(_is_power, x.args))))


@acts_for_model
def _by_numpy(original: Callable[..., Any], function: Callable[..., Number], *operands: object) -> object:
    """NumPy itself says which type the result has, given operands of the same types."""
    with numpy.errstate(all="ignore"):
        kind = type(original(*(eager_type(x)(1) if isinstance(x, _Methods) else x for x in operands)))
    values = list(map(expression, operands))
    is_logic = kind is numpy.bool_ and all(kind_of(x) is bool for x in values)
    if kind not in _NUMPY_KINDS or is_logic or any(isinstance(x, numpy.float32 | numpy.float16) for x in operands):
        return original(*(_plain(x, "NumPy") for x in operands))
    result = function(*values)
    if isinstance(result, Expr) and result.kind is int and not fits_int64(result):
        arithmetic.guard(arithmetic.is_int64(result), "NumPy's integers wrap")
    return as_numpy(result, kind)


def class_for_caller(eager: type, own: type) -> type:
    """What a proxy's `__class__` gives: `own` to the exporter, and to all other code the type that it stands for."""
    return own if frames.is_ours(sys._getframe(2)) else eager


class Unhashable(TypeError):
    """Libraries that cache by size fall back on computing when they get this; otherwise the size is pinned."""

    def __init__(self, line: Site) -> None:
        super().__init__("unhashable type: a size that varies")
        self.line = line


class _Methods:
    """What the three kinds share. `isinstance` falls back on `__class__`, so each claims to be Python's own."""

    node: Any
    eager_type: type
    _is_ordering = False

    def __init__(self, node: object) -> None:
        if isinstance(node, Real):  # code that is not watched has called `type(size)(x)`
            raise UnsupportedError(
                f"{current().origin} hands a number that varies to code that goes by its exact type, such as "
                "`statistics`. Compute that with Python's operators or with torch."
            )
        self.node = node

    def __bool__(self) -> bool:
        truth = algebra.to_bool(self.node.current())
        if not isinstance(truth, Expr):
            return truth
        return stepping.paused(current().conditions.decide, truth, sys._getframe(1), self._is_ordering)

    def __int__(self) -> int:
        return int(pin(arithmetic.rounded("trunc", self.node.current()), "this call"))

    def __float__(self) -> float:
        return float(pin(self.node.current(), "this call"))

    def __hash__(self) -> int:
        x = self.node.current()
        if isinstance(x, Expr) and x.kind is not bool and (line := current().line) not in current().plan.plain_lines:
            if not current().catching.is_caught_blindly(TypeError):
                raise Unhashable(line)
            return hash(current().conditions.pin(x, "a dict, set or cache needs a plain number", try_rewriting=True))
        return hash(pin(x, "a dict, set or cache"))

    @acts_for_model
    def __format__(self, spec: str) -> str:
        x = self.node.current()
        return format(read_as_text(x) if isinstance(x, Expr) else x, spec)

    def __repr__(self) -> str:
        return format(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        x = self.node.current()
        if ndigits is None or (kind_of(x) is not float and ndigits >= 0):
            return wrap(arithmetic.rounded("round", x))
        return wrap(arithmetic.rounded_to_digits(x, operator.index(ndigits)))

    def __divmod__(self, other: Any) -> tuple[float, float]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[float, float]:
        return other // self, other % self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[float]]:
        return self.eager_type, (pin(self.node.current(), "pickling"),)

    @property
    def real(self) -> Self:
        return self

    def __sym_ite__(self, a: float, b: float) -> Any:
        return wrap(algebra.where(self.node.current(), expression(a), expression(b)))

    @acts_for_model
    def __array_ufunc__(self, ufunc: numpy.ufunc, method: str, *inputs: object, **options: object) -> object:
        has_array = any(isinstance(x, TensorHolder | numpy.ndarray) for x in inputs)
        if has_array and (result := TensorHolder.call_ufunc(ufunc, method, *inputs, **options)) is not NotImplemented:
            return result
        operands = [expression(x) for x in inputs]
        function = UFUNCS.get(ufunc.__name__) if method == "__call__" and not options else None
        if function and all(isinstance(x, Expr | int | float) for x in operands):
            return _by_numpy(ufunc, function, *inputs)
        return getattr(ufunc, method)(*(_plain(x, "NumPy") if is_symbolic(x) else x for x in inputs), **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> numpy.ndarray:
        return numpy.array(_plain(self, "NumPy"), dtype)

    def bit_length(self) -> int:
        return wrap(algebra.bit_length(algebra.to_int(self.node.current())))

    def item(self) -> float:
        """With `astype`, what code expects of the result of a NumPy function."""
        return wrap(self.node.current())

    def astype(self, dtype: Any) -> float:
        return as_numpy(self.node.current(), numpy.dtype(dtype).type)

    def is_integer(self) -> int:
        return wrap(arithmetic.is_whole(self.node.current()))


def is_repetition(other: object, caller: FrameType) -> bool:
    """Whether a count multiplies a list of one item into a new list, and not in place."""
    return type(other) is list and len(other) == 1 and bytecode.running_operator(caller) == "*"


def _binary_method(name: str, *, reflected: bool) -> Callable[[_Methods, object], object]:
    @acts_for_model
    def method(self: _Methods, other: Any) -> object:
        a, b = (other, self) if reflected else (self, other)
        if isinstance(other, TensorHolder):
            return NotImplemented
        if isinstance(other, (*_SYMBOLIC, int, float, numpy.integer, numpy.floating, numpy.bool_)):
            is_decomposition = sys._getframe(1).f_globals.get("__name__", "").startswith("symbolic.")
            if is_decomposition or name.startswith("sym_"):  # these have 64 bits and raise nothing, as C++ does
                return wrap((ARITHMETIC.get(name) or COMPARISONS[name])(expression(a), expression(b)))
            result = stepping.paused(calculate, name, a, b)
            if name in ("lt", "le", "gt", "ge") and isinstance(result, _Methods):
                result._is_ordering = True
            return result
        if name == "mul" and is_repetition(other, sys._getframe(1)) and isinstance(self.node.current(), Expr):
            return current().iteration.repeat(other[0], self.node.current())
        if isinstance(other, _OTHER_NUMBERS):
            why = f"a {type(other).__name__} cannot vary; apply it to a tensor first"
            number = current().conditions.pin(self.node.current(), why)
            return arithmetic.on_plain_numbers(name, *((other, number) if reflected else (number, other)))
        return NotImplemented

    return method


def _unary_method(name: str) -> Callable[[_Methods], object]:
    def method(self: _Methods) -> object:
        if name in ("floor", "ceil", "trunc"):
            return wrap(arithmetic.rounded(name, self.node.current()))
        if self.eager_type in _NUMPY_KINDS and not name.startswith("sym_"):
            return _by_numpy(getattr(operator, name), UNARY[name], self)
        return calculate("mul", self, -1) if name == "neg" else wrap(UNARY[name](self.node.current()))

    return method


for _name in ARITHMETIC | COMPARISONS:
    setattr(_Methods, f"__{_name}__", _binary_method(_name, reflected=False))
for _name in ARITHMETIC:
    setattr(_Methods, f"__r{_name}__", _binary_method(_name, reflected=True))
for _name in UNARY:
    setattr(_Methods, f"__{_name}__", _unary_method(_name))


def _pinned_attribute(name: str) -> property:
    """Where the eager number has no such attribute, neither has this."""

    @acts_for_model
    def get(self: _Methods) -> object:
        getattr(self.eager_type, name)
        return getattr(_plain(self, f"`{name}`"), name)

    return property(get)


for _name in ("imag", "numerator", "denominator", "as_integer_ratio", "bit_count", "to_bytes", "hex", "dtype"):
    setattr(_Methods, _name, _pinned_attribute(_name))


class Int(_Methods, torch.SymInt):
    eager_type: type = int
    __class__ = int  # type: ignore[assignment]
    __index__ = _Methods.__int__


class Float(_Methods, torch.SymFloat):  # type: ignore[misc]
    eager_type: type = float
    __class__ = float  # type: ignore[assignment]


class Bool(_Methods, torch.SymBool):  # type: ignore[misc]
    eager_type: type = bool
    __class__ = bool  # type: ignore[assignment]
    __index__ = _Methods.__int__

    def __init__(self, node: Any) -> None:
        super().__init__(node)
        live_truths[id(self)] = self


def _numpy_class(kind: type, base: type[_Methods]) -> type:
    """It stays one of Python's numbers to the exporter, but `torch.tensor` and `isinstance` tell the two apart."""
    claimed = property(lambda self: class_for_caller(kind, base.eager_type))
    return type(f"Numpy{kind.__name__.title()}", (base,), {"eager_type": kind, "__class__": claimed})


_CLASSES: dict[type, type] = {int: Int, float: Float, bool: Bool}
_CLASSES |= {kind: _numpy_class(kind, _CLASSES[own]) for kind, own in _NUMPY_KINDS.items()}
