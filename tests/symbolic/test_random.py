import pytest
import torch
from torch.nn import functional as F

import exporter

COUNT = 20_000
CHANCES = torch.tensor([0.1, 0.0, 0.6, 0.3])
DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "rand_like": lambda x: torch.rand_like(x, dtype=torch.float16),
    "two draws": lambda x: torch.randn_like(x) - torch.randn_like(x),
    "randint": lambda x: torch.randint(-2, 3, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 4),
    "random_": lambda x: x.long().random_(2, 5),
    "normal": lambda x: torch.normal(x, 2.0),
    "normal of a size": lambda x: torch.normal(1.0, 2.0, x.shape),
    "normal_": lambda x: x.clone().normal_(1, 3),
    "uniform_": lambda x: x.clone().uniform_(-1, 3),
    "exponential_": lambda x: x.clone().exponential_(2),
    "log_normal_": lambda x: x.clone().log_normal_(),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "geometric_": lambda x: x.clone().geometric_(0.3),
    "bernoulli": lambda x: torch.bernoulli(x),
    "bernoulli_": lambda x: x.clone().bernoulli_(0.8),
    "poisson": lambda x: torch.poisson(x * 10),
    "multinomial": lambda x: torch.multinomial(CHANCES.expand(x.size(0), 4), 2)[:, 1],
    "with replacement": lambda x: torch.multinomial(CHANCES, x.size(0), replacement=True),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x[:, None] + CHANCES)[:, 2],
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "randperm": lambda x: torch.randperm(x.size(0))[:-1].diff(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_distribution_is_pytorchs(name):
    torch.manual_seed(0)
    program = exporter.export(DRAWS[name], torch.full((5,), 0.3), dynamic_shapes=({0: "n"},), verify=False)
    x = torch.full((COUNT,), 0.3)
    got, want = program(x), DRAWS[name](x)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    points = torch.cat([got, want]).double()
    below = [torch.searchsorted(each.double().sort().values, points, right=True) for each in (got, want)]
    # The Kolmogorov-Smirnov distance, which two samples of one distribution exceed less than once in 10^13.
    assert (below[0] - below[1]).abs().max() / COUNT < 0.04


def test_an_opset_without_random_kernels_is_refused():
    with pytest.raises(exporter.UnsupportedError, match="opset_version=21 or earlier"):
        exporter.export(torch.randn_like, torch.ones(3), opset_version=22)
