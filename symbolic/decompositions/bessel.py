"""Bessel and Airy functions: what is left of each once its growth, waves and poles are taken out is a smooth `Fit`."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor, special

from symbolic.decompositions.series import Fit, polynomial
from symbolic.decompositions.special import precise

Function = Callable[[Tensor], Tensor]
_FAR = 8.0


def _near(function: Function, end: float) -> Function:
    """For an even function, up to `end`."""
    fit = Fit(lambda square: function(square.sqrt()), 0, end * end)
    return lambda x: fit(x * x)


def _far(function: Function, start: float) -> Function:
    """For a function that falls off as `1 / sqrt(x)`, from `start` on."""
    fit = Fit(lambda v: function(start / v) * (start / v).sqrt())
    return lambda x: fit(start / x) / x.sqrt()


def _oscillating(order: int, j: Function, y: Function) -> None:
    def turned(x: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a * x.cos() + b * x.sin(), a * x.sin() - b * x.cos()

    def logarithmic(x: Tensor, first_kind: Tensor) -> Tensor:
        return 2 / math.pi * x.log() * first_kind

    j_near = _near(lambda x: j(x) / x**order, _FAR)
    y_near = _near(lambda x: (y(x) - logarithmic(x, j(x))) * x**order, _FAR)
    in_phase = _far(lambda x: turned(x, j(x), y(x))[0], _FAR)
    in_quadrature = _far(lambda x: turned(x, j(x), y(x))[1], _FAR)

    def waves(x: Tensor) -> tuple[Tensor, Tensor]:
        return turned(x, in_phase(x), in_quadrature(x))

    @precise(f"special_bessel_j{order}")
    def first_kind(x: Tensor) -> Tensor:
        return torch.where(x.abs() < _FAR, j_near(x) * x**order, waves(x.abs())[0] * x.sign() ** order)

    @precise(f"special_bessel_y{order}")
    def second_kind(x: Tensor) -> Tensor:
        near = y_near(x) / x**order + logarithmic(x, j_near(x) * x**order)
        return torch.where(x == 0, -math.inf, torch.where(x < _FAR, near, waves(x)[1]))


def _modified(order: int, i: Function, scaled_i: Function, scaled_k: Function, i_names: str) -> None:
    def logarithmic(x: Tensor, first_kind: Tensor) -> Tensor:
        return (2 * order - 1) * x.log() * first_kind

    i_near, i_far = _near(lambda x: i(x) / x**order, _FAR), _far(scaled_i, _FAR)
    k_near = _near(lambda x: (scaled_k(x) / x.exp() - logarithmic(x, i(x))) * x**order, 2)
    k_far = _far(scaled_k, 2)

    @precise(f"special_i{order}e")
    def scaled_first_kind(x: Tensor) -> Tensor:
        size = x.abs()
        return torch.where(size < _FAR, i_near(x) * x**order / size.exp(), i_far(size) * x.sign() ** order)

    @precise(f"{i_names} special_modified_bessel_i{order}")
    def first_kind(x: Tensor) -> Tensor:
        return scaled_first_kind(x) * x.abs().exp()

    @precise(f"special_scaled_modified_bessel_k{order}")
    def scaled_second_kind(x: Tensor) -> Tensor:
        near = (k_near(x) / x**order + logarithmic(x, i_near(x) * x**order)) * x.exp()
        return torch.where(x == 0, math.inf, torch.where(x < 2, near, k_far(x)))

    @precise(f"special_modified_bessel_k{order}")
    def second_kind(x: Tensor) -> Tensor:
        return scaled_second_kind(x) * (-x).exp()


_oscillating(0, special.bessel_j0, special.bessel_y0)
_oscillating(1, special.bessel_j1, special.bessel_y1)
_modified(0, special.i0, special.i0e, special.scaled_modified_bessel_k0, "i0")
_modified(1, special.i1, special.i1e, special.scaled_modified_bessel_k1, "special_i1")

_AIRY_LEFT = Fit(special.airy_ai, -_FAR, 0)
_AIRY_RIGHT = Fit(lambda x: special.airy_ai(x) * (2 * x).exp(), 0, _FAR)
_AIRY_SERIES = [math.gamma(3 * k + 0.5) / (54**k * math.factorial(k) * math.gamma(k + 0.5)) for k in range(14)]


@precise("special_airy_ai")
def airy_ai(x: Tensor) -> Tensor:
    phase, height = 2 / 3 * x.abs() ** 1.5, x.abs() ** -0.25 / math.sqrt(math.pi)
    even, odd = (polynomial(_AIRY_SERIES[start::2], -1 / (phase * phase)) for start in range(2))
    waves = (phase - math.pi / 4).cos() * even + (phase - math.pi / 4).sin() * odd / phase
    decay = (-phase).exp() / 2 * polynomial(_AIRY_SERIES, -1 / phase)
    near = torch.where(x < 0, _AIRY_LEFT(x), _AIRY_RIGHT(x) / (2 * x).exp())
    far = torch.where(x.isinf(), math.nan, height * torch.where(x < 0, waves, decay))
    return torch.where(x.abs() < _FAR, near, far)
