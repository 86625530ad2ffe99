"""Branches and loops that a plain graph does not need, and those that it does."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from exporter.ir import Control
from tests.support.graphs import noise, ops
from tests.support.ops import check, count

SIZES = [(noise(n, m),) for n, m in [(1, 1), (2, 2), (1, 5), (4, 4), (9, 2), (13, 4)]]
TABLE, NORM, LINEAR = noise(4, 4), nn.BatchNorm1d(4).eval(), nn.Linear(4, 4)
ROWS = [(noise(n, 4),) for n in (1, 2, 4, 5, 9, 13)]


def mirrored(x, amount=2):
    """A reflecting pad that also takes an axis which is too short for `F.pad`."""
    size = x.shape[-1]
    if size > amount:
        return F.pad(x, (amount, amount), "reflect")
    period = max(2 * size - 2, 1)
    places = torch.arange(-amount, size + amount) % period
    return x.index_select(-1, torch.minimum(places, period - places))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.relu() if x.shape[0] > 2 else -x,
        lambda x: x.clamp(-1, 1) if x.abs().max() > 2 else x,
        lambda x: torch.zeros_like(x) if x.shape[0] == 0 else x.log(),
        lambda x: x.reshape(x.shape[0], -1) + 1 if x.shape[0] else x + 1,
        mirrored,
    ],
)
def test_a_cheap_branch_needs_no_if(function):
    assert "If" not in ops(check(function, "n, m", others=SIZES, plain=False))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x.T if x.shape[0] == x.shape[1] else x,
        lambda x: x.long() // (x.shape[0] - 1) if x.shape[0] > 1 else x.long(),
        lambda x: x * (1 / (x.shape[0] - 1)) if x.shape[0] > 1 else x,
        lambda x: x + TABLE[0] if x.shape[1] == 4 else x,
        lambda x: (x @ x.T) @ x if x.shape[0] > 2 else x,
    ],
)
def test_a_side_that_could_fail_or_is_costly_stays_guarded(function):
    assert ops(check(function, "n, m", others=SIZES))["If"] == 1


def test_the_two_halves_of_an_and_are_one_branch():
    def function(x):
        return TABLE if x.shape[0] == 4 and x.shape[1] == 4 else x.cumsum(0)

    assert ops(check(function, "n, m", others=SIZES))["If"] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cat([NORM(part) for part in x.chunk(math.ceil(x.shape[0] / 4))]),
        lambda x: torch.cat([LINEAR(part).relu() * TABLE[0] for part in x.split(3)]),
    ],
)
def test_chunks_that_are_treated_row_by_row_need_no_loop(function):
    assert "Loop" not in ops(check(function, "n=7, 4", others=ROWS))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cat([part.softmax(0) for part in x.split(3)]),
        lambda x: torch.cat([part - part.mean(0) for part in x.split(3)]),
        lambda x: torch.cat([part * i for i, part in enumerate(x.split(3))]),
        lambda x: torch.cat([x.narrow(0, 2 * i, 2).relu() for i in range(max(x.shape[0] // 2, 1))]),
        lambda x: torch.cat([F.linear(F.linear(part, TABLE.repeat(9, 1)), TABLE.repeat(1, 9)) for part in x.split(3)]),
    ],
)
def test_other_loops_over_chunks_stay(function):
    assert count(check(function, "n=7, 4", others=ROWS[1:], plain=False), Control.LOOP) == 1
