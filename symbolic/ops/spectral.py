"""Matrix functions that iterate until they converge. All are computed in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from shape_inference import algebra
from symbolic.builder import Builder
from symbolic.ops.factorisations import apply_reflectors, householder
from symbolic.ops.matrices import grid, identity, positions, total, transposed
from symbolic.ops.ordering import top_k
from symbolic.registry import symbolic
from symbolic.values import Value

_MOST_SWEEPS = 60
_ORTHOGONAL = 1e-14
"""The cosine below which two vectors are left alone."""
_NEGLIGIBLE = 1e-60
"""The product below which two vectors of a matrix of norm 1 are rounding errors, which would only keep shrinking."""
_TAYLOR_TERMS = 18
"""Enough for float64 at a norm of 1."""
_MOST_SQUARINGS = 1100
_SIGNS = (
    "The vectors of {} are defined only up to their signs, and up to a rotation where values repeat. "
    "The file may choose otherwise than PyTorch, as another device may."
)
"""Only for the model's own calls: a pseudo-inverse or a norm does not depend on the choice."""


def _norm(g: Builder, a: Value, rank: int) -> Value:
    """The sum of all magnitudes, which bounds every eigenvalue and singular value; never quite 0."""
    return g.Max(total(g, total(g, g.Abs(a), rank - 1), rank - 2), torch.finfo(torch.float64).tiny)


def _orthogonalised(g: Builder, a: Value) -> tuple[Value, Value]:
    """An orthogonal J for which the rows of J @ a are orthogonal, and those rows, by one-sided Jacobi rotations.

    Round r rotates each row i with row (r - i) mod n, all at once. It ends when n rounds have changed nothing.
    """
    *batch, count, width = a.sizes
    last, own, norm = a.rank - 1, positions(g, count), _norm(g, a, a.rank)

    def rotate(index: Value, x: Value, turned: Value, quiet: Value) -> list[Value]:
        partner = g.Mod(g.Sub(index, own), algebra.maximum(count, 1))

        def partners(of: Value) -> Value:
            return g.Gather(of, partner, axis=-2)

        square, dot = total(g, g.Mul(x, x), last), total(g, g.Mul(x, partners(x)), last)
        dot = g.Add(dot, partners(dot))  # so that both rows of a pair decide alike, to the last bit
        gap, order = g.Sub(partners(square), square), g.Unsqueeze(g.cast(g.Sub(partner, own), torch.float64), [1])
        least = g.Max(g.Mul(g.Sqrt(g.Mul(square, partners(square))), _ORTHOGONAL), _NEGLIGIBLE)
        active = g.And(g.Greater(g.Abs(dot), least), g.Not(g.Equal(order, 0)))
        radius = g.Sqrt(g.Add(g.Mul(gap, gap), g.Mul(dot, dot)))
        signed = g.Mul(g.Sign(g.Where(g.Equal(gap, 0), order, gap)), dot)
        tangent = g.Where(active, g.Div(signed, g.Add(g.Abs(gap), radius)), 0)
        secant = g.Sqrt(g.Add(g.Mul(tangent, tangent), 1))
        changes = g.reduce("ReduceSum", g.cast(active, torch.int64), None)
        quiet = g.Where(g.Equal(changes, 0), g.Add(quiet, 1), 0)
        rotated = [g.Div(g.Sub(each, g.Mul(tangent, partners(each))), secant) for each in (x, turned)]
        return [g.Less(quiet, count), *rotated, quiet]

    state = [g.Div(a, norm).shaped((*batch, count, width)), identity(g, batch, count, count, a.dtype), g.const(0)]
    x, turned, _ = g.loop(_MOST_SWEEPS * count, True, state, rotate)
    return turned, g.Mul(x, norm).shaped(a.shape)


def _sorted(g: Builder, keys: Value, largest: bool, *matrices: Value) -> list[Value]:
    """The keys, which are a column, as a sorted vector; and the matrices with their rows in that order."""
    *batch, count, _ = matrices[0].sizes
    values, order = top_k(g, keys.shaped((*batch, count, 1)), count, -2, largest)
    ordered = [g.GatherElements(x, g.Expand(order, g.shape(x)), axis=-2, shape=x.shape) for x in matrices]
    return [g.Squeeze(values, [-1]), *ordered]


@symbolic("_linalg_eigh")
def eigh(g: Builder, a: Value, triangle: str, with_vectors: bool) -> Sequence[Value]:
    """Shifted until it is positive definite, a symmetric matrix has its eigenvectors as singular vectors."""
    side, rank, a = a.sizes[-1], a.rank, g.cast(a, torch.float64)
    rows, columns = grid(g, side, side)
    given = g.Less(rows, columns) if triangle.upper() == "U" else g.Greater(rows, columns)
    symmetric = g.Where(given, a, transposed(g, a, rank))
    shift = g.Mul(g.Sqrt(total(g, total(g, g.Mul(symmetric, symmetric), rank - 1), rank - 2)), 2)
    vectors, _ = _orthogonalised(g, g.Where(g.Equal(rows, columns), g.Add(a, shift), symmetric).shaped(a.shape))
    values, vectors = _sorted(g, total(g, g.Mul(g.MatMul(vectors, symmetric), vectors), rank - 1), False, vectors)
    return values, transposed(g, vectors, rank) if with_vectors else g.const([], g.dtype)


def _wide_svd(g: Builder, a: Value, full: bool, with_vectors: bool) -> list[Value]:
    """The singular values, U transposed and V, for a matrix with no more rows than columns."""
    *batch, height, width = a.sizes
    turned, x = _orthogonalised(g, a)
    values, turned, x = _sorted(g, g.Sqrt(total(g, g.Mul(x, x), a.rank - 1)), True, turned, x)
    if not with_vectors:
        return [values]
    # QR scales the rows to length 1, and also finds directions for those that are zero or missing.
    factors, scales = householder(g, transposed(g, x, a.rank))
    basis = identity(g, batch, width, width if full else height, a.dtype)
    diagonal = total(g, g.Where(g.Equal(*grid(g, width, height)), factors, 0), a.rank - 2)
    flipped = g.Where(g.Less(transposed(g, diagonal, a.rank), 0), g.Neg(turned), turned)
    return [values, flipped, apply_reflectors(g, factors, scales, basis, True, False)]


@symbolic("_linalg_svd")
def svd(g: Builder, a: Value, full: bool, with_vectors: bool) -> Sequence[Value]:
    rank, a = a.rank, g.cast(a, torch.float64)

    def wide() -> list[Value]:
        values, *vectors = _wide_svd(g, a, full, with_vectors)
        return [values, *(transposed(g, each, rank) for each in vectors)]

    def tall() -> list[Value]:
        values, *vectors = _wide_svd(g, transposed(g, a, rank), full, with_vectors)
        return [values, *vectors[::-1]]

    values, *vectors = g.branch(algebra.le(*a.sizes[-2:]), wide, tall)
    u, vh = vectors or [g.const([], g.dtype)] * 2
    return u, values, vh


@symbolic("linalg_eigh")
def eigh_for_the_model(g: Builder, a: Value, triangle: str) -> Sequence[Value]:
    g.notes.append(_SIGNS.format("eigh"))
    return eigh(g, a, triangle, True)


@symbolic("linalg_svd")
def svd_for_the_model(g: Builder, a: Value, full: bool) -> Sequence[Value]:
    g.notes.append(_SIGNS.format("svd"))
    return svd(g, a, full, True)


@symbolic("linalg_matrix_exp")
def matrix_exp(g: Builder, a: Value) -> Value:
    """Halve each matrix until a Taylor series will do, then square the result as often."""
    side, rank, a = a.sizes[-1], a.rank, g.cast(a, torch.float64)
    needed = g.Ceil(g.Div(g.Log(_norm(g, a, rank)), math.log(2)))
    halvings = g.Where(g.Greater(needed, 0), g.Min(needed, _MOST_SQUARINGS), 0)
    small, one = g.Mul(a, g.Pow(g.const(0.5, a.dtype), halvings)), identity(g, a.sizes[:-2], side, side, a.dtype)

    def add_term(index: Value, x: Value) -> list[Value | bool]:
        return [True, g.Add(one, g.Div(g.MatMul(small, x), g.Sub(_TAYLOR_TERMS, g.cast(index, a.dtype))))]

    def square(index: Value, x: Value) -> list[Value | bool]:
        return [True, g.Where(g.Less(g.cast(index, a.dtype), halvings), g.MatMul(x, x), x)]

    most = g.Max(g.reduce("ReduceMax", halvings, None), 0)
    return g.loop(most, True, g.loop(_TAYLOR_TERMS, True, [one], add_term), square)[0]
