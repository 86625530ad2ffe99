"""Polynomials that stand in for special functions, fitted to PyTorch's own values when first needed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from shape_inference import torch_private

_DEGREE = 32
_NEGLIGIBLE = 1e-14


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """Of at least two coefficients, the constant first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


class Fit:
    """A function that is smooth on an interval, as its Chebyshev interpolant. Call it with float64 tensors."""

    def __init__(self, function: Callable[[Tensor], Tensor], low: float = 0.0, high: float = 1.0) -> None:
        self._function, self._middle, self._radius = function, (low + high) / 2, (high - low) / 2

    @functools.cached_property
    def _coefficients(self) -> list[float]:
        from numpy.polynomial import chebyshev

        with torch_private.dispatch_off(), torch_private.torch_function_off():
            series: Any = chebyshev.chebinterpolate(
                lambda t: self._function(torch.from_numpy(self._middle + self._radius * t)).numpy(), _DEGREE
            )
        return list(map(float, chebyshev.cheb2poly(chebyshev.chebtrim(series, _NEGLIGIBLE * abs(series).max()))))

    def __call__(self, x: Tensor) -> Tensor:
        return polynomial(self._coefficients, (x - self._middle) / self._radius)
