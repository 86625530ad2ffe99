"""Linear algebra in terms of LU, Cholesky, Householder reflectors, triangular solves, `eigh` and `svd`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor, linalg

from symbolic.registry import decomposition

aten = torch.ops.aten


def identity_like(a: Tensor, width: int | None = None) -> Tensor:
    """One identity for each matrix of `a`, of its height and of this width or its own."""
    height, width = a.shape[-2], a.shape[-1] if width is None else width
    ones = torch.arange(height, device=a.device)[:, None] == torch.arange(width, device=a.device)
    return ones.to(a.dtype).expand(*a.shape[:-1], width)


def is_vector(a: Tensor, b: Tensor) -> bool:
    """Whether PyTorch reads `b` as a vector for each matrix of `a`, rather than as matrices."""
    if b.dim() != a.dim() - 1 or b.dim() == 1:
        return b.dim() == 1
    return bool(functools.reduce(operator.and_, map(operator.eq, b.shape, a.shape)))


@decomposition("_linalg_check_errors")
def check_errors(info: Tensor, name: str) -> None:
    if (info != 0).any():
        raise linalg.LinAlgError(f"{name}: the matrix is singular, or not positive definite")


@decomposition("linalg_lu")
def lu(a: Tensor, pivot: bool) -> Sequence[Tensor | None]:
    factors, pivots, _ = linalg.lu_factor_ex(a, pivot=pivot)
    return torch.lu_unpack(factors, pivots, unpack_pivots=pivot)


@decomposition("_lu_with_info")
def lu_with_info(a: Tensor, pivot: bool) -> Sequence[Tensor | None]:
    return tuple(linalg.lu_factor_ex(a, pivot=pivot))


@decomposition("linalg_lu_solve")
def lu_solve(factors: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    if not left:
        return lu_solve(factors, pivots, b.mH, True, not adjoint).mH
    permutation = torch.lu_unpack(factors, pivots, unpack_data=False)[0]
    if adjoint:
        half = linalg.solve_triangular(factors.mH, b, upper=False)
        return permutation @ linalg.solve_triangular(factors.mH, half, upper=True, unitriangular=True)
    half = linalg.solve_triangular(factors, permutation.mT @ b, upper=False, unitriangular=True)
    return linalg.solve_triangular(factors, half, upper=True)


@decomposition("_linalg_solve_ex")
def solve(a: Tensor, b: Tensor, left: bool) -> Sequence[Tensor | None]:
    factors, pivots, info = linalg.lu_factor_ex(a)
    if is_vector(a, b):
        return lu_solve(factors, pivots, b.unsqueeze(-1), left, False).squeeze(-1), factors, pivots, info
    return lu_solve(factors, pivots, b, left, False), factors, pivots, info


@decomposition("linalg_inv_ex")
def inverse(a: Tensor) -> Sequence[Tensor | None]:
    factors, pivots, info = linalg.lu_factor_ex(a)
    return lu_solve(factors, pivots, identity_like(a), True, False), info


@decomposition("triangular_solve")
def triangular_solve(b: Tensor, a: Tensor, upper: bool, transpose: bool, unit: bool) -> Sequence[Tensor | None]:
    x = linalg.solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unit)
    return x, a.expand(*x.shape[:-2], *a.shape[-2:])


@decomposition("cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = factor.mH if upper else factor
    return linalg.solve_triangular(lower.mH, linalg.solve_triangular(lower, b, upper=False), upper=True)


@decomposition("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    return cholesky_solve(identity_like(factor), factor, upper)


@decomposition("cholesky.default")
def cholesky(a: Tensor, upper: bool) -> Tensor:
    return linalg.cholesky(a, upper=upper)


def _determinant_terms(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Numbers whose product is the determinant, and the LU factorisation that they come from."""
    factors, pivots, _ = linalg.lu_factor_ex(a)
    diagonal = factors.diagonal(0, -2, -1)
    unswapped = pivots == torch.arange(1, a.shape[-1] + 1, device=a.device)
    return torch.where(unswapped, diagonal, -diagonal), factors, pivots


@decomposition("_linalg_det")
def determinant(a: Tensor) -> Sequence[Tensor | None]:
    terms, *factorisation = _determinant_terms(a)
    return terms.prod(-1), *factorisation


@decomposition("_linalg_slogdet")
def signed_log_determinant(a: Tensor) -> Sequence[Tensor | None]:
    terms, *factorisation = _determinant_terms(a)
    return terms.sgn().prod(-1), terms.abs().log().sum(-1), *factorisation


@decomposition("logdet")
def log_determinant(a: Tensor) -> Tensor:
    sign, magnitude = linalg.slogdet(a)
    return sign.log() + magnitude


@decomposition("linalg_householder_product")
def householder_product(factors: Tensor, scales: Tensor) -> Tensor:
    scales = torch.nn.functional.pad(scales, (0, factors.shape[-1] - scales.shape[-1]))
    return torch.ormqr(factors, scales, identity_like(factors))


@decomposition("linalg_qr")
def qr(a: Tensor, mode: str) -> Sequence[Tensor | None]:
    factors, scales = torch.geqrf(a)
    kept = a.shape[-2] if mode == "complete" else scales.shape[-1]
    q = a.new_empty(0) if mode == "r" else torch.ormqr(factors, scales, identity_like(a, kept))
    return q, factors[..., :kept, :].triu()


@decomposition("linalg_matrix_power")
def matrix_power(a: Tensor, exponent: int) -> Tensor:
    exponent = int(exponent)
    if exponent < 0:
        return matrix_power(linalg.inv(a), -exponent)
    if exponent < 2:
        return (a if exponent else identity_like(a)).clone()
    even = matrix_power(a @ a, exponent // 2)
    return even @ a if exponent % 2 else even


@decomposition("linalg_multi_dot")
def multi_dot(matrices: Sequence[Tensor]) -> Tensor:
    """PyTorch orders the products by their cost, which it can do only for fixed sizes."""
    if all(type(size) is int for matrix in matrices for size in matrix.shape):
        return NotImplemented
    return functools.reduce(torch.matmul, matrices)


@decomposition("linalg_tensorinv")
def tensor_inverse(a: Tensor, axes: int) -> Tensor:
    side = math.prod(a.shape[axes:])
    return linalg.inv(a.reshape(side, side)).reshape(*a.shape[axes:], *a.shape[:axes])


@decomposition("linalg_tensorsolve")
def tensor_solve(a: Tensor, b: Tensor, dims: Sequence[int] | None) -> Tensor:
    a = a.movedim(list(dims), list(range(-len(dims), 0))) if dims else a
    return linalg.solve(a.reshape(b.numel(), b.numel()), b.flatten()).reshape(a.shape[b.dim() :])


@decomposition("linalg_vander")
def vandermonde(x: Tensor, width: int | None) -> Tensor:
    x = torch.atleast_1d(x)
    first = torch.arange(x.shape[-1] if width is None else width, device=x.device) == 0
    return torch.where(first, 1, x.unsqueeze(-1)).cumprod(-1)


@decomposition("linalg_vecdot")
def vector_dot(a: Tensor, b: Tensor, dim: int) -> Tensor:
    return (a.conj() * b).sum(dim)


@decomposition("linalg_cross")
def cross(a: Tensor, b: Tensor, dim: int) -> Tensor:
    def turned(x: Tensor, steps: int) -> Tensor:
        return x.index_select(dim, torch.tensor([(axis + steps) % 3 for axis in range(3)], device=x.device))

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)
