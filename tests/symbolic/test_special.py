import math

import pytest
import torch
from torch import special

from tests.support.elements import named, pairs, same_elements
from tests.support.ops import check

EDGES = torch.tensor([0, 1, 2, 8, -1, -3, -8, 1e-20, math.inf, -math.inf, math.nan], dtype=torch.float64)
LINE = torch.cat([torch.linspace(-25, 25, 403, dtype=torch.float64) + 0.013, EDGES])
POSITIVE = torch.logspace(-8, 5, 60, dtype=torch.float64)


@pytest.mark.parametrize("dtype, rtol", [(torch.float64, 1e-8), (torch.float32, 1e-4)])
def test_error_and_gamma_functions(dtype, rtol):
    functions = named("erfc erfcx log_ndtr gammaln digamma", special)
    same_elements(functions, torch.cat([LINE, POSITIVE]).to(dtype), rtol=rtol, atol=1e-13)


def test_inverses_reach_the_far_tails():
    chances = torch.cat([torch.logspace(-300, 0, 200, dtype=torch.float64), LINE / 25, EDGES])
    same_elements(named("ndtri erfinv", special), chances, rtol=1e-9)


def test_bessel_and_airy_functions():
    kinds = "i{0} i{0}e modified_bessel_k{0} scaled_modified_bessel_k{0}"
    monotone = named(f"{kinds.format(0)} {kinds.format(1)}", special)
    same_elements(monotone, torch.cat([LINE, POSITIVE[:45]]), rtol=1e-8)
    waves = named("bessel_j0 bessel_j1 bessel_y0 bessel_y1 airy_ai spherical_bessel_j0 sinc", special)
    # PyTorch's own float64 values are up to 3e-6 from SciPy's, in steps that a polynomial does not follow.
    same_elements(waves, torch.cat([LINE, POSITIVE]), rtol=3e-6, atol=3e-6)


def test_polygamma_and_zeta():
    orders = {f"order {n}": lambda x, n=n: torch.polygamma(n, x) for n in (1, 2, 5)}
    same_elements(orders | {"mvlgamma": lambda x: (x.abs() + 2).mvlgamma(3)}, LINE[:403], rtol=1e-7)
    a, b = pairs(torch.float64)
    same_elements(named("zeta", special), a[a.abs() < 10][:, None], b[b.isfinite()], rtol=1e-8, atol=1e-10)


def test_incomplete_gamma():
    values = torch.cat([POSITIVE[25::2], EDGES])
    same_elements(named("igamma igammac"), values[:, None], values, rtol=1e-6, atol=1e-12)


def test_orthogonal_polynomials():
    families = [f"{prefix}chebyshev_polynomial_{kind}" for prefix in ("", "shifted_") for kind in "tuvw"]
    families += ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]
    x = torch.tensor([-3, -1, -0.4, 0, 0.3, 1, 2.5], dtype=torch.float64)
    same_elements(named(" ".join(families), special), x[:, None], torch.tensor([-1, 0, 1, 2, 5, 12]), atol=1e-12)


def test_any_size():
    check(lambda x, y: (x.lgamma(), special.zeta(x.abs() + 2, y.exp()), torch.igamma(x.exp(), y.exp())), "b, 1", "n")
