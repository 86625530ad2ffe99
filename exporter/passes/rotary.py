"""Rotary position embeddings, in their usual spellings."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch

from exporter.ir.graph import Arg, Value
from exporter.passes import operators
from exporter.passes.matching import has_type_of, is_last, number, operands, static_cut
from exporter.passes.rewriter import Rewriter, aten, rule
from shape_inference import Size

_LONGEST_DERIVATION = 16


@rule("add")
def fuse_rotated_halves(r: Rewriter, out: Value) -> Value | None:
    """x * cos + cat([-x2, x1]) * sin -> rotary(x), if cos and sin are the same for both halves of x."""
    for straight, turned in operands(r, out, "add"):
        for swapped, sin in operands(r, turned, "mul"):
            x = _swapped_from(r, swapped)
            if not has_type_of(x, out) or not isinstance(sin, Value):
                continue
            depth = x.sizes[-1]
            for factor, cos in operands(r, straight, "mul"):
                if factor is not x or not isinstance(cos, Value):
                    continue
                if _has_equal_halves(r, cos, depth) and _has_equal_halves(r, sin, depth):
                    cos, sin = (r.narrow(table, -1, 0, depth // 2) for table in (cos, sin))
                    return _rotary(r, x, cos, sin, interleaved=False)
    return None


@rule("cat reshape flatten.using_ints")
def fuse_rotated_pairs(r: Rewriter, out: Value) -> Value | None:
    """cat([x1 * cos - x2 * sin, x2 * cos + x1 * sin]) -> rotary(x); stacked and flattened, its interleaved form."""
    interleaved = r.producer(out)[0] != "cat"
    joined = r.producer(out)[1] if interleaved else out
    match r.producer(joined):
        case (name, (real, imaginary), axis) if name == ("stack" if interleaved else "cat") and is_last(axis, joined):
            for a, b, cos, sin in _rotations(r, real, imaginary):
                x = _whole(r, a, b, interleaved)
                if has_type_of(x, out):
                    return _rotary(r, x, cos, sin, interleaved=interleaved)
    return None


def _rotations(r: Rewriter, real: Arg, imaginary: Arg) -> Iterator[tuple[Arg, Arg, Arg, Arg]]:
    """Each `(a, b, cos, sin)` for which these are `a * cos - b * sin` and `b * cos + a * sin`."""
    match r.producer(real), r.producer(imaginary):
        case ("sub", left, right, 1), ("add", first, second, 1):
            terms = operands(r, first, "mul") + operands(r, second, "mul")
            for a, cos in operands(r, left, "mul"):
                for b, sin in operands(r, right, "mul"):
                    if (b, cos) in terms and (a, sin) in terms:
                        yield a, b, cos, sin


def _swapped_from(r: Rewriter, swapped: Arg) -> Value | None:
    match r.producer(swapped):
        case ("cat", (negated, first), axis) if (
            isinstance(swapped, Value) and is_last(axis, swapped) and r.producer(negated)[:1] == ("neg",)
        ):
            return _whole(r, first, r.producer(negated)[1], interleaved=False)
    return None


def _whole(r: Rewriter, first: Arg, second: Arg, interleaved: bool) -> Value | None:
    """The tensor of which these are the two halves, or the even and the odd elements, along the last axis."""
    match r.producer(first), r.producer(second):
        case ("slice" | "narrow", x, *_) as a, ("slice" | "narrow", other, *_) as b if x is other:
            depth, last = x.sizes[-1], x.rank - 1
            if isinstance(depth, int) and depth > 0 and depth % 2 == 0:
                every = range(depth)
                parts = (every[::2], every[1::2]) if interleaved else (every[: depth // 2], every[depth // 2 :])
                return x if (static_cut(*a), static_cut(*b)) == ((last, parts[0]), (last, parts[1])) else None
    return None


def _has_equal_halves(r: Rewriter, table: Value, depth: Size) -> bool:
    """Whether its last axis has this size, and provably holds the same half twice."""
    if not isinstance(depth, int) or depth % 2:
        return False
    for _ in range(_LONGEST_DERIVATION):
        if table.sizes[-1:] != (depth,):
            return False
        if table.constant is not None:
            return r.once(("halves", table), functools.partial(_repeats_itself, table.constant))
        match r.producer(table):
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


def _repeats_itself(table: torch.Tensor) -> bool:
    return torch.equal(*table.chunk(2, -1))


def _is_positions(index: Value | None) -> bool:
    return index is None or index.dtype == torch.int64


def _rotary(r: Rewriter, x: Value, cos: Arg, sin: Arg, *, interleaved: bool) -> Value | None:
    """`x` has its heads on axis 1 or 2: the one that the tables are broadcast along."""
    if x.rank != 4 or x.dtype not in operators.FUSED_DTYPES or not isinstance(cos, Value) or not isinstance(sin, Value):
        return None
    sizes = (1, 1, 1, 1, *cos.sizes)[-4:]
    fits = sizes[3] == x.sizes[3] // 2
    head_axis = next((axis for axis in (1, 2) if sizes[axis] == 1 and isinstance(x.sizes[axis], int)), None)
    if not fits or head_axis is None or cos.type != sin.type or cos.dtype != x.dtype or len(cos.sizes) > 4:
        return None
    batch, heads, length, depth = x.sizes[0], x.sizes[head_axis], x.sizes[3 - head_axis], x.sizes[3]
    if heads == 0:
        return None
    full = (batch, length, depth // 2)
    tables = [r.reshape(table, sizes[0], sizes[3 - head_axis], depth // 2) for table in (cos, sin)]
    tables = [r.emit(aten.expand.default, table, full, shape=full) for table in tables]
    source = x if head_axis == 1 else r.reshape(x, batch, length, heads * depth)
    return r.reshape(r.emit(operators.rotary, source, *tables, heads, interleaved), *x.sizes)
