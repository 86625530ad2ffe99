"""Eigenvalues, singular values and the matrix exponential. The last two axes are the matrix."""

from __future__ import annotations

from shape_inference.algebra import minimum
from shape_inference.generic_rules import same_shape
from shape_inference.registry import shape_rule
from shape_inference.types import Shape

_NOTHING = (0,)

shape_rule("linalg_matrix_exp")(same_shape)


@shape_rule("_linalg_eigh linalg_eigh")
def eigh(a: Shape, triangle: str, with_vectors: bool = True) -> list[Shape]:
    return [a[:-1], a if with_vectors else _NOTHING]


@shape_rule("_linalg_svd")
def svd(a: Shape, full: bool, with_vectors: bool) -> list[Shape]:
    values = (*a[:-2], minimum(*a[-2:]))
    if not with_vectors:
        return [_NOTHING, values, _NOTHING]
    left, right = a[-2:] if full else (values[-1],) * 2
    return [(*a[:-1], left), values, (*a[:-2], right, a[-1])]


@shape_rule("linalg_svd")
def svd_with_vectors(a: Shape, full: bool) -> list[Shape]:
    return svd(a, full, with_vectors=True)
