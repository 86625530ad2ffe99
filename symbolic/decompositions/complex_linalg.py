"""Linear algebra on complex matrices, as real ones in which each `x + iy` is the block `[[x, -y], [y, x]]`.

Sums, products and adjoints carry over, and so does whatever they define uniquely. Each eigenvalue appears twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, linalg

from symbolic.decompositions.linalg import identity_like, is_vector
from symbolic.decompositions.spectral import pseudo_inverse as real_pseudo_inverse
from symbolic.registry import complex_decomposition


def _blocks(z: Tensor) -> Tensor:
    rows = [torch.stack(pair, -1) for pair in ((z.real, -z.imag), (z.imag, z.real))]
    return torch.stack(rows, -3).reshape(*z.shape[:-2], 2 * z.shape[-2], 2 * z.shape[-1])


def _numbers(blocks: Tensor) -> Tensor:
    return torch.complex(blocks[..., ::2, ::2], blocks[..., 1::2, ::2])


def _hermitian(a: Tensor, upper: bool) -> Tensor:
    """The matrix that one triangle stands for."""
    strict = a.triu(1) if upper else a.tril(-1)
    return strict + strict.mH + identity_like(a.real) * a.real


@complex_decomposition("linalg_inv_ex")
def inverse(a: Tensor) -> Sequence[Tensor | None]:
    blocks, info = linalg.inv_ex(_blocks(a))
    return _numbers(blocks), (info + 1) // 2


@complex_decomposition("linalg_solve_ex")
def solve(a: Tensor, b: Tensor, left: bool) -> Sequence[Tensor | None]:
    vector = is_vector(a, b)
    factors, pivots, info = linalg.lu_factor_ex(_blocks(a))
    x = _numbers(linalg.lu_solve(factors, pivots, _blocks(b.unsqueeze(-1) if vector else b), left=left))
    return x.squeeze(-1) if vector else x, (info + 1) // 2


@complex_decomposition("linalg_solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    triangle = a.triu(int(unit)) if upper else a.tril(-int(unit))
    factors, pivots, _ = linalg.lu_factor_ex(_blocks(triangle + identity_like(a) if unit else triangle))
    return _numbers(linalg.lu_solve(factors, pivots, _blocks(b), left=left))


@complex_decomposition("linalg_cholesky_ex")
def cholesky(a: Tensor, upper: bool) -> Sequence[Tensor | None]:
    blocks, info = linalg.cholesky_ex(_blocks(_hermitian(a, upper)), upper=upper)
    return _numbers(blocks), (info + 1) // 2


@complex_decomposition("linalg_matrix_exp")
def matrix_exp(a: Tensor) -> Tensor:
    return _numbers(linalg.matrix_exp(_blocks(a)))


@complex_decomposition("linalg_svdvals")
def singular_values(a: Tensor) -> Tensor:
    return linalg.svdvals(_blocks(a))[..., ::2]


@complex_decomposition("linalg_eigvalsh")
def eigenvalues(a: Tensor, triangle: str) -> Tensor:
    return linalg.eigvalsh(_blocks(_hermitian(a, triangle.upper() == "U")))[..., ::2]


@complex_decomposition("linalg_pinv.atol_rtol_float linalg_pinv.atol_rtol_tensor")
def pseudo_inverse(
    a: Tensor, absolute: Tensor | float | None, relative: Tensor | float | None, hermitian: bool
) -> Tensor:
    if absolute is None and relative is None:  # the default grows with the size, which the blocks double
        absolute, relative = 0.0, torch.finfo(a.dtype).eps * cast(int, torch.sym_max(*a.shape[-2:]))
    return _numbers(real_pseudo_inverse(_blocks(_hermitian(a, False) if hermitian else a), absolute, relative, False))
