"""Attention masks that are built from grids of positions, back to the few elements that they depend on."""

from __future__ import annotations

import math

import torch

from exporter.ir.graph import Arg, Value
from exporter.passes.matching import has_type_of, number, operands, scaled
from exporter.passes.rewriter import Rewriter, aten, rule
from shape_inference import Shape, Size


def _unreshaped(r: Rewriter, x: Value) -> Value:
    while r.producer(x)[:1] in (("reshape",), ("unsqueeze",)):
        x = r.producer(x)[1]
    return x


def _unexpanded(r: Rewriter, x: Value) -> Value:
    while r.producer(x)[:1] == ("expand",):
        x = r.producer(x)[1]
    return x


def _expanded(r: Rewriter, x: Value, sizes: Shape) -> Value:
    return r.emit(aten.expand.default, x, sizes, False, shape=sizes)


def _is_filled_with(r: Rewriter, x: Arg, fill: bool | float) -> bool:
    constant = _unexpanded(r, x).constant if isinstance(x, Value) else None
    return constant is not None and bool((constant == fill).all())


def _is_count(r: Rewriter, x: Value) -> bool:
    """Whether the elements are 0, 1, 2 and so on."""
    if x.dtype != torch.int64:
        return False
    if x.constant is not None:
        return torch.equal(x.constant.flatten(), torch.arange(x.constant.numel(), device=x.constant.device))
    match r.producer(_unreshaped(r, x)):
        case ("arange.start_step", 0, _, 1, *_):
            return True
    return False


def _long_axes(sizes: Shape) -> list[tuple[int, Size]]:
    """The axes whose size is not the constant 1, counted from the end, with their sizes."""
    return [(axis - len(sizes), size) for axis, size in enumerate(sizes) if size != 1]


@rule("index")
def drop_identity_index(r: Rewriter, out: Value) -> Value | None:
    """x[arange(b)[:, None, None], arange(n)] -> x[:, None, :]"""
    _, x, indices = r.producer(out)
    if len(indices) != x.rank or not all(isinstance(index, Value) and _is_count(r, index) for index in indices):
        return None
    spans = [_long_axes(index.sizes) for index in indices]
    if any([length for _, length in span] != ([] if size == 1 else [size]) for span, size in zip(spans, x.sizes)):
        return None
    if [each for span in spans for each in span] != _long_axes(out.sizes):
        return None
    if 1 in x.sizes:
        return r.reshape(x, *out.sizes)
    for axis, size in enumerate(out.sizes):
        if size == 1:
            x = r.emit(aten.unsqueeze.default, x, axis, shape=(*x.sizes[:axis], 1, *x.sizes[axis:]))
    return x


@rule("ge")
def settle_positions(r: Rewriter, out: Value) -> Value | None:
    """arange(n) >= 0 -> True"""
    _, x, bound = r.producer(out)
    if number(bound) != 0 or not _is_count(r, x):
        return None
    return _expanded(r, Value.of(torch.tensor(True)), out.sizes)


@rule("__and__ bitwise_and logical_and")
def drop_true_operand(r: Rewriter, out: Value) -> Value | None:
    """ones(n, 1) & x -> x.expand(n, m)"""
    _, a, b = r.producer(out)
    for x, other in ((a, b), (b, a)):
        if isinstance(x, Value) and x.dtype == out.dtype == torch.bool and _is_filled_with(r, other, True):
            return _expanded(r, x, out.sizes)
    return None


@rule("where.self where.ScalarOther where.ScalarSelf where")
def choose_before_expanding(r: Rewriter, out: Value) -> Value | None:
    """where(mask.expand(s), 0, low) -> where(mask, 0, low).expand(s)"""
    _, condition, *choices = r.producer(out)
    small = _unexpanded(r, condition)
    if small is condition or len(choices) != 2 or any(isinstance(each, Value) and each.rank for each in choices):
        return None
    chosen = r.emit(r.operator(out), small, *choices, shape=small.sizes, dtype=out.dtype)
    return _expanded(r, chosen, out.sizes)


@rule("add")
def add_by_broadcasting(r: Rewriter, out: Value) -> Value | None:
    """x + mask.expand(s) -> x + mask"""
    match r.producer(out):
        case (_, x, Value() as mask, 1) if has_type_of(x, out) and mask.dtype == out.dtype:
            small = _unexpanded(r, mask)
            return None if small is mask else r.emit(aten.add.Tensor, x, small)
    return None


@rule("softmax.int")
def drop_zero_mask(r: Rewriter, out: Value) -> Value | None:
    """softmax(x + zeros) -> softmax(x)"""
    _, total, *rest = r.producer(out)
    for x, mask in operands(r, total, "add"):
        if has_type_of(x, total) and _is_filled_with(r, mask, 0):
            return r.emit(r.operator(out), x, *rest, dtype=out.dtype)
    return None


@rule("scaled_dot_product_attention")
def drop_true_mask(r: Rewriter, out: Value) -> Value | None:
    """attention(q, k, v, ones) -> attention(q, k, v)"""
    _, query, key, value, mask, *rest = r.producer(out)
    if mask is None or mask.dtype != torch.bool or not _is_filled_with(r, mask, True):
        return None
    if out.sizes[:-1] != query.sizes[:-1]:
        return None
    return r.emit(r.operator(out), query, key, value, None, *rest, shape=out.shape, dtype=out.dtype)


@rule("softmax.int")
def spell_padded_scores(r: Rewriter, out: Value) -> Value | None:
    """softmax(q @ k * depth ** -0.5 + where(keep, 0, low)) -> softmax(q @ k / sqrt(depth) + (1 - keep) * low)

    For a mask of the keys alone. It is the form in which ONNX Runtime's optimisers know attention.
    """
    _, total, *rest = r.producer(out)
    for scores, mask in operands(r, total, "add"):
        padding = _padding(r, mask)
        if padding is None or not has_type_of(scores, total) or total.dtype != torch.float32:
            continue
        (keep, low), (scale, product) = padding, scaled(r, scores)
        match r.producer(product):
            case ("matmul", Value(shape=(_, _, _, int() as depth)), _) if math.isclose(scale**2 * depth, 1):
                kept = r.emit(aten._to_copy.default, keep, torch.float32, dtype=torch.float32)
                bias = r.emit(aten.mul.Scalar, r.emit(aten.rsub.Scalar, kept, 1), low)
                divided = r.emit(aten.div.Scalar, product, math.sqrt(depth))
                return r.emit(r.operator(out), r.emit(aten.add.Tensor, divided, bias), *rest, dtype=out.dtype)
    return None


def _padding(r: Rewriter, mask: Arg) -> tuple[Value, float] | None:
    """The keys that a float32 mask keeps, and the finite number that it adds to the others."""
    match r.producer(mask):
        case ("where.self" | "where.ScalarOther" | "where", Value(shape=(_, 1, 1, _)) as keep, zero, other):
            low = number(other) or 0
            is_plain = has_type_of(mask, Value(torch.float32, keep.shape)) and number(zero) == 0
            return (keep, low) if is_plain and torch.finfo(torch.float32).min <= low < 0 else None
    return None
