"""Functions of complex numbers that are not linear."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor

from symbolic.decompositions.complex import is_complex, joined, parts
from symbolic.registry import complex_decomposition, decomposition

aten = torch.ops.aten


@decomposition("polar")
def polar(radius: Tensor, angle: Tensor) -> Tensor:
    return joined(radius * angle.cos(), radius * angle.sin())


@decomposition("angle")
def angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    x = x.to(torch.result_type(x, math.pi))
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


def _as_tensor(x: Tensor | complex, other: Tensor | complex) -> Tensor:
    dtype = torch.result_type(x, other)
    return (
        x.to(dtype) if isinstance(x, Tensor) else aten.scalar_tensor(x, dtype=dtype, device=cast(Tensor, other).device)
    )


@complex_decomposition("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def divide(a: Tensor | complex, b: Tensor | complex) -> Tensor:
    if not is_complex(b):
        return joined(cast(Tensor, a.real / b), cast(Tensor, a.imag / b))
    a, b = _as_tensor(a, b), _as_tensor(b, a)
    # Scaled so that the divisor's square neither overflows nor vanishes.
    scale = torch.maximum(b.real.abs(), b.imag.abs())
    unit = torch.where(scale == 0, 1, b / scale)
    return a * unit.conj() / (unit.real.square() + unit.imag.square()) / scale


@complex_decomposition("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(base: Tensor | complex, exponent: Tensor | complex) -> Tensor:
    if isinstance(base, Tensor) and type(exponent) in (int, float) and exponent in (1, 2, 3):
        return math.prod([base] * (int(exponent.real) - 1), start=base.clone())
    base, exponent = _as_tensor(base, exponent), _as_tensor(exponent, base)
    return torch.where(
        exponent == 0, 1, torch.where((base == 0) & (exponent.real > 0), 0, (exponent * base.log()).exp())
    )


@complex_decomposition("sqrt")
def sqrt(z: Tensor) -> Tensor:
    larger = ((z.abs() + z.real.abs()) / 2).sqrt()
    smaller = torch.where(larger == 0, 0, z.imag.abs() / (2 * larger))
    right = z.real >= 0
    return joined(torch.where(right, larger, smaller), torch.where(right, smaller, larger).copysign(z.imag))


@complex_decomposition("tanh")
def tanh(z: Tensor) -> Tensor:
    """By the addition theorem, which does not overflow as sinh / cosh does."""
    a, b = z.real.tanh(), z.imag.tan()
    return joined(a, b) / joined(torch.ones_like(a), a * b)


def _turned(z: Tensor, quarters: int) -> Tensor:
    """`z` times i for 1, and times -i for -1."""
    return joined(-z.imag, z.real) if quarters > 0 else joined(z.imag, -z.real)


def _log1p(z: Tensor) -> Tensor:
    x, y = z.real, z.imag
    near_zero = (x * (2 + x) + y * y).log1p() / 2
    return joined(torch.where(z.abs() < 0.5, near_zero, torch.hypot(1 + x, y).log()), torch.atan2(y, 1 + x))


def _expm1(z: Tensor) -> Tensor:
    x, y = z.real, z.imag
    return joined(x.expm1() * y.cos() - 2 * (y / 2).sin().square(), x.exp() * y.sin())


def _equal(a: Tensor | complex, b: Tensor | complex) -> Tensor:
    (x, y), (u, v) = parts(a), parts(b)
    return (x == u) & (y == v)


def _variance(z: Tensor, dims: Sequence[int] | None, correction: float | None, keepdim: bool) -> Tensor:
    return torch.add(*(aten.var.correction(x, dims, correction=correction, keepdim=keepdim) for x in parts(z)))


def _vector_norm(
    z: Tensor, order: float, dims: Sequence[int] | None, keepdim: bool, dtype: torch.dtype | None
) -> Tensor:
    return torch.linalg.vector_norm(z.to(dtype).abs(), order, dims, keepdim)


def _product(z: Tensor, dim: int, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    z = z.to(dtype)
    return torch.polar(z.abs().prod(dim, keepdim), z.angle().sum(dim, keepdim))


def _running_product(z: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    z = z.to(dtype)
    return torch.polar(z.abs().cumprod(dim), z.angle().cumsum(dim))


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "abs": lambda z: torch.hypot(z.real, z.imag),
    "sgn": lambda z: torch.where(z == 0, 0, z / z.abs()),
    "square": lambda z: z * z,
    "reciprocal": lambda z: divide(1, z),
    "rsqrt": lambda z: z.sqrt().reciprocal(),
    "exp": lambda z: torch.polar(z.real.exp(), z.imag),
    "exp2": lambda z: (z * math.log(2)).exp(),
    "expm1": _expm1,
    "log": lambda z: joined(z.abs().log(), z.angle()),
    "log2": lambda z: z.log() / math.log(2),
    "log10": lambda z: z.log() / math.log(10),
    "log1p": _log1p,
    "sigmoid": lambda z: (1 + (-z).exp()).reciprocal(),
    "sinh": lambda z: joined(z.real.sinh() * z.imag.cos(), z.real.cosh() * z.imag.sin()),
    "cosh": lambda z: joined(z.real.cosh() * z.imag.cos(), z.real.sinh() * z.imag.sin()),
    "sin": lambda z: _turned(_turned(z, 1).sinh(), -1),
    "cos": lambda z: _turned(z, 1).cosh(),
    "tan": lambda z: _turned(_turned(z, 1).tanh(), -1),
    "eq.Tensor eq.Scalar": _equal,
    "ne.Tensor ne.Scalar": lambda a, b: ~_equal(a, b),
    "isnan": lambda z: z.real.isnan() | z.imag.isnan(),
    "isinf": lambda z: z.real.isinf() | z.imag.isinf(),
    "isfinite": lambda z: z.real.isfinite() & z.imag.isfinite(),
    "nonzero": lambda z: (z != 0).nonzero(),
    "var.correction": _variance,
    "std.correction": lambda z, dims, correction, keepdim: _variance(z, dims, correction, keepdim).sqrt(),
    "linalg_vector_norm": _vector_norm,
    "prod.default": lambda z, dtype: z.flatten().prod(0, dtype=dtype),
    "prod.dim_int": _product,
    "cumprod": _running_product,
}
for _names, _function in _FUNCTIONS.items():
    complex_decomposition(_names)(_function)
