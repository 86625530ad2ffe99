import pytest
import torch
from torch import ones, randn, tensor

from tests.support.ops import PROVIDERS, check

pytestmark = pytest.mark.parametrize("provider", PROVIDERS)


@pytest.mark.parametrize("dim", [0, -1])
def test_operands_of_unknown_rank(provider, dim):
    def joined(x, y):
        return torch.cat([x, y, x], dim)

    others = [(randn(2), randn(3)), (randn(2, 1, 2), randn(2, 1, 2)), (ones(0), randn(2, 2)), (ones(0), ones(0))]
    check(joined, (randn(2, 3), "..."), (randn(2, 3), "..."), others=others, providers=[provider])


def test_rank_that_depends_on_a_size(provider):
    def joined(x, y):
        return torch.cat([x.squeeze(), y.squeeze()], -1)

    check(joined, "b, 1, 4", "b, 1, 2", infers="...", providers=[provider])


def test_one_known_operand_gives_the_rank(provider):
    check(lambda x, y: torch.cat([x, y]), (randn(2, 3), "..."), "n, 3", infers="size, 3", providers=[provider])


def test_an_empty_vector_is_skipped_but_promotes(provider):
    def joined(x):
        return torch.cat([tensor([], dtype=torch.float64), x, x.long()], 1)

    program = check(joined, "n, 3", infers="n, 6", providers=[provider])
    assert program.outputs[0].dtype == torch.float64


def test_a_vector_that_is_empty_only_at_run_time(provider):
    def joined(past, x):
        return torch.cat([past, x], -2)

    check(joined, (ones(0), "k"), "n, 3", infers="n, 3", providers=[provider])


def test_axis_names_add_up(provider):
    check(lambda a, b: torch.cat([a, b]), "past, 2", "length, 2", infers="past + length, 2", providers=[provider])
