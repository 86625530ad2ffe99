"""The symbolic int, float and bool that a model sees in place of sizes and `.item()`s."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast, overload

import numpy
import torch

from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.proxies.operations import ARITHMETIC, COMPARISONS, UFUNCS, UNARY, Binary, Unary, absolute, pin
from exporter.tracer.proxies.sym_node import SymNode
from exporter.tracer.proxies.text import read_as_text
from shape_inference import Expr, Number, Size, Truth, algebra, kind_of

Other = TypeVar("Other")
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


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
    return x.item() if isinstance(x, numpy.generic) else x


@overload
def wrap(x: Size, by_numpy: bool = False) -> int: ...  # type: ignore[overload-overlap]
@overload
def wrap(x: Number, by_numpy: bool = False) -> float: ...
@overload
def wrap(x: Other, by_numpy: bool = False) -> Other: ...
def wrap(x: object, by_numpy: bool = False) -> object:
    """An expression as the number that the model sees; anything else as it is."""
    if not isinstance(x, Expr):
        return x
    return _CLASSES[numpy.float64 if by_numpy and x.kind is float else x.kind](SymNode(x))


class Unhashable(TypeError):
    """Libraries that cache by size fall back on computing when they get this; otherwise the size is pinned."""

    def __init__(self, line: Site) -> None:
        super().__init__("unhashable type: a size that varies")
        self.line = line


class _Methods:
    """What the three kinds share. `isinstance` falls back on `__class__`, so each claims to be Python's own."""

    node: Any

    def __bool__(self) -> bool:
        truth = algebra.to_bool(self.node.current())
        return current().conditions.decide(truth, sys._getframe(1)) if isinstance(truth, Expr) else truth

    def __int__(self) -> int:
        return int(pin(algebra.to_int(self.node.current()), "this call"))

    def __float__(self) -> float:
        return float(pin(self.node.current(), "this call"))

    def __hash__(self) -> int:
        x = self.node.current()
        if isinstance(x, Expr) and x.kind is not bool and (line := current().line) not in current().plan.plain_lines:
            raise Unhashable(line)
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
            return wrap(algebra.rounded("round", x))
        return round(pin(x, "rounding to digits"), ndigits)

    def __divmod__(self, other: Any) -> tuple[float, float]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[float, float]:
        return other // self, other % self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __sym_ite__(self, a: float, b: float) -> Any:
        return wrap(algebra.where(self.node.current(), expression(a), expression(b)))

    @acts_for_model
    def __array_ufunc__(self, ufunc: numpy.ufunc, method: str, *inputs: object, **options: object) -> object:
        operands = [expression(x) for x in inputs]
        function = UFUNCS.get(ufunc.__name__) if method == "__call__" and not options else None
        if function and all(isinstance(x, Expr | int | float) for x in operands):
            return wrap(function(*operands), by_numpy=True)
        return getattr(ufunc, method)(*(pin(x, "NumPy") for x in operands), **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> numpy.ndarray:
        return numpy.array(pin(self.node.current(), "NumPy"), dtype)

    def bit_length(self) -> int:
        return wrap(algebra.rounded("ceil", algebra.float_function("log2", absolute(self.node.current()) + 1)))

    def item(self) -> float:
        """With `astype`, what code expects of the result of a NumPy function."""
        return wrap(self.node.current())

    def astype(self, dtype: Any) -> float:
        conversions: dict[str, Unary] = {"f": algebra.to_float, "b": algebra.to_bool}
        convert = conversions.get(numpy.dtype(dtype).kind, algebra.to_int)
        return wrap(convert(self.node.current()), by_numpy=numpy.dtype(dtype) == numpy.float64)

    def is_integer(self) -> bool:
        return self == math.floor(self)


def _binary_method(name: str, function: Binary, *, reflected: bool) -> Callable[[_Methods, object], object]:
    def method(self: _Methods, other: object) -> object:
        a, b = self.node.current(), expression(other)
        if isinstance(b, Expr) or type(b) in (int, float, bool):
            by_numpy = isinstance(self, NumpyFloat) or isinstance(other, NumpyFloat | numpy.float64)
            return wrap(function(b, a) if reflected else function(a, b), by_numpy)
        if function is algebra.mul and type(b) is list and len(b) == 1 and isinstance(a, Expr):
            return current().iteration.repeat(b[0], a)
        if isinstance(b, complex):
            why = "a complex number cannot vary; multiply a tensor by the complex number first"
            return getattr(complex(current().conditions.pin(a, why)), name)(b)
        return NotImplemented

    return method


def _unary_method(function: Unary) -> Callable[[_Methods], float]:
    return lambda self: wrap(function(self.node.current()), isinstance(self, NumpyFloat))


for _name, _function in (ARITHMETIC | COMPARISONS).items():
    setattr(_Methods, f"__{_name}__", _binary_method(f"__{_name}__", _function, reflected=False))
for _name, _function in ARITHMETIC.items():
    setattr(_Methods, f"__r{_name}__", _binary_method(f"__r{_name}__", _function, reflected=True))
for _name, _function in UNARY.items():
    setattr(_Methods, f"__{_name}__", _unary_method(_function))


class Int(_Methods, torch.SymInt):
    __class__ = property(lambda self: int)
    __index__ = _Methods.__int__


class Float(_Methods, torch.SymFloat):
    __class__ = property(lambda self: float)


class NumpyFloat(Float):
    """What NumPy would make a `float64`, which `torch.tensor` does not narrow as it does a Python float."""


class Bool(_Methods, torch.SymBool):
    __class__ = property(lambda self: bool)
    __index__ = _Methods.__int__


_CLASSES: dict[type, type] = {int: Int, float: Float, bool: Bool, numpy.float64: NumpyFloat}
