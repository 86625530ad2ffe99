"""Matrix factorisations. The last two axes are the matrix, and those before them the batch."""

from __future__ import annotations

from shape_inference.algebra import minimum
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.registry import shape_rule
from shape_inference.types import Shape

_NOTHING = (0,)


def _diagonal(a: Shape) -> Shape:
    return (*a[:-2], minimum(*a[-2:]))


@shape_rule("linalg_cholesky_ex")
def cholesky(a: Shape) -> list[Shape]:
    return [a, a[:-2]]


@shape_rule("linalg_lu_factor_ex")
def lu_factor(a: Shape) -> list[Shape]:
    return [a, _diagonal(a), a[:-2]]


@shape_rule("lu_unpack")
def lu_unpack(a: Shape, pivots: Shape, with_data: bool, with_pivots: bool) -> list[Shape]:
    triangles = [(*a[:-1], _diagonal(a)[-1]), (*_diagonal(a), a[-1])]
    return [(*a[:-1], a[-2]) if with_pivots else _NOTHING, *(triangles if with_data else [_NOTHING] * 2)]


@shape_rule("linalg_solve_triangular")
def solve_triangular(a: Shape, b: Shape) -> Shape:
    return (*broadcast_shapes(a[:-2], b[:-2]), *b[-2:])


@shape_rule("geqrf")
def householder(a: Shape) -> list[Shape]:
    return [a, _diagonal(a)]


@shape_rule("ormqr")
def apply_reflectors(factors: Shape, scales: Shape, x: Shape) -> Shape:
    return x
