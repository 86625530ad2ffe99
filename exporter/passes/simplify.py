"""Operators that do nothing, and rearrangements that cancel or combine."""

from __future__ import annotations

import torch

from exporter.ir.graph import Value
from exporter.passes.matching import has_type_of, number
from exporter.passes.rewriter import Rewriter, aten, rule
from shape_inference import Expr
from shape_inference.axes import swapped, wrap_axis

_RESHAPES = "reshape unsqueeze squeeze squeeze.dim squeeze.dims flatten.using_ints"
_SMALL_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32)
_RESHAPE_NAMES = frozenset(_RESHAPES.split())


@rule(f"alias expand expand_as repeat slice narrow {_RESHAPES}")
def drop_unchanged(r: Rewriter, out: Value) -> Value | None:
    """x.expand(x.shape) -> x, and likewise whatever else changes nothing if it leaves the shape as it is."""
    x = r.producer(out)[1]
    return x if x.type == out.type else None


@rule("mul div add sub __and__ bitwise_and logical_and")
def drop_neutral(r: Rewriter, out: Value) -> Value | None:
    """x * 1 -> x, x + 0 -> x, x & True -> x. Floats keep their + 0, which turns -0.0 into 0.0."""
    match r.producer(out):
        case ("mul" | "div", x, other) if number(other) == 1:
            pass
        case ("mul", other, x) if number(other) == 1:
            pass
        case ("add" | "sub", x, other, _) if number(other) == 0 and not out.dtype.is_floating_point:
            pass
        case ("__and__" | "bitwise_and" | "logical_and", a, Value() as b) if out.dtype == torch.bool:
            if number(b) is not True and number(a) is not True:
                return None
            x = a if number(b) is True else b
        case _:
            return None
    return x if has_type_of(x, out) else None


@rule("cat")
def drop_empty_parts(r: Rewriter, out: Value) -> Value | None:
    """cat([[], x]) -> x, which is how a cache starts."""
    parts = [part for part in r.producer(out)[1] if 0 not in part.sizes]
    return parts[0] if len(parts) == 1 and parts[0].type == out.type else None


@rule("transpose.int permute")
def combine_permutes(r: Rewriter, out: Value) -> Value | None:
    """permute(transpose(x)) -> permute(x) with no negative axis, or just x."""
    name, x, *axes = r.producer(out)
    unmoved = tuple(range(x.rank))
    order = tuple(wrap_axis(axis, x.rank) for axis in axes[0]) if name == "permute" else swapped(unmoved, *axes)
    match r.producer(x):
        case ("permute", source, earlier):
            x, order = source, tuple(earlier[axis] for axis in order)
    if tuple(x.sizes[axis] for axis in order) != out.sizes:
        return None
    if order == unmoved:
        return x
    return None if r.producer(out) == ("permute", x, order) else r.permute(x, *order)


@rule(_RESHAPES)
def combine_reshapes(r: Rewriter, out: Value) -> Value | None:
    """reshape(reshape(x)) -> reshape(x), and likewise any chain, unless its target would have to be computed."""
    name, x, *_ = r.producer(out)
    inner = r.producer(x)
    if not inner or inner[0] not in _RESHAPE_NAMES:
        return None
    sizes, source = out.sizes, inner[1]
    if name == "reshape" or source.shape == sizes or sum(isinstance(size, Expr) for size in sizes) <= 1:
        return r.reshape(source, *sizes)
    return None


@rule("reshape")
def unflatten_product(r: Rewriter, out: Value) -> Value | None:
    """reshape(addmm(b, reshape(x), w)) -> linear(x, w.T, b)"""
    product = r.producer(out)[1]
    match r.producer(product):
        case ("addmm", Value(rank=1) as bias, rows, Value(constant=matrix) as weight, 1, 1) if matrix is not None:
            width = matrix.shape[1]
            keeps_columns = width > 0 and out.sizes[-1:] == (width,)
            if r.producer(rows)[:1] == ("reshape",) and keeps_columns and r.used_once(product, weight):
                x = r.reshape(rows, *out.sizes[:-1], len(matrix))
                transposed = Value.of(matrix.detach().permute([1, 0]), weight.name)
                return r.emit(aten.linear.default, x, transposed, bias, shape=out.shape)
    return None


@rule("sum sum.dim_IntList")
def sum_before_widening(r: Rewriter, out: Value) -> Value | None:
    """sum(x.long()) -> sum(x) for small integers, whose total needs no exact form for 64 bits."""
    _, wide, *rest = r.producer(out)
    match r.producer(wide):
        case ("_to_copy", x, *_) if wide.dtype == out.dtype == torch.int64 and x.dtype in _SMALL_INTEGERS:
            return r.emit(r.operator(out), x, *rest, shape=out.shape, dtype=out.dtype)
    return None
