"""For rewrites that a consumer makes as it loads a file, and that change its meaning or slow it down."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

import torch

from shape_inference import Number, Size, algebra
from shape_inference.broadcasting import broadcast_shapes
from symbolic.builder import Builder, Input
from symbolic.dialect import workaround
from symbolic.ops import (
    arithmetic,
    fused,
    layers,
    movement,
    products,
)
from symbolic.values import OnnxNode, Value
from symbolic.workarounds.precision import exact_sigmoid


def _behind_reshape(g: Builder, x: Value) -> Value:
    """`x`, after a Reshape that changes nothing and that keeps its node from being fused with the next."""
    return g.reshape(x, g.Shape(x)).shaped(x.shape)


@workaround(arithmetic.binary)
def nearly_neutral_constants(plain: Callable[..., Value], g: Builder, op: str, a: Value, b: Value) -> Value:
    """A node is dropped if its constant is empty, or is float64 and would change nothing once rounded to float32."""
    is_arithmetic = op in ("Add", "Sub", "Mul", "Div")
    if is_arithmetic and any(x.constant is not None and not x.constant.numel() for x in (a, b)):
        return g.Max(a, b)  # as empty, and broadcast alike
    scales = op in ("Mul", "Div")
    neutral = 1 if scales else 0
    constants = (x.constant for x in (a, b) if x.dtype == torch.float64 and x.constant is not None)
    if not any(c.numel() == 1 and c != neutral and c.float() == neutral for c in constants):
        return plain(g, op, a, b)
    if scales:
        return plain(g, op, g.Neg(a), g.Neg(b))
    return g.Sum(a, b if op == "Add" else g.Neg(b))


@workaround(arithmetic.truncated_quotient)
def integer_reciprocals(plain: Callable[..., Value], g: Builder, a: Value, b: Value) -> Value:
    """`(1 / x) * y` becomes `y / x`, even for integers."""
    if a.constant is not None and a.constant.numel() == 1 and a.constant.item() == 1:
        return g.Neg(plain(g, g.const(-a.constant.long()), g.cast(b, torch.int64)))
    return plain(g, a, b)


@workaround(movement.broadcast_to)
def expansions_to_nothing(plain: Callable[..., Value], g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """An Expand from size 1 to a constant 0 is dropped."""
    if 0 in sizes and x.shape is not None:
        return g.reshape(g.const([], x.dtype), g.numbers(broadcast_shapes(x.shape, tuple(sizes))))
    return plain(g, x, sizes)


@workaround(movement.integer_range)
def negative_ranges(plain: Callable[..., Value], g: Builder, start: Number, end: Number, step: Number) -> Value:
    """A Gather by a Range becomes a Slice, where a negative bound counts from the end."""
    if all(algebra.le(0, each) is True for each in (start, step)):
        return plain(g, start, algebra.maximum(end, 0), step)
    return movement.scaled_range(g, start, end, step, torch.int64)


@workaround(products.matrix_product)
def products_over_nothing(plain: Callable[..., Value], g: Builder, a: Value, b: Value) -> Value:
    """With a Transpose fused in, a product whose inner size is 0 leaves its result unset."""
    shape = products.product_shape(a, b)
    if shape is not None and a.sizes[-1] == 0:
        return movement.broadcast_to(g, g.const(0, g.dtype), shape).shaped(shape)
    return plain(g, a, b)


@workaround(products.matrix_product)
def products_with_vectors(plain: Callable[..., Value], g: Builder, a: Value, b: Value) -> Value:
    """A Transpose of `a` is fused into the product, and then ignored if `b` is a vector."""
    if b.shape is None:
        return plain(g, _behind_reshape(g, a), b)
    if b.rank == 1:
        return g.Squeeze(g.MatMul(a, g.Unsqueeze(b, [1])), [-1], shape=products.product_shape(a, b))
    return plain(g, a, b)


@workaround(products.matrix_product)
def float16_products(plain: Callable[..., Value], g: Builder, a: Value, b: Value) -> Value:
    """Fused with a Transpose of the batch, a float16 product with a weight ends the process at loading."""
    shape = products.product_shape(a, b) if a.dtype == torch.float16 else None
    if shape is not None and b.rank == 2 and _has_moved_batch(a):
        return g.reshape(g.MatMul(g.Flatten(a, axis=a.rank - 1), b), shape)
    return plain(g, a, b)


def _has_moved_batch(x: Value) -> bool:
    return x.rank > 2 and _moves_batch(x.wire.node)


def _moves_batch(node: OnnxNode | None) -> bool:
    return node is not None and node.op == "Transpose" and node.attributes["perm"][0] == 1


def _source(x: Value) -> OnnxNode | None:
    """The node that makes `x`, but for the casts and constant factors that an optimiser looks through."""
    node = x.wire.node
    while node is not None and node.op in ("Cast", "Mul", "Div"):
        varying = [wire for wire in node.inputs if wire is not None and wire.constant is None]
        if len(varying) != 1:
            break
        node = varying[0].node
    return node


@workaround(products.matrix_product)
def empty_moved_batches(plain: Callable[..., Value], g: Builder, a: Value, b: Value) -> Value:
    """Fused with a Transpose that puts an empty first axis behind the batch, a product ends the process."""

    def guarded(x: Value) -> Value:
        source = _source(x)
        if source is None or x.rank < 3 or not _moves_batch(source):
            return x
        order = source.attributes["perm"]
        moved = x.sizes[order.index(0) - len(order)]
        return x if algebra.least(moved) > 0 else _behind_reshape(g, x)

    if a.shape is None or b.shape is None or a.rank != b.rank:
        return plain(g, a, b)
    return plain(g, guarded(a), guarded(b))


@workaround("MatMul")
def float64_products(plain: Callable[..., Value], g: Builder, *operands: Input, **keywords: object) -> Value:
    """A Transpose, even some nodes back, or a factor is fused into a product that does not keep float64's digits."""

    def guarded(x: Input) -> Input:
        is_exposed = isinstance(x, Value) and x.dtype == torch.float64 and x.wire.node is not None
        return _behind_reshape(g, cast(Value, x)) if is_exposed else x

    return cast(Value, guarded(plain(g, *map(guarded, operands), **keywords)))


@workaround("Sigmoid")
def float64_gates(plain: Callable[..., Value], g: Builder, x: Input, **keywords: object) -> Value:
    """`x * Sigmoid(x)` is fused into an operator that has no float64 kernel."""
    if isinstance(x, Value) and x.dtype == torch.float64:
        return exact_sigmoid(g, x)
    return plain(g, x, **keywords)


@workaround("MaxPool")
def padded_max_pools(plain: Callable[..., object], g: Builder, x: Value, **keywords: object) -> object:
    """A Pad of zeros becomes the pool's own padding, which never wins."""
    source = _source(x)
    is_padded = source is not None and source.op == "Pad"
    return plain(g, _behind_reshape(g, x) if is_padded else x, **keywords)


@workaround(layers.dropped)
def dropout_in_training(plain: Callable[..., Value], g: Builder, x: Value, share: float) -> Value:
    """A Dropout node is removed even in training mode."""
    kept = g.GreaterOrEqual(g.RandomUniformLike(g.cast(x, torch.float32), dtype=torch.float32), share)
    return g.Where(kept, g.Div(x, 1 - share), 0.0).shaped(x.shape)


@workaround(fused.residual_sum)
def slow_skip_norms(plain: Callable[..., Value], g: Builder, terms: Sequence[Value]) -> Value:
    """An Add and a norm become SkipLayerNormalization, which is slower than the two. A Sum is left alone."""
    return g.Sum(*terms)
