"""The symbolic int, float and bool that a model sees in place of sizes and `.item()`s."""

from __future__ import annotations

import functools
import math
import operator
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy
import torch

from exporter.python import frames
from exporter.tracer.session import active, current
from shape_inference import Expr, Number, algebra, evaluate, kind_of, torch_private

_OWN_CLASS = re.compile(r"\b(Int|Float|NumpyFloat|Bool|Sequence|GrowingList)\b")
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def is_symbolic(x: Any) -> bool:
    return isinstance(x, _SYMBOLIC)


def expression(x: Any) -> Any:
    """The expression behind a symbolic number; anything else as it is."""
    if is_symbolic(x):
        return x.node.current()
    return x.item() if isinstance(x, numpy.generic) else x


def wrap(x: Any, by_numpy: bool = False) -> Any:
    if not isinstance(x, Expr):
        return x
    return _CLASSES[numpy.float64 if by_numpy and x.kind is float else x.kind](Node(x))


def _bitwise(logical: Callable[..., Any], plain: Callable[[int, int], int]) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        if kind_of(a) is bool and kind_of(b) is bool:
            return logical(a, b)
        a, b = (b, a) if isinstance(b, Expr) else (a, b)
        if plain is operator.and_ and isinstance(b, int) and b >= 0 and b & (b + 1) == 0:
            return algebra.mod(a, b + 1)
        return plain(_pin(a, "a bitwise operator"), _pin(b, "a bitwise operator"))

    return apply


def _pin(x: Any, use: str) -> Any:
    return current().pin(x, f"{use} needs a plain number", liftable=True) if isinstance(x, Expr) else x


def absolute(x: Number) -> Any:
    return algebra.where(algebra.lt(x, 0), algebra.mul(x, -1), x)


ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": algebra.add,
    "sub": algebra.sub,
    "mul": algebra.mul,
    "truediv": algebra.truediv,
    "floordiv": algebra.floordiv,
    "mod": algebra.mod,
    "pow": algebra.power,
    "lshift": lambda a, b: algebra.mul(a, algebra.power(2, algebra.maximum(b, 0))),
    "rshift": lambda a, b: algebra.floordiv(a, algebra.power(2, algebra.maximum(b, 0))),
    "and": _bitwise(algebra.all_of, operator.and_),
    "or": _bitwise(algebra.any_of, operator.or_),
    "xor": _bitwise(algebra.ne, operator.xor),
    "sym_min": algebra.minimum,
    "sym_max": algebra.maximum,
}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": algebra.eq,
    "ne": algebra.ne,
    "lt": algebra.lt,
    "le": algebra.le,
    "gt": lambda a, b: algebra.lt(b, a),
    "ge": lambda a, b: algebra.le(b, a),
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "neg": lambda x: algebra.mul(x, -1),
    "pos": lambda x: x,
    "abs": absolute,
    "invert": lambda x: algebra.sub(-1, x),
    "sym_float": algebra.to_float,
    "sym_not": algebra.negate,
    "sym_sqrt": functools.partial(algebra.float_function, "sqrt"),
    **{how: functools.partial(algebra.rounded, how) for how in ("floor", "ceil", "trunc")},
}


class Node:
    """The object inside a `torch.SymInt`, on which PyTorch's C++ does its arithmetic and asks its questions."""

    shape_env = None

    def __init__(self, expr: Any) -> None:
        self.expr = expr
        tracer = active.tracer
        self._token = tracer and tracer.token
        self._numbers = tracer.recorder.numbers if tracer else {}

    def current(self) -> Any:
        """A number that outlives its export, in some cache, is the plain number that it was."""
        if active.tracer is not None and active.tracer.token is self._token:
            return self.expr
        return evaluate(self.expr, self._numbers)

    def __getattr__(self, name: str) -> Any:
        short = name.removeprefix("int_").removeprefix("float_").removesuffix("_by_natural")
        short = {"sym_and": "and", "sym_or": "or"}.get(short, short)
        if binary := ARITHMETIC.get(short) or COMPARISONS.get(short):
            return lambda other: Node(binary(self.current(), other.current()))
        if short in UNARY:
            return lambda: Node(UNARY[short](self.current()))
        if name in ("wrap_int", "wrap_float", "wrap_bool"):
            return Node
        if name in ("is_int", "is_float", "is_bool", "is_nested_int"):
            return lambda: kind_of(self.expr).__name__ == name[3:]
        if name in ("guard_bool", "guard_or_false", "guard_or_true", "guard_size_oblivious", "bool_"):
            return lambda *_: current().decide(self.current())
        raise AttributeError(name)

    def guard_int(self, *_: Any) -> Any:
        return current().stand_in(self.current())

    guard_float = guard_int

    def int_(self) -> Any:
        return _pin(self.current(), "PyTorch")

    def expect_true(self, *_: Any) -> bool:
        return current().conditions.require(self.current())

    def statically_known_true(self, *_: Any) -> bool:
        return current().recorder.facts.settle(self.current()) is True

    def maybe_as_int(self) -> int | None:
        return self.expr if type(self.expr) is int else None

    def has_hint(self) -> bool:
        return True

    def is_constant(self) -> bool:
        return False

    def clone(self) -> Node:
        return self

    def str(self) -> Any:
        return repr(self.expr)


class Unhashable(TypeError):
    """Libraries that cache by size fall back on computing when they get this; otherwise the size is pinned."""

    def __init__(self, site: Any) -> None:
        super().__init__("unhashable type: a size that varies")
        self.site = site


def was_rejected(error: BaseException) -> bool:
    """Whether compiled code turned down a symbolic number or list where it wanted a real one."""
    return type(error) in (TypeError, RuntimeError) and _OWN_CLASS.search(str(error)) is not None


def made_plain(tree: Any, kinds: Any, user: str) -> Any:
    def plain(x: Any) -> Any:
        return _pin(expression(x), user) if is_symbolic(x) and isinstance(x, kinds) else x

    return torch_private.tree_map(plain, tree)


class _Methods:
    """`isinstance(size, int)` falls back on `__class__`, so each class below claims to be Python's own."""

    node: Any

    def __bool__(self) -> bool:
        truth = algebra.to_bool(self.node.current())
        return current().decide(truth, sys._getframe(1)) if isinstance(truth, Expr) else truth

    def __int__(self) -> int:
        return int(_pin(algebra.to_int(self.node.current()), "this call"))

    def __float__(self) -> float:
        return float(_pin(self.node.current(), "this call"))

    def __hash__(self) -> int:
        x = self.node.current()
        if (
            isinstance(x, Expr)
            and x.kind is not bool
            and (site := current().site()) not in current().lessons.plain_reads
        ):
            raise Unhashable(site)
        return hash(_pin(x, "a dict, set or cache"))

    def __format__(self, spec: str) -> str:
        x = self.node.current()
        if isinstance(x, Expr) and frames.is_for_message(current().recorder.root_frame, is_text=True):
            x = current().recorder.number(x)
        return format(_pin(x, "text"), spec)

    def __repr__(self) -> str:
        return format(self)

    def __round__(self, ndigits: Any = None) -> Any:
        x = self.node.current()
        if ndigits is None or (kind_of(x) is not float and ndigits >= 0):
            return wrap(algebra.rounded("round", x))
        return round(_pin(x, "rounding to digits"), ndigits)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __sym_ite__(self, a: Any, b: Any) -> Any:
        return wrap(algebra.where(self.node.current(), expression(a), expression(b)))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        operands = [expression(x) for x in inputs]
        function = _UFUNCS.get(ufunc.__name__)
        if (
            function
            and method == "__call__"
            and not options
            and all(isinstance(x, Expr | int | float) for x in operands)
        ):
            return wrap(function(*operands), by_numpy=True)
        return getattr(ufunc, method)(*(_pin(x, "NumPy") for x in operands), **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return numpy.array(_pin(self.node.current(), "NumPy"), dtype)

    def bit_length(self) -> Any:
        return wrap(algebra.rounded("ceil", algebra.float_function("log2", absolute(self.node.current()) + 1)))

    def item(self) -> Any:
        """With `astype`, what code expects of the result of a NumPy function."""
        return wrap(self.node.current())

    def astype(self, dtype: Any) -> Any:
        convert = {"f": algebra.to_float, "b": algebra.to_bool}.get(numpy.dtype(dtype).kind, algebra.to_int)
        return wrap(convert(self.node.current()), by_numpy=numpy.dtype(dtype) == numpy.float64)

    def is_integer(self) -> Any:
        return self == math.floor(self)


def _binary(name: str, function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        a, b = self.node.current(), expression(other)
        if isinstance(b, Expr) or type(b) in (int, float, bool):
            by_numpy = isinstance(self, NumpyFloat) or isinstance(other, NumpyFloat | numpy.float64)
            return wrap(function(b, a) if reflected else function(a, b), by_numpy)
        if function is algebra.mul and type(b) is list and len(b) == 1 and isinstance(a, Expr):
            return current().repeated(b[0], a)
        if isinstance(b, complex):
            plain = current().pin(a, "a complex number cannot vary; multiply a tensor by the complex number first")
            return getattr(complex(plain), f"__{'r' * reflected}{name}__")(b)
        return NotImplemented

    return method


for _name, _function in (ARITHMETIC | COMPARISONS).items():
    setattr(_Methods, f"__{_name}__", _binary(_name, _function))
    if _name in ARITHMETIC:
        setattr(_Methods, f"__r{_name}__", _binary(_name, _function, reflected=True))
for _name, _unary in UNARY.items():
    setattr(
        _Methods,
        f"__{_name}__",
        lambda self, function=_unary: wrap(function(self.node.current()), isinstance(self, NumpyFloat)),
    )


def _as_float(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: algebra.to_float(function(x)) if kind_of(x) is float else x


_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": algebra.add,
    "subtract": algebra.sub,
    "multiply": algebra.mul,
    "divide": algebra.truediv,
    "floor_divide": algebra.floordiv,
    "remainder": algebra.mod,
    "power": algebra.power,
    "minimum": algebra.minimum,
    "maximum": algebra.maximum,
    "absolute": absolute,
    "negative": UNARY["neg"],
    "square": lambda x: algebra.mul(x, x),
    "rint": _as_float(functools.partial(algebra.rounded, "round")),
    **dict(zip(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"), COMPARISONS.values())),
    **{how: _as_float(UNARY[how]) for how in ("floor", "ceil", "trunc")},
    **{name: functools.partial(algebra.float_function, name) for name in algebra.FLOAT_FUNCTIONS},
}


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


_CLASSES: dict[type, Any] = {int: Int, float: Float, bool: Bool, numpy.float64: NumpyFloat}
