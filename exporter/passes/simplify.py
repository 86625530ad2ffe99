"""Operators that do nothing, and rearrangements that cancel or combine."""

from __future__ import annotations

import torch

from exporter.ir.graph import Value
from exporter.passes.matching import number
from exporter.passes.rewriter import Rewriter, aten, rule, shape_of
from shape_inference import Expr

_RESHAPES = "reshape unsqueeze squeeze squeeze.dim squeeze.dims flatten.using_ints"
_RESHAPE_NAMES = frozenset(_RESHAPES.split())


@rule(f"alias expand expand_as repeat slice narrow {_RESHAPES}")
def drop_unchanged(r: Rewriter, out: Value) -> Value | None:
    """These change nothing if they leave the shape as it is."""
    return r.made(out)[1]


@rule("mul div add sub __and__ bitwise_and logical_and")
def drop_neutral(r: Rewriter, out: Value) -> Value | None:
    """x * 1 -> x. Floats keep their + 0, which turns -0.0 into 0.0."""
    match r.made(out):
        case ("mul" | "div", Value() as x, other) if number(other) == 1:
            return x
        case ("mul", other, Value() as x) if number(other) == 1:
            return x
        case ("add" | "sub", Value() as x, other, _) if number(other) == 0 and not out.dtype.is_floating_point:
            return x
        case (name, a, Value() as b) if "and" in name and out.dtype == torch.bool:
            return a if number(b) is True else b if number(a) is True else None
    return None


@rule("cat")
def drop_empty_parts(r: Rewriter, out: Value) -> Value | None:
    """cat([[], x]) -> x, which is how a cache starts."""
    parts = [part for part in r.made(out)[1] if 0 not in shape_of(part)]
    return parts[0] if len(parts) == 1 else None


@rule("transpose.int permute")
def combine_permutes(r: Rewriter, out: Value) -> Value | None:
    """Any transposition becomes one `permute` with no negative axis, or nothing."""
    name, x, *axes = r.made(out)
    unmoved = list(range(x.rank))
    order = [axis % x.rank for axis in axes[0]] if name == "permute" else list(unmoved)
    if name != "permute" and order:
        order[axes[0]], order[axes[1]] = order[axes[1]], order[axes[0]]
    match r.made(x):
        case ("permute", source, earlier):
            x, order = source, [earlier[axis] for axis in order]
    if order == unmoved:
        return x
    return None if r.made(out) == ("permute", x, tuple(order)) else r.permute(x, *order)


@rule(_RESHAPES)
def combine_reshapes(r: Rewriter, out: Value) -> Value | None:
    """A chain becomes one reshape, unless its target would have to be computed only for that."""
    name, x, *_ = r.made(out)
    inner = r.made(x)
    if not inner or inner[0] not in _RESHAPE_NAMES:
        return None
    sizes, source = shape_of(out), inner[1]
    if name == "reshape" or source.shape == sizes or sum(isinstance(size, Expr) for size in sizes) <= 1:
        return r.reshape(source, *sizes)
    return None


@rule("reshape")
def unflatten_product(r: Rewriter, out: Value) -> Value | None:
    """reshape(addmm(b, reshape(x), w)) -> linear(x, w.T, b)"""
    product = r.made(out)[1]
    match r.made(product):
        case ("addmm", Value(rank=1) as bias, rows, Value(constant=matrix) as weight, 1, 1) if matrix is not None:
            *leading, width = shape_of(out) or (None,)
            if r.made(rows)[:1] == ("reshape",) and width == matrix.shape[1] > 0 and r.used_once(product, weight):
                transposed = Value.of(matrix.detach().permute([1, 0]), weight.name)
                return r.emit(
                    aten.linear.default, r.reshape(rows, *leading, len(matrix)), transposed, bias, shape=out.shape
                )
    return None
