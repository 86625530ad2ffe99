import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn, ones, randn, tensor

import exporter
from tests.support.eager import assert_right, assert_stops, unverified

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


def test_a_side_on_which_an_operator_must_fail_needs_no_check():
    def model(x):
        if x.shape[0] < 3:
            return torch.nn.functional.pad(x[None], (2, 2), mode="reflect")[0] * 2
        return x + 1

    program = assert_right(model, torch.ones(4), torch.ones(3))
    assert [each.outcome for each in program.ir.conditions] == ["precondition"]
    assert "check" not in str(program.ir)


@pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")
def test_a_failure_that_follows_from_a_check_is_checked():
    def model(x):
        if x.sum() < 0:
            return x[len(str(x.shape[0])) + 5] + x
        return x + 1

    assert_stops(assert_right(model, torch.ones(4)), -torch.ones(20))
