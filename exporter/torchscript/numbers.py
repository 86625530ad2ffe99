"""TorchScript's operators on ints, floats and bools, for those that vary."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import cast

import torch

from exporter.ir.graph import Value
from exporter.python.untraced import untraced
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies.numbers import expression, wrap
from exporter.tracer.proxies.tensor import TracedTensor
from exporter.tracer.rewrite.replacements import callee
from shape_inference import Expr, Number, Size, algebra
from shape_inference.expr import FLOAT_FUNCTIONS
from shape_inference.slicing import range_length

aten = torch.ops.aten
Scalar = torch.Tensor | float

_ON_SIZES: dict[object, Callable[..., Size]] = {
    aten.scalar_tensor: lambda size, *_: algebra.to_int(size),
    aten.add: lambda a, b, alpha: algebra.add(a, algebra.mul(b, alpha)),
    aten.sub: lambda a, b, alpha: algebra.sub(a, algebra.mul(b, alpha)),
    aten.rsub: lambda a, b, alpha: algebra.sub(b, algebra.mul(a, alpha)),
    aten.mul: algebra.mul,
    aten.neg: lambda a: algebra.sub(0, a),
    aten.floor_divide: algebra.floordiv,
    aten.remainder: algebra.mod,
}


def _as_size(value: Value) -> Size | None:
    """The expression for a tensor that is computed from sizes alone, as `torch.jit.trace` does with every size."""
    if value.dtype != torch.int64 or value.shape != ():
        return None
    if value.constant is not None:
        return int(value.constant)
    if value.node is None:
        return None
    op, args = getattr(value.node.op, "overloadpacket", None), value.node.args
    if op is aten.div and args[-1] == "floor":
        op, args = aten.floor_divide, args[:2]
    if op not in _ON_SIZES:
        return None
    operands = [_as_size(arg) if isinstance(arg, Value) else arg for arg in args]
    is_known = all(size is not None for size, arg in zip(operands, args) if isinstance(arg, Value))
    return _ON_SIZES[op](*operands) if is_known else None


@acts_for_model
def number_of(x: Scalar) -> Number:
    """The expression or plain number for a number, or for a tensor's only element."""
    if not isinstance(x, torch.Tensor):
        return expression(x)
    number = expression(x.item())
    if isinstance(number, Expr) and isinstance(x, TracedTensor):
        size = untraced(_as_size, x.slot.value)
        return number if size is None else size
    return number


def as_bool(x: Scalar) -> bool:
    return cast(bool, wrap(algebra.to_bool(number_of(x))))


def as_int(x: Scalar) -> int:
    return wrap(algebra.to_int(number_of(x)))


def as_float(x: Scalar) -> float:
    return wrap(algebra.to_float(number_of(x)))


def as_number(x: Scalar) -> float:
    return wrap(number_of(x))


def counting(rounds: int) -> Iterable[int]:
    return callee(range)(rounds)


def as_tensor(number: float) -> torch.Tensor:
    if isinstance(number, bool):
        return torch.tensor(number)
    return torch.tensor(number, dtype=torch.int64 if isinstance(number, int) else torch.float64)


CONVERSIONS: dict[str, Callable[[Scalar], float]] = {
    "BoolType": as_bool,
    "IntType": as_int,
    "FloatType": as_float,
    "NumberType": as_number,
}
"""By the kind of a TorchScript type."""

_AS_IN_PYTHON = "add sub mul neg floordiv eq ne lt le gt ge __and__ __or__ __xor__ __lshift__ __rshift__"
_AS_IN_MATH = ("floor", "ceil", "log", "fabs", "isnan", "isinf", "isfinite", *FLOAT_FUNCTIONS)
ARITHMETIC: dict[str, Callable[..., object]] = {
    **{f"aten::{name}": getattr(operator, name) for name in _AS_IN_PYTHON.split()},
    **{f"aten::{name}": callee(getattr(math, name)) for name in _AS_IN_MATH},
    **{f"aten::{name}": as_number for name in ("Int", "Float", "Bool")},
    "aten::__not__": lambda x: wrap(algebra.negate(expression(x))),
    "aten::__range_length": lambda *bounds: wrap(range_length(*map(expression, bounds))),
    "aten::__derive_index": lambda index, start, step: start + index * step,
    "aten::div": operator.truediv,
    "aten::divmod": divmod,
    "aten::pow": lambda a, b: as_float(a) ** b,
    "aten::remainder": operator.mod,
    "aten::round": round,
    "prim::abs": abs,
    "prim::max": callee(max),
    "prim::min": callee(min),
}
"""The results are still to be converted to the type that the operator declares."""
