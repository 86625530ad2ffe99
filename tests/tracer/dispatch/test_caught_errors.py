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
            return F.pad(x[None], (2, 2), mode="reflect")[0] * 2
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


def guarded(step):
    def model(x):
        try:
            return step(x).sum() + 1
        except RuntimeError:
            return -x.sum() - 1

    return model


def assigned(x, index):
    target = torch.zeros(2, 1)
    target[index] = x
    return target


FORESEEN = {
    "split": lambda x: x.split([1, len(x) - 1])[1],
    "chunk": lambda x: torch.ones(4).chunk(len(x))[0],
    "assignment": lambda x: assigned(x, 0),
    "indexed assignment": lambda x: assigned(x, torch.tensor([0, 1])),
    "cholesky": lambda x: torch.linalg.cholesky(torch.eye(2) * (len(x) - 1.5)),
}


@pytest.mark.parametrize("name", FORESEEN)
def test_more_errors_are_branches(name):
    assert_right(guarded(FORESEEN[name]), *map(torch.ones, (3, 0, 1, 2)))


@pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")
@pytest.mark.parametrize(
    "step",
    [
        lambda x: torch.ones(len(x) - 2),
        lambda x: x.unfold(0, 3, 1),
        lambda x: x.expand(2, 4),
        lambda x: F.max_pool1d(x[None], 3),
        lambda x: torch.arange(2, len(x)),
    ],
)
def test_an_error_that_is_not_foreseen_stops_the_file(step):
    model = guarded(step)
    program = assert_right(model, torch.ones(4))
    for x in map(torch.ones, (0, 1, 2, 3, 5)):
        try:
            torch.testing.assert_close(program(x), model(x))
        except exporter.ExportError as error:
            assert "assumes" in str(error) or "fixed" in str(error)


def test_an_error_for_some_values_is_refused():
    with pytest.raises(exporter.UnsupportedError, match="for some values only"):
        unverified(guarded(lambda x: F.binary_cross_entropy(x, torch.ones_like(x))), torch.rand(3))
