"""Pooling of every kind, at sizes that leave every remainder."""

import math

import pytest
import torch
from torch.nn import functional as F

from tests.support.ops import check

IMAGE = "b, 2, h=7, w=8"


def images():
    return [(torch.randn(1, 2, size, 14 - size),) for size in range(4, 11)]


def with_shape(y):
    return y, torch.tensor(y.shape)


@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize(
    "window", [(2,), (3, 2, 1), (2, 2, 1), (1, 3), ((3, 2), (1, 4), (1, 0)), (2, 3, 0, 3), (3, 2, 1, 2)]
)
def test_max_pool(window, ceil):
    def function(x):
        tied = F.max_pool2d(x.round(), *window, ceil_mode=ceil, return_indices=True)
        return with_shape(F.max_pool2d(x, *window, ceil_mode=ceil)), tied

    check(function, IMAGE, others=images())


@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (2, 3, 1)])
def test_average_pool(window, ceil):
    def function(x):
        return [with_shape(F.avg_pool2d(x, *window, ceil, *divided)) for divided in [(True,), (False,), (True, 5)]]

    check(function, IMAGE, others=images())


@pytest.mark.parametrize("kind", ["max", "avg", "adaptive_max", "adaptive_avg"])
@pytest.mark.parametrize(("count", "spec"), [(1, "c, t=6"), (3, "b, 2, d=4, 5, 6"), (2, "b, 2, 4, 6:float64")])
def test_other_ranks_and_types(kind, count, spec):
    check(lambda x: getattr(F, f"{kind}_pool{count}d")(x, 2), spec)


@pytest.mark.parametrize("size", [1, 3, (2, 9), (None, 1)])
def test_adaptive_pool(size):
    def function(x):
        return F.adaptive_avg_pool2d(x, size), F.adaptive_max_pool2d(x.round(), size, return_indices=True)

    check(function, IMAGE, others=images())


def test_adaptive_pool_to_the_size_of_another_input():
    check(lambda x, y: F.adaptive_avg_pool2d(x, y.shape), IMAGE, "n, m", infers="b, 2, n, m")


def test_an_infinity_stays_in_its_own_window():
    x = torch.randn(1, 2, 7).index_fill(2, torch.tensor([2]), math.inf)
    check(lambda x: (F.adaptive_avg_pool1d(x, 3), F.adaptive_max_pool1d(x, 3)), (x, "_, _, t"))


@pytest.mark.parametrize("pool", [F.avg_pool2d, F.max_pool2d])
def test_kernel_from_sizes(pool):
    check(lambda x: pool(x, x.shape[2:]), IMAGE, infers="b, 2, 1, 1")
    check(lambda x: pool(x, (x.shape[2] // 2, 2), 2), IMAGE, others=images())


def test_unpool():
    check(lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape), IMAGE)


def test_lp_pool():
    check(lambda x: F.lp_pool2d(x, 2, 3, 2), IMAGE)


@pytest.mark.parametrize(("count", "spec"), [(2, IMAGE), (3, "b, 2, d=6, 7, 8")])
def test_fractional_pool(count, spec):
    def function(x, noise):
        pool = getattr(F, f"fractional_max_pool{count}d")
        return pool(x, 2, 3, return_indices=True, _random_samples=noise.sigmoid())

    check(function, spec, f"b, 2, {count}")
