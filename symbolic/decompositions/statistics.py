"""Reductions, norms and distances that are a formula over others."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm

from shape_inference.axes import Dims, listed
from symbolic.decompositions.floats import formula
from symbolic.registry import decomposition

aten = torch.ops.aten
_MOST_ROWS_BY_DIFFERENCE = 25
"""Up to here PyTorch's `cdist` subtracts, and from here on it multiplies matrices."""


@formula("std.correction")
def std(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> Tensor:
    return aten.var.correction(x, dims, correction=correction, keepdim=keepdim).sqrt()


@formula("var_mean.correction")
def var_mean(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return aten.var.correction(x, dims, correction=correction, keepdim=keepdim), x.mean(listed(dims), keepdim)


@formula("std_mean.correction")
def std_mean(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return std(x, dims, correction, keepdim), x.mean(listed(dims), keepdim)


@formula("cov")
def cov(x: Tensor, correction: int, frequencies: Tensor | None, importances: Tensor | None) -> Tensor:
    rows = torch.atleast_2d(x)
    weights = math.prod(
        (each for each in (frequencies, importances) if each is not None), start=rows.new_ones(rows.size(1))
    )
    total = weights.sum()
    freedom = total - correction * (1 if importances is None else (weights * importances).sum() / total)
    deviations = rows - (rows * weights).sum(1, keepdim=True) / total
    return (deviations @ (deviations * weights).T / freedom.clamp(min=0)).squeeze()


@decomposition("nansum")
def nansum(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    return x.masked_fill(x.isnan(), 0).sum(listed(dims), keepdim, dtype=dtype)


@decomposition("nanmean")
def nanmean(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    return nansum(x, dims, keepdim, dtype) / (~x.isnan()).sum(listed(dims), keepdim)


@decomposition("count_nonzero")
def count_nonzero(x: Tensor, dims: Dims) -> Tensor:
    return (x != 0).sum(listed(dims))


@decomposition("aminmax")
def aminmax(x: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return x.amin(listed(dim) or (), keepdim), x.amax(listed(dim) or (), keepdim)


@decomposition("norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype")
def norm(x: Tensor, order: float, dims: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    return vector_norm(x, 2 if order is None else order, listed(dims), keepdim, dtype=dtype)


@decomposition("norm.ScalarOpt_dtype")
def norm_as(x: Tensor, order: float, dtype: torch.dtype) -> Tensor:
    return norm(x, order, dtype=dtype)


@formula("renorm")
def renorm(x: Tensor, order: float, dim: int, limit: float) -> Tensor:
    norms = vector_norm(x, order, [axis for axis in range(x.dim()) if axis != dim % x.dim()], keepdim=True)
    return x * torch.where(norms > limit, limit / (norms + 1e-7), 1)


@decomposition("dist")
def dist(a: Tensor, b: Tensor, order: float) -> Tensor:
    return vector_norm(a - b, order)


@formula("pairwise_distance")
def pairwise_distance(a: Tensor, b: Tensor, order: float, eps: float, keepdim: bool) -> Tensor:
    return vector_norm(a - b + eps, order, -1, keepdim)


@formula("cosine_similarity")
def cosine_similarity(a: Tensor, b: Tensor, dim: int, eps: float) -> Tensor:
    a, b = (x / vector_norm(x, 2, dim, keepdim=True).clamp(min=eps) for x in torch.broadcast_tensors(a, b))
    return (a * b).sum(dim)


@formula("cdist _cdist_forward")
def cdist(a: Tensor, b: Tensor, order: float, mode: int | None) -> Tensor:
    static = [rows for rows in (a.size(-2), b.size(-2)) if type(rows) is int]
    multiplies = mode == 1 or max(static, default=0) > _MOST_ROWS_BY_DIFFERENCE
    if order != 2 or mode == 2 or (len(static) == 2 and not multiplies):
        return vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1)
    if not multiplies:  # either may happen: this is as exact as the one, and takes as little memory as the other
        a, b = a.double(), b.double()
    squares = (a * a).sum(-1).unsqueeze(-1) + (b * b).sum(-1).unsqueeze(-2)
    return (squares - 2 * (a @ b.transpose(-1, -2))).clamp(min=0).sqrt()


@formula("pdist _pdist_forward")
def pdist(x: Tensor, order: float) -> Tensor:
    first, second = torch.triu_indices(x.size(0), x.size(0), 1, device=x.device)
    return vector_norm(x[first] - x[second], order, 1)
