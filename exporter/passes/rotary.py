"""Rotary position embeddings, in their usual spellings."""

from __future__ import annotations

from typing import Any

import torch

from exporter.ir.graph import Value
from exporter.passes import operators
from exporter.passes.matching import is_last, number, operands, static_cut
from exporter.passes.rewriter import Rewriter, aten, rule, shape_of

_LONGEST_DERIVATION = 16


@rule("add")
def fuse_rotated_halves(r: Rewriter, out: Value) -> Value | None:
    """x * cos + cat([-x2, x1]) * sin -> rotary(x), if cos and sin are the same for both halves of x."""
    for straight, turned in operands(r, out, "add"):
        for swapped, sin in operands(r, turned, "mul"):
            x = _swapped_from(r, swapped)
            for factor, cos in operands(r, straight, "mul") if x else ():
                if factor is x and all(_has_equal_halves(r, t) and t.shape[-1] == x.shape[-1] for t in (cos, sin)):
                    return _rotary(r, x, *(r.narrow(t, -1, 0, x.shape[-1] // 2) for t in (cos, sin)), interleaved=False)
    return None


@rule("cat reshape flatten.using_ints")
def fuse_rotated_pairs(r: Rewriter, out: Value) -> Value | None:
    """cat([x1 * cos - x2 * sin, x2 * cos + x1 * sin]) -> rotary(x); stacked and flattened, its interleaved form."""
    interleaved = r.made(out)[0] != "cat"
    joined = r.made(out)[1] if interleaved else out
    match r.made(joined):
        case (name, (real, imaginary), axis) if name == ("stack" if interleaved else "cat") and is_last(axis, joined):
            match r.made(real):
                case ("sub", left, right, 1):
                    terms = [
                        {*r.made(t)[1:]} for pair in operands(r, imaginary, "add")[:1] for t in pair if _is_mul(r, t)
                    ]
                    for a, cos in operands(r, left, "mul"):
                        for b, sin in operands(r, right, "mul"):
                            x = _whole(r, a, b, interleaved)
                            if x and {b, cos} in terms and {a, sin} in terms:
                                return _rotary(r, x, cos, sin, interleaved=interleaved)
    return None


def _is_mul(r: Rewriter, x: Any) -> bool:
    return bool(operands(r, x, "mul"))


def _swapped_from(r: Rewriter, swapped: Any) -> Any:
    match r.made(swapped):
        case ("cat", (negated, first), axis) if is_last(axis, swapped) and r.made(negated)[:1] == ("neg",):
            return _whole(r, first, r.made(negated)[1], interleaved=False)
    return None


def _whole(r: Rewriter, first: Any, second: Any, interleaved: bool) -> Value | None:
    """The tensor of which these are the two halves, or the even and the odd elements, along the last axis."""
    match r.made(first), r.made(second):
        case ("slice" | "narrow", x, *_) as a, ("slice" | "narrow", other, *_) as b if x is other:
            depth, last = x.shape[-1], x.rank - 1
            if isinstance(depth, int) and depth > 0 and depth % 2 == 0:
                every = range(depth)
                parts = (every[::2], every[1::2]) if interleaved else (every[: depth // 2], every[depth // 2 :])
                return x if (static_cut(*a), static_cut(*b)) == ((last, parts[0]), (last, parts[1])) else None
    return None


def _has_equal_halves(r: Rewriter, table: Any) -> bool:
    """Whether it provably repeats itself along the last axis."""
    if not isinstance(table, Value) or not shape_of(table):
        return False
    depth = shape_of(table)[-1]
    for _ in range(_LONGEST_DERIVATION):
        if shape_of(table)[-1:] != (depth,) or not isinstance(depth, int) or depth % 2:
            return False
        if table.constant is not None:
            if ("halves", table) not in r.memo:
                r.memo["halves", table] = torch.equal(*table.constant.chunk(2, -1))
            return r.memo["halves", table]
        match r.made(table):
            case ("cat", (first, second), axis):
                return first is second and is_last(axis, table)
            case ("cos" | "sin" | "_to_copy" | "unsqueeze" | "reshape" | "expand" | "embedding", source, *_):
                table = source
            case ("squeeze" | "squeeze.dim" | "squeeze.dims", source, *_):
                table = source
            case ("mul", source, factor) if number(factor) is not None:
                table = source
            case ("slice" | "narrow" | "select.int" | "index_select", source, axis, *_) if not is_last(axis, source):
                table = source
            case ("index", source, indices) if len(indices) < source.rank and all(map(_is_positions, indices)):
                table = source
            case _:
                return False
    return False


def _is_positions(index: Value | None) -> bool:
    return index is None or index.dtype == torch.int64


def _rotary(r: Rewriter, x: Any, cos: Any, sin: Any, *, interleaved: bool) -> Value | None:
    """`x` has its heads on axis 1 or 2: the one that the tables are broadcast along."""
    if x.rank != 4 or x.dtype not in operators.FUSED_DTYPES or not isinstance(cos, Value) or not isinstance(sin, Value):
        return None
    sizes = (1, 1, 1, 1, *shape_of(cos))[-4:]
    fits = sizes[3] == x.shape[3] // 2
    head_axis = next((axis for axis in (1, 2) if sizes[axis] == 1 and isinstance(x.shape[axis], int)), None)
    if not fits or head_axis is None or cos.type != sin.type or cos.dtype != x.dtype or len(shape_of(cos)) > 4:
        return None
    batch, heads, length, depth = x.shape[0], x.shape[head_axis], x.shape[3 - head_axis], x.shape[3]
    full = (batch, length, depth // 2)
    tables = [r.reshape(table, sizes[0], sizes[3 - head_axis], depth // 2) for table in (cos, sin)]
    tables = [r.emit(aten.expand.default, table, full, shape=full) for table in tables]
    source = x if head_axis == 1 else r.reshape(x, batch, length, heads * depth)
    return r.reshape(r.emit(operators.rotary, source, *tables, heads, interleaved), *x.shape) if heads else None
