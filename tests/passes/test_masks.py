"""Masks built from grids of positions, and what only looks like them."""

import pytest
import torch
from torch import arange

import exporter
from tests.support.graphs import noise, ops


def grid(x):
    return arange(x.shape[0])[:, None, None], arange(x.shape[1])


def exported(function):
    return exporter.export(function, noise(3, 3), input_names=["x"], dynamic_axes={"x": {0: "n", 1: "n"}})


def test_indexing_by_every_position_is_a_view():
    assert ops(exported(lambda x: x[grid(x)])) == {"Unsqueeze": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[grid(x)[::-1]],
        lambda x: x[grid(x)[1], grid(x)[1]],
        lambda x: x[grid(x)[0], arange(x.shape[1] - 1)],
        lambda x: x[grid(x)[0], arange(-1, x.shape[1] - 1)],
        lambda x: x * (arange(-1, x.shape[1] - 1) >= 0),
        lambda x: x * (arange(x.shape[1]) >= 1),
    ],
)
def test_other_grids_keep_their_meaning(function):
    x = noise(5, 5)
    torch.testing.assert_close(exported(function)(x), function(x))
