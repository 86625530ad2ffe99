"""Sorting, order statistics, distinct values, searches and histograms."""

import pytest
import torch
from torch import inf, nan, tensor

from tests.support.ops import check

ODD = tensor([[1.0, nan, -inf, 1.0, nan], [inf, 0.0, 2.0, 2.0, -1.0], [3.0, 1.0, nan, 0.0, 2.0]])


@pytest.mark.parametrize(
    ("function", "inferred"),
    [
        (lambda x: x.sort(stable=True, dim=1), "n, m"),
        (lambda x: x.argsort(stable=True, dim=0, descending=True), "n, m"),
        (lambda x: x.topk(x.shape[1] // 2, largest=False).values, "n, m//2"),
        (lambda x: x.kthvalue(2, keepdim=True).values, "n, 1"),
        (lambda x: x.median(1), "n"),
        (lambda x: x.nanmedian(0), "m"),
        (lambda x: (x.median(), x.nanmedian()), ""),
        (lambda x: x.nan_to_num().round().mode(), "n"),
        (lambda x: x.flip(0, -1), "n, m"),
        (lambda x: (x.roll((-7, x.shape[0]), (0, 1)), x.roll(2)), "n, m"),
        (lambda x: (x.tril(-1), (x > 0).triu(x.shape[0] - 2)), "n, m"),
    ],
)
def test_order(function, inferred):
    check(function, "n, m", infers=inferred, others=[(ODD,)])


def test_long_rows_keep_ties_and_nan_in_order():
    x = torch.randint(5, (2, 3000)).float()
    x[x == 4] = nan
    check(lambda x: (x.sort(stable=True), x.sort(stable=True, descending=True), x.median(1), x.nanmedian(1)), x)


def test_ties_in_another_order_are_no_fault():
    check(lambda x: (x.topk(30), x.kthvalue(30), x.mode()), torch.randint(3, (4, 100)), verdicts=["rounding"])


@pytest.mark.parametrize("how", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_quantiles(how):
    def function(x):
        levels = tensor([0.0, 0.375, 0.8, 1.0])
        return x.quantile(levels, 1, interpolation=how), x.nanquantile(0.3, keepdim=True, interpolation=how)

    check(function, "n, m", infers="4, n", others=[(ODD.clamp(-5, 5),)])


@pytest.mark.parametrize("distinct", [torch.unique, torch.unique_consecutive])
@pytest.mark.parametrize("dim", [None, 0, -1])
def test_distinct(distinct, dim):
    def function(x):
        return distinct(x > 0, dim=dim), distinct(x.round().long(), return_inverse=True, return_counts=True, dim=dim)

    check(function, "n=6, m=2")


def test_runs_along_a_vector():
    check(lambda x: x.unique_consecutive(dim=0), "n:bool")


def test_each_nan_is_distinct():
    check(lambda x: x.unique(return_counts=True), ODD)


@pytest.mark.parametrize("knots", ["n, 5", "n, k=5<=9", "n, k=5"])
def test_search(knots):
    def function(table, x):
        ordered, order = table.sort()
        by_sorter = torch.searchsorted(table, x, side="right", sorter=order, out_int32=True)
        flat = ordered.flatten()
        return torch.searchsorted(ordered, x), by_sorter, torch.bucketize(x.long(), flat), torch.searchsorted(flat, 1)

    check(function, knots, "n, m", infers="n, m", others=[(ODD, ODD)])


def test_membership():
    def function(x, wanted):
        return torch.isin(x, wanted), torch.isin(x, tensor([1, 2]), invert=True), torch.isin(2, wanted)

    check(function, "n, m", "k", others=[(ODD, ODD[0]), (ODD, ODD[1])])


def test_half_precision_decides_the_bin():
    check(lambda x: x.histc(50, -2, 2.3), torch.randn(2000).half(), derive=False, tolerance=0)


def test_bincount():
    def function(x):
        return x.abs().bincount(minlength=3), torch.cat([x.abs(), tensor([1])]).bincount(torch.ones(len(x) + 1) / 2)

    check(function, "n:int64")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.histc(4), x.histc(3, -1, 1)),
        lambda x: (x.histogram(5), x.histogram(3, range=(-1.0, 1.0), weight=x)),
        lambda x: x.histogram(tensor([-9.0, 0.0, 0.5, 9.0]), density=True),
        lambda x: torch.histogramdd(x, [2, 3]),
    ],
)
def test_histograms(function):
    check(function, "n=9, 2", others=[(torch.ones(3, 2),), (torch.arange(-4.0, 4).view(4, 2),)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.topk(2).values,
        lambda x: x.sort(stable=True, dim=1),
        lambda x: x.long().sort(stable=True),
        lambda x: (x.argmax(-1), x.max(1), x.min(-1, keepdim=True), x.long().argmin(-1)),
    ],
)
def test_an_empty_batch_keeps_its_shape(function):
    check(function, "b, 3, 4", others=[(torch.zeros(0, 3, 4),)], hide_ranks=True)


def test_nan_infinity_and_the_largest_number_are_told_apart():
    most = torch.finfo().max
    others = [(tensor([[inf, most, 1.0], [most, inf, -inf]]),), (tensor([[inf, nan, 1.0], [nan, inf, -inf]]),)]
    check(lambda x: (x.sort(stable=True), x.topk(1), x.max(1), x.min(1)), "n, 3", others=others)
