"""What follows from singular values: ranks, pseudo-inverses, least squares, matrix norms and condition numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, linalg

from symbolic.decompositions.linalg import is_vector
from symbolic.registry import decomposition

aten = torch.ops.aten


@decomposition("linalg_svdvals")
def singular_values(a: Tensor) -> Tensor:
    return aten._linalg_svd(a, compute_uv=False)[1]


@decomposition("linalg_eigvalsh")
def eigenvalues(a: Tensor, triangle: str) -> Tensor:
    return aten._linalg_eigh(a, triangle, compute_v=False)[0]


def _significant(a: Tensor, values: Tensor, absolute: Tensor | float | None, relative: Tensor | float | None) -> Tensor:
    """Which singular values or eigenvalues of `a` count. A tolerance is None, a number, or one for each matrix."""
    sizes = values.abs().double()
    absolute, relative = (
        each if each is None else torch.as_tensor(each, dtype=torch.float64, device=a.device).unsqueeze(-1)
        for each in (absolute, relative)
    )
    if relative is None:
        relative = sizes.new_full((), torch.finfo(a.dtype).eps * torch.sym_max(*a.shape[-2:]))
        relative = relative if absolute is None else torch.where(absolute > 0, 0, relative)
    least = relative * _extreme(sizes, -1, largest=True)
    return sizes > (least if absolute is None else torch.maximum(least, absolute))


def _extreme(magnitudes: Tensor, dim: int, largest: bool) -> Tensor:
    """With the axis kept. The largest of none is 0."""
    if not largest:
        return magnitudes.amin(dim, keepdim=True)
    return torch.cat([magnitudes, torch.zeros_like(magnitudes.sum(dim, keepdim=True))], dim).amax(dim, keepdim=True)


@decomposition("linalg_matrix_rank.atol_rtol_float linalg_matrix_rank.atol_rtol_tensor")
def matrix_rank(a: Tensor, absolute: Tensor | float | None, relative: Tensor | float | None, hermitian: bool) -> Tensor:
    return _significant(a, linalg.eigvalsh(a) if hermitian else linalg.svdvals(a), absolute, relative).sum(-1)


@decomposition("linalg_matrix_rank.default linalg_matrix_rank.tol_tensor")
def matrix_rank_above(a: Tensor, tolerance: Tensor | float, hermitian: bool) -> Tensor:
    return matrix_rank(a, tolerance, 0.0, hermitian)


@decomposition("linalg_pinv.atol_rtol_float linalg_pinv.atol_rtol_tensor")
def pseudo_inverse(
    a: Tensor, absolute: Tensor | float | None, relative: Tensor | float | None, hermitian: bool
) -> Tensor:
    if hermitian:
        values, u = aten._linalg_eigh(a)
        vh = u.mH
    else:
        u, values, vh = aten._linalg_svd(a)
    return vh.mH * torch.where(_significant(a, values, absolute, relative), 1 / values, 0).unsqueeze(-2) @ u.mH


@decomposition("linalg_lstsq")
def least_squares(a: Tensor, b: Tensor, relative: float | None, driver: str | None) -> Sequence[Tensor | None]:
    driver = (driver or ("gelsy" if a.is_cpu else "gels")).lower()
    relative = 0.0 if driver == "gels" else torch.finfo(a.dtype).eps if relative and relative < 0 else relative
    vector = is_vector(a, b)
    b = b.unsqueeze(-1) if vector else b
    x, nothing = linalg.pinv(a, rtol=relative) @ b, a.real.new_empty(0)
    values = linalg.svdvals(a).expand(*x.shape[:-2], -1)
    rank = _significant(a, values, None, relative).sum(-1)
    residuals = nothing
    if driver != "gelsy" and a.shape[-2] > a.shape[-1] and (driver == "gels" or (rank == a.shape[-1]).all()):
        residuals = (a @ x - b).abs().square().sum(-2)
    return (
        x.squeeze(-1) if vector else x,
        residuals,
        nothing if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else nothing,
    )


@decomposition("linalg_polar")
def polar(a: Tensor) -> Sequence[Tensor | None]:
    u, values, vh = aten._linalg_svd(a)
    return u @ vh, vh.mH * values.unsqueeze(-2) @ vh


@decomposition("linalg_matrix_sqrth")
def square_root(a: Tensor) -> Tensor:
    values, vectors = aten._linalg_eigh(a)
    return vectors * values.clamp_min(0).sqrt().unsqueeze(-2) @ vectors.mH


@decomposition("linalg_matrix_norm")
def matrix_norm(a: Tensor, order: float | str, dims: Sequence[int], keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    if order == "fro":
        return linalg.vector_norm(a, 2, dims, keepdim, dtype=dtype)
    a = a.to(dtype).movedim(list(dims), [-2, -1])
    if isinstance(order, str):  # the nuclear norm
        norm = linalg.svdvals(a).sum(-1)
    else:
        terms = linalg.svdvals(a) if order in (2, -2) else a.abs().sum(-1 if math.isinf(order) else -2)
        norm = _extreme(terms, -1, largest=order > 0).squeeze(-1)
    return norm[..., None, None].movedim([-2, -1], list(dims)) if keepdim else norm


@decomposition("nuclear_norm.default")
def nuclear_norm(a: Tensor, keepdim: bool) -> Tensor:
    return linalg.matrix_norm(a, "nuc", keepdim=keepdim)


@decomposition("linalg_cond")
def condition_number(a: Tensor, order: float | str) -> Tensor:
    if order in (None, 2, -2):
        values = linalg.svdvals(a)
        largest, smallest = values[..., :1].sum(-1), values[..., -1:].sum(-1)
        ratio = smallest / largest if order == -2 else largest / smallest
        return torch.where(torch.tensor(values.shape[-1] == 0, device=a.device), 0, ratio)
    inverse, info = linalg.inv_ex(a)
    product = linalg.matrix_norm(a, order) * linalg.matrix_norm(inverse, order)
    return torch.where((info != 0) | product.isnan(), math.inf, product)
