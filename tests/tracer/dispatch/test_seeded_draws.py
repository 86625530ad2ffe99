import pytest
import torch
from torch import ones, randn

import exporter
from tests.support.eager import assert_right
from tests.support.graphs import ops


def own_generator(x):
    return x @ torch.randn(3, 400, generator=torch.Generator().manual_seed(3))


def global_seed(x):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return x[:, torch.randperm(3)] + torch.empty(3).uniform_() + torch.rand_like(x.sum(0))


def seeded_before_a_branch(x):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        if x.sum() > 0:
            x = x + torch.rand(3)
        return x * torch.rand(3)


@pytest.mark.parametrize("function", [own_generator, global_seed, seeded_before_a_branch])
def test_draws_from_a_fixed_seed_are_pytorchs(function):
    assert_right(function, ones(2, 3), -ones(5, 3))


def test_each_round_gets_its_own_draw():
    def noisy(x):
        generator = torch.Generator().manual_seed(0)
        for row in x:
            x = x + row * torch.rand(3, generator=generator)
        return x

    with pytest.warns(exporter.ExportWarning, match="fixed"):
        assert_right(noisy, ones(3, 3), randn(3, 3))


def test_draws_after_the_seed_is_put_back_stay_random():
    assert (
        ops(exporter.export(lambda x: global_seed(x) + torch.rand(3), (ones(2, 3),), verify=False))["RandomUniformLike"]
        == 1
    )


def test_a_seeded_draw_by_the_inputs_values_is_refused():
    with pytest.raises(exporter.UnsupportedError, match="fixed seed"):
        exporter.export(lambda x: torch.bernoulli(x, generator=torch.Generator()), (ones(3) / 2,), verify=False)
