"""The factorisations that take one step for each column. They follow LAPACK, so pivots and signs are PyTorch's."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from shape_inference import Size, algebra
from shape_inference.broadcasting import broadcast_shapes
from symbolic.builder import Builder
from symbolic.ops.matrices import column, grid, positions, row, spread, steps, total, transposed, zeros
from symbolic.registry import symbolic
from symbolic.values import Value


def _first_failure(g: Builder, info: Value, failed: Value, k: Size) -> Value:
    return g.Where(g.And(failed, g.Equal(info, 0)), k + 1, info)


def _swapped(g: Builder, x: Value, rows: Value, k: Size, other: Value) -> Value:
    order = g.Where(g.Equal(rows, k), other, g.Where(g.Equal(rows, other), k, rows))
    return g.GatherElements(x, g.Expand(order, g.shape(x)), axis=-2)


@symbolic("linalg_lu_factor_ex")
def lu_factor(g: Builder, a: Value, pivot: bool) -> Sequence[Value]:
    *batch, height, width = a.sizes
    count, (rows, columns) = algebra.minimum(height, width), grid(g, height, width)

    def eliminate(k: Size, a: Value, pivots: Value, info: Value) -> list[Value]:
        candidates = g.GreaterOrEqual(rows, k) if pivot else g.Equal(rows, k)
        best = g.ArgMax(g.Where(candidates, g.Abs(column(g, a, k)), -1), axis=len(batch), keepdims=1)
        a = _swapped(g, a, rows, k, best)
        top, below = row(g, a, k), g.Greater(rows, k)
        corner = column(g, top, k)
        singular = g.Equal(corner, 0)
        factors = g.Div(column(g, a, k), g.Where(singular, 1, corner))
        rest = g.Sub(a, g.Mul(g.Where(below, factors, 0), g.Where(g.Greater(columns, k), top, 0)))
        return [
            g.Where(g.And(below, g.Equal(columns, k)), factors, rest),
            g.Where(g.Equal(positions(g, count), k), g.Add(best, 1), pivots),
            _first_failure(g, info, singular, k),
        ]

    state = [a, zeros(g, (*batch, 1, count), torch.int64), zeros(g, (*batch, 1, 1), torch.int64)]
    factors, pivots, info = steps(g, count, state, eliminate)
    return factors, g.Squeeze(pivots, [-2]), g.Squeeze(info, [-2, -1])


@symbolic("lu_unpack")
def lu_unpack(g: Builder, factors: Value, pivots: Value, with_data: bool, with_pivots: bool) -> Sequence[Value]:
    *batch, height, width = factors.sizes
    count, (rows, columns) = algebra.minimum(height, width), grid(g, height, width)
    targets = g.Unsqueeze(g.Sub(g.cast(pivots, torch.int64), 1), [-1])
    start = spread(g, rows, (*batch, height, 1))
    (order,) = steps(g, count, [start], lambda k, order: [_swapped(g, order, rows, k, row(g, targets, k))])
    permutation = g.Equal(rows, transposed(g, order, factors.rank))
    lower = g.Where(g.Greater(rows, columns), factors, g.cast(g.Equal(rows, columns), g.dtype))
    upper = g.Where(g.Greater(rows, columns), 0, factors)
    triangles = g.Slice(lower, [0], [count], [-1]), g.Slice(upper, [0], [count], [-2])
    nothing = g.const([], g.dtype)
    return permutation if with_pivots else nothing, *(triangles if with_data else (nothing, nothing))


@symbolic("linalg_solve_triangular")
def solve_triangular(g: Builder, a: Value, b: Value, upper: bool, left: bool, unit: bool) -> Value:
    if not left:
        a, b, upper = transposed(g, a, a.rank), transposed(g, b, b.rank), not upper
    side, shape = a.sizes[-1], (*broadcast_shapes(a.sizes[:-2], b.sizes[:-2]), *b.sizes[-2:])
    rows, _ = grid(g, side, side)

    def substitute(step: Size, x: Value) -> list[Value]:
        k = side - 1 - step if upper else step
        weights = column(g, a, k)
        solved = row(g, x, k) if unit else g.Div(row(g, x, k), row(g, weights, k))
        pending = g.Less(rows, k) if upper else g.Greater(rows, k)
        return [g.Where(pending, g.Sub(x, g.Mul(weights, solved)), g.Where(g.Equal(rows, k), solved, x))]

    (x,) = steps(g, side, [spread(g, b, shape)], substitute)
    return x if left else transposed(g, x, len(shape))


@symbolic("linalg_cholesky_ex")
def cholesky(g: Builder, a: Value, upper: bool) -> Sequence[Value]:
    *batch, side, _ = a.sizes
    rank, (rows, columns) = a.rank, grid(g, side, side)

    def eliminate(k: Size, a: Value, info: Value) -> list[Value]:
        given, finished = column(g, a, k), g.Slice(a, [0], [k], [-1])
        rest = g.Sub(given, total(g, g.Mul(finished, row(g, finished, k)), rank - 1))
        corner = row(g, rest, k)
        failed = g.Not(g.Greater(corner, 0))
        new = g.Where(failed, g.Where(g.Equal(rows, k), rest, given), g.Div(rest, g.Sqrt(corner)))
        return [g.Where(g.And(g.Equal(info, 0), g.Equal(columns, k)), new, a), _first_failure(g, info, failed, k)]

    state = [transposed(g, a, rank) if upper else a, zeros(g, (*batch, 1, 1), torch.int64)]
    factor, info = steps(g, side, state, eliminate)
    lower = g.Where(g.Less(rows, columns), 0, factor)
    return transposed(g, lower, rank) if upper else lower, g.Squeeze(info, [-2, -1])


def _reflected(g: Builder, x: Value, rank: int, normal: Value, scale: Value) -> Value:
    return g.Sub(x, g.Mul(g.Mul(scale, normal), total(g, g.Mul(normal, x), rank - 2)))


def _normal(g: Builder, stored: Value, rows: Value, k: Size) -> Value:
    """A reflector is stored below the diagonal, without its leading 1."""
    return g.Where(g.Greater(rows, k), stored, g.cast(g.Equal(rows, k), stored.dtype))


@symbolic("geqrf")
def householder(g: Builder, a: Value) -> Sequence[Value]:
    """R with the reflectors below it, and their scales. In float64, where no square of a float32 overflows."""
    *batch, height, width = a.sizes
    rank, count, (rows, columns) = a.rank, algebra.minimum(height, width), grid(g, height, width)

    def reflect(k: Size, a: Value, scales: Value) -> list[Value]:
        x, below = column(g, a, k), g.Greater(rows, k)
        head, tail = row(g, x, k), total(g, g.Where(below, g.Mul(x, x), 0), rank - 2)
        length, done = g.Sqrt(g.Add(g.Mul(head, head), tail)), g.Equal(tail, 0)
        image = g.Where(done, head, g.Where(g.Less(head, 0), length, g.Neg(length)))
        scale = g.Where(done, 0, g.Div(g.Sub(image, head), image))
        normal = _normal(g, g.Where(done, 0, g.Div(x, g.Sub(head, image))), rows, k)
        finished = g.Where(g.Equal(columns, k), g.Where(below, normal, g.Where(g.Equal(rows, k), image, x)), a)
        return [
            g.Where(g.Greater(columns, k), _reflected(g, a, rank, normal, scale), finished),
            g.Where(g.Equal(positions(g, count), k), scale, scales),
        ]

    factors, scales = steps(g, count, [g.cast(a, torch.float64), zeros(g, (*batch, 1, count), torch.float64)], reflect)
    return factors.shaped(a.shape), g.Squeeze(scales, [-2], shape=(*batch, count))


@symbolic("ormqr")
def apply_reflectors(g: Builder, factors: Value, scales: Value, x: Value, left: bool, transpose: bool) -> Value:
    rank, count = factors.rank, scales.sizes[-1]
    rows, _ = grid(g, *factors.sizes[-2:])
    scales = g.Unsqueeze(scales, [-1])

    def reflect(step: Size, x: Value) -> list[Value]:
        k = step if left == transpose else count - 1 - step
        return [_reflected(g, x, rank, _normal(g, column(g, factors, k), rows, k), row(g, scales, k))]

    (product,) = steps(g, count, [x if left else transposed(g, x, rank)], reflect)
    return product if left else transposed(g, product, rank)
