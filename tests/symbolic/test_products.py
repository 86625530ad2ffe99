"""Matrix products, einsum and the grouped products of mixtures of experts."""

import math

import pytest
import torch
from torch.nn import functional as F

from tests.support.ops import check


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("b, n, k", "k, 2", "b, n, 2"),
        ("b, 1, n, 4", "3, 4, m", "b, 3, n, m"),
        ("k", "b, k, n", "b, n"),
        ("n, k", "k", "n"),
        ("k", "k", ""),
        ("n, k:int64", "k, 2:int64", "n, 2"),
        ("n, k:float64", "k, 2:float64", "n, 2"),
    ],
)
def test_matmul(a, b, expected):
    check(torch.matmul, a, b, infers=expected, hide_ranks=True)


def test_the_runtime_does_not_lose_a_transpose_before_a_vector():
    check(lambda a, v: a.t() @ v, "n, n", "n", hide_ranks=True)


@pytest.mark.parametrize(
    "specs", [("b, 4", "5, 4", "5"), ("b, s, k", "5, k", "5"), ("b, k", "5, k", "5"), ("4", "5, 4"), ("b, 4", "4")]
)
def test_linear(specs):
    check(F.linear, *specs, hide_ranks=True)


@pytest.mark.parametrize(
    ("function", "specs"),
    [
        (torch.addmm, ("m", "n, k", "k, m")),
        (torch.baddbmm, ("1, m", "b, n, 2", "b, 2, m")),
        (torch.addbmm, ("n, 3", "b, n, 2", "b, 2, 3")),
        (torch.addmv, ("n", "n, k", "k")),
        (torch.addr, ("n, m", "n", "m")),
    ],
)
def test_added_products(function, specs):
    check(lambda c, a, b: (function(c, a, b, beta=0.5, alpha=2), function(c * math.nan, a, b, beta=0)), *specs)


@pytest.mark.parametrize(
    ("equation", "specs", "expected"),
    [
        ("bhqd,bhkd->bhqk", ("b, 2, q, 4", "b, 2, k, 4"), "b, 2, q, k"),
        ("bhwc,hkc->bhwk", ("b, h, w, 4", "h, 3, 4"), "b, h, w, 3"),
        ("...ij, ...jk", ("b, 1, n, 2", "3, 2, 4"), "b, 3, n, 4"),
        ("ij,jk,kl->li", ("n, 2", "2, k", "k, 3"), "3, n"),
        ("i,j", ("n", "m"), "n, m"),
        ("ij,ij->i", ("n, 1", "n, m"), "n"),
        ("iji->ji", ("n, 2, n",), "2, n"),
        ("ii", ("n, n",), ""),
        ("...i->i", ("b, 2, n",), "n"),
        ("aB", ("n, 2",), "2, n"),
        (",i->i", ("", "n"), "n"),
        ("ij,jk", ("n, k:int64", "k, 2:int64"), "n, 2"),
    ],
)
def test_einsum(equation, specs, expected):
    check(lambda *xs: torch.einsum(equation, *xs), *specs, infers=expected)


def test_einsum_broadcasts_a_summed_axis_that_turns_out_to_be_one():
    others = [(torch.randn(2, 1), torch.randn(4, 3)), (torch.randn(2, 4), torch.randn(1, 3))]
    check(lambda a, b: torch.einsum("ij,jk", a, b), "2, j=4", "k=4, 3", others=others)


@pytest.mark.parametrize(
    ("function", "specs"),
    [
        (lambda a, b: torch.tensordot(a, b, ([0, -1], [1, 0])), ("n, 2, k", "k, n, 3")),
        (torch.inner, ("n, k", "2, 3, k")),
        (torch.outer, ("n", "m")),
        (F.bilinear, ("b, 2, 3", "b, 2, 4", "5, 3, 4", "5")),
    ],
)
def test_other_products(function, specs):
    check(function, *specs)


@pytest.mark.skipif(not hasattr(F, "grouped_mm"), reason="torch 2.9 lacks it")
@pytest.mark.parametrize("shapes", [((8, 4), (3, 4, 4)), ((3, 4, 4), (4, 8)), ((4, 8), (8, 4))])
def test_grouped_product_with_idle_groups(shapes):
    def routed(ends):
        return *map(torch.randn, shapes), torch.tensor(ends, dtype=torch.int32)

    others = [routed([0, 8, 8]), routed([0, 0, 8])]
    check(lambda a, b, ends: F.grouped_mm(a, b, offs=ends), *routed([4, 4, 8]), others=others)


def test_a_half_product_after_a_transposed_batch_loads():
    weight = torch.linspace(-1, 1, 96 * 96).reshape(96, 96).half()
    check(lambda x: F.linear(x.transpose(0, 1), weight), "b, s, 96:float16")


@pytest.mark.parametrize(
    "specs",
    [
        ("2, 3", "b, 3, 4"),
        ("3", "b, 3, 4"),
        ("b, 1, 2, 3", "c, 3, 4"),
        ("b, 2, 3", "1, 3, 4"),
        ("b, n, 3", "c, 1, 3, n"),
    ],
)
def test_an_empty_batch_is_broadcast(specs):
    check(torch.matmul, *specs)
