import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn, ones, randn, tensor

import exporter
from tests.support.eager import assert_right, unverified

TABLE, ROW = nn.Embedding(5, 2).requires_grad_(False), randn(5)
IDS = [tensor([0, 4]), tensor([1, -1, 2]), tensor([5]), tensor([-6, 0])]
SIZES = [randn(4), randn(0), randn(1), randn(2), randn(5)]


def falling_back(function):
    def forward(x):
        with contextlib.suppress(RuntimeError, IndexError):
            return function(x).float().sum()
        return tensor(-100.0)

    return forward


@pytest.mark.parametrize("first", [0, 2], ids=["valid", "invalid"])
@pytest.mark.parametrize(
    "function",
    [
        TABLE,
        lambda ids: ROW[ids],
        lambda ids: ROW.gather(0, ids),
        lambda ids: ROW.index_select(0, ids),
        lambda ids: ROW.clone().scatter_(0, ids, 1.0),
        lambda ids: F.one_hot(ids, 5),
        lambda ids: 12 // (ids - 5),
        lambda ids: 12 % (ids - 5),
    ],
)
def test_an_error_for_some_values_is_a_branch(function, first):
    assert_right(falling_back(function), IDS[first], *IDS)


@pytest.mark.parametrize("first", [0, 1], ids=["valid", "invalid"])
@pytest.mark.parametrize(
    "function",
    [
        torch.max,
        lambda x: x.amin(0),
        lambda x: x.argmax(),
        lambda x: x + ones(4),
        lambda x: x @ ones(4, 2),
        lambda x: x.topk(3).values,
        lambda x: x.view(-1, 2)[0],
        lambda x: x.narrow(0, 1, 2),
        lambda x: x.select(0, -2),
        lambda x: torch.stack([x, ones(4)]),
        lambda x: torch.cat([x[None], ones(1, 4)]),
    ],
)
def test_an_error_for_some_sizes_is_a_branch(function, first):
    assert_right(falling_back(function), SIZES[first], *SIZES)


def test_a_caught_error_that_values_cause_in_another_operator_is_refused():
    with pytest.raises(exporter.UnsupportedError, match="for some values only"):
        unverified(falling_back(lambda x: F.binary_cross_entropy(x, ones(x.shape))), tensor([2.0, 0.5]))
