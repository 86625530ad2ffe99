"""The error and gamma functions, their relatives, and orthogonal polynomials."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, special

from symbolic.decompositions.floats import formula
from symbolic.decompositions.series import Fit, polynomial

precise = functools.partial(formula, least=torch.float64)
_ROOT_2 = math.sqrt(2)

_ERFCX = Fit(lambda v: special.erfcx(3 / v - 3) / v)


def _scaled_tail(x: Tensor) -> Tensor:
    """`erfcx(|x|)`."""
    v = 3 / (3 + x.abs())
    return v * _ERFCX(v)


@precise("special_erfcx")
def erfcx(x: Tensor) -> Tensor:
    tail = _scaled_tail(x)
    return torch.where(x < 0, 2 * (x * x).exp() - tail, tail)


@precise("erfc.default")
def erfc(x: Tensor) -> Tensor:
    tail = _scaled_tail(x) * (-x * x).exp()
    return torch.where(x < 0, 2 - tail, tail)


@precise("special_log_ndtr")
def log_ndtr(x: Tensor) -> Tensor:
    log_tail = (_scaled_tail(x / _ROOT_2) / 2).log() - x * x / 2
    return torch.where(x < 0, log_tail, (-log_tail.exp()).log1p())


def _erfinv_ratio(depth: Tensor) -> Tensor:
    """`erfinv(y) / y` where `1 - y^2 = exp(-depth)`."""
    y = (-(-depth).expm1()).sqrt()
    return -special.ndtri((-depth).exp() / (2 + 2 * y)) / (_ROOT_2 * y)


_CENTRE = 6.0
_ERFINV_CENTRE = Fit(_erfinv_ratio, 0, _CENTRE)
_ERFINV_TAILS = Fit(lambda u: _erfinv_ratio(u.exp()) / (u / 2).exp(), math.log(_CENTRE), math.log(710))


def _erfinv(y: Tensor, gap: Tensor) -> Tensor:
    """`gap` is `1 - y^2`, which the caller knows more exactly."""
    depth = -gap.log()
    ratio = torch.where(depth < _CENTRE, _ERFINV_CENTRE(depth), _ERFINV_TAILS(depth.log()) * depth.sqrt())
    return y * torch.where(gap == 0, math.inf, ratio)


@precise("erfinv")
def erfinv(y: Tensor) -> Tensor:
    return _erfinv(y, (1 - y) * (1 + y))


@precise("special_ndtri")
def ndtri(p: Tensor) -> Tensor:
    return _ROOT_2 * _erfinv(2 * p - 1, 4 * p * (1 - p))


# The asymptotic series below, in the even Bernoulli numbers, hold once the argument has been raised by _STEPS.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}
_STEPS = 10


def _steps_from(x: Tensor) -> Tensor:
    return x.unsqueeze(-1) + torch.arange(_STEPS, dtype=x.dtype, device=x.device)


def _positive_lgamma(x: Tensor) -> Tensor:
    z = x + _STEPS
    series = polynomial([b / (k * (k - 1)) for k, b in _BERNOULLI.items()], 1 / (z * z)) / z
    return (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + series - _steps_from(x).log().sum(-1)


@precise("lgamma.default")
def lgamma(x: Tensor) -> Tensor:
    mirrored = _positive_lgamma(torch.where(x < 0, 1 - x, x))
    reflection = (math.pi / (math.pi * (x - x.round())).sin().abs()).log() - mirrored
    return torch.where(x.isinf(), math.inf, torch.where(x < 0, reflection, mirrored))


@precise("mvlgamma")
def mvlgamma(x: Tensor, order: int) -> Tensor:
    halves = torch.arange(order, dtype=x.dtype, device=x.device) / 2
    return lgamma(x.unsqueeze(-1) - halves).sum(-1) + order * (order - 1) * math.log(math.pi) / 4


@precise("digamma")
def digamma(x: Tensor) -> Tensor:
    positive = torch.where(x < 0, 1 - x, x)
    z, fraction = positive + _STEPS, x - x.round()
    series = polynomial([0, *(b / k for k, b in _BERNOULLI.items())], 1 / (z * z))
    mirrored = z.log() - 0.5 / z - series - _steps_from(positive).reciprocal().sum(-1)
    reflection = torch.where(fraction == 0, math.nan, mirrored - math.pi / (math.pi * fraction).tan())
    return torch.where(x == 0, -x.reciprocal(), torch.where(x < 0, reflection, mirrored))


def _positive_zeta(s: Tensor, q: Tensor) -> Tensor:
    """By the Euler-Maclaurin formula."""
    z = q + _STEPS
    tail, term = z / (s - 1) + 0.5, s / z
    for k, b in _BERNOULLI.items():
        tail = tail + term * (b / math.factorial(k))
        term = term * (s + (k - 1)) * (s + k) / (z * z)
    return (_steps_from(q) ** -s.unsqueeze(-1)).sum(-1) + torch.where(q == math.inf, 0, tail * z**-s)


@precise("special_zeta")
def zeta(s: Tensor, q: Tensor) -> Tensor:
    """The terms of a negative `q` up to zero are those from `1 - fraction` up to `-q`, but for their sign."""
    fraction = q - q.floor()
    starts = torch.stack([torch.where(q > 0, q, fraction), 1 - fraction, 1 - q], -1)
    onwards, near, far = _positive_zeta(s.unsqueeze(-1), starts).unbind(-1)
    total = torch.where(q > 0, onwards, torch.where(fraction == 0, math.inf, onwards + (-1) ** s * (near - far)))
    return torch.where(s == 1, math.inf, torch.where(s < 1, math.nan, total))


@precise("polygamma")
def polygamma(order: int, x: Tensor) -> Tensor:
    return zeta(x.new_full((), order + 1), x) * ((-1.0) ** (order + 1) * math.factorial(order)) if order else digamma(x)


def _incomplete_gamma(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Both regularised parts. The smaller is a power series up to `x = a + 1`, and a continued fraction beyond."""
    beyond = x > a + 1
    scale = (torch.xlogy(a, x) - x - lgamma(a)).exp()
    term = series = torch.where(beyond, 0, 1 / a)
    lower = fraction = torch.where(beyond, 1 / (x + 1 - a), 0)
    upper, n = torch.full_like(lower, math.inf), a.new_ones(())
    change = torch.where(scale > 0, 1.0, torch.zeros_like(scale))
    while (change > 1e-14).any():
        term = term * x / (a + n)
        series = series + term
        top, bottom = n * (a - n), x + 1 - a + 2 * n
        lower, upper = 1 / (bottom + top * lower), bottom + top / upper
        fraction = fraction * lower * upper
        change = torch.where(scale > 0, torch.where(beyond, (lower * upper - 1).abs(), term / series), 0)
        n = n + 1
    part = torch.where(scale > 0, scale * torch.where(beyond, fraction, series), 0)
    is_upper = beyond | (a == 0) | x.isinf()
    at_limit = (x == 0) | x.isinf() | a.isinf()
    undefined = (a < 0) | (x < 0) | torch.where(at_limit, a == x, (a + x).isnan())
    part = torch.where(undefined, math.nan, part)
    return torch.where(is_upper, 1 - part, part), torch.where(is_upper, part, 1 - part)


@precise("igamma")
def igamma(a: Tensor, x: Tensor) -> Tensor:
    return _incomplete_gamma(a, x)[0]


@precise("igammac")
def igammac(a: Tensor, x: Tensor) -> Tensor:
    return _incomplete_gamma(a, x)[1]


Step = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def _orthogonal(name: str, first: Callable[[Tensor], Tensor], step: Step, limits: Any = None) -> None:
    """`step(x, k, p[k], p[k - 1])` gives `p[k + 1]`. PyTorch gives NaN for a degree above `limits[dtype]`."""

    @formula(f"special_{name}")
    def evaluate(x: Tensor, degree: Tensor) -> Tensor:
        degree = torch.where(degree.isfinite(), degree.trunc(), -1)
        too_high = degree > (limits[x.dtype] if limits else math.inf)
        before = torch.ones_like(x + degree)
        current, k = first(x) * before, x.new_ones(())
        while (going := (k < degree) & ~too_high & ~current.isnan()).any():
            before, current = current, torch.where(going, step(x, k, current, before), current)
            k = k + 1
        return torch.where(degree < 0, 0, torch.where(degree == 0, 1, torch.where(too_high, math.nan, current)))


def _chebyshev(name: str, place: Callable[[Tensor], Tensor]) -> None:
    def of_kind(kind: str, slope: int, offset: int) -> None:
        _orthogonal(f"{name}_{kind}", lambda x: slope * place(x) + offset, lambda x, k, p, q: 2 * place(x) * p - q)

    for row in (("t", 1, 0), ("u", 2, 0), ("v", 2, -1), ("w", 2, 1)):
        of_kind(*row)


_chebyshev("chebyshev_polynomial", lambda x: x)
_chebyshev("shifted_chebyshev_polynomial", lambda x: 2 * x - 1)
_HERMITE_LIMITS = {torch.float32: 128, torch.float64: 512}
_orthogonal("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * x * p - 2 * k * q, _HERMITE_LIMITS)
_orthogonal("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * p - k * q, _HERMITE_LIMITS)
_orthogonal("laguerre_polynomial_l", lambda x: 1 - x, lambda x, k, p, q: ((2 * k + (1 - x)) * p - k * q) / (k + 1))
_orthogonal("legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))
