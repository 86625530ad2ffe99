import math

import pytest
import torch
from torch.linalg import vector_norm
from torch.nn import functional as F

from tests.support.elements import FLOATS, INTEGERS, awkward, named, operators, same_elements
from tests.support.ops import check

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")
REDUCTIONS = named(
    "sum mean prod amax amin max min argmax argmin any all var std logsumexp nansum nanmean count_nonzero "
    "cumsum cumprod cummax cummin logcumsumexp softmax log_softmax"
)


def along(dim):
    return {name: lambda x, reduce=reduce: reduce(x, dim) for name, reduce in REDUCTIONS.items()}


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool], ids=str)
def test_awkward_values_in_every_position(dtype):
    values = awkward(dtype)
    rows = values[torch.randint(len(values), (60, 5), generator=torch.Generator().manual_seed(0))]
    same_elements(along(-1), rows, atol=1e-5 if dtype.itemsize > 2 else 1e-2)


@pytest.mark.parametrize("shape, dim", [((), 0), ((), -1), ((2, 0), -1), ((0, 3), -1), ((1,), 0), ((3, 0, 2), 0)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_empty_and_single(shape, dim, dtype):
    reductions = along(dim)
    if 0 in shape and not shape[dim]:
        reductions = {name: f for name, f in reductions.items() if "max" not in name and "min" not in name}
    same_elements(reductions, torch.full(shape, 2, dtype=dtype))


@pytest.mark.parametrize(
    "function, infers",
    [
        (lambda x: x.sum(), ""),
        (lambda x: x.mean((0, -1)), "3"),
        (lambda x: x.mean(None, keepdim=True), "1, 1, 1"),
        (lambda x: x.long().sum((-1, 0), keepdim=True), "1, 3, 1"),
        (lambda x: (x * 3).long().prod(-1), "b, 3"),
        (lambda x: (x > 0).any(-1) ^ (x > -1).all(2), "b, 3"),
        (lambda x: x.max(1, keepdim=True), "b, 1, n"),
        (lambda x: x.argmin(), ""),
        (lambda x: torch.aminmax(x, dim=-1), "b, 3"),
        (lambda x: torch.std_mean(x, -1, correction=0), "b, 3"),
        (lambda x: x.logsumexp((1, 2)), "b"),
        (lambda x: sum(vector_norm(x, order, -2) for order in (0, 1, 2, 3, -1, math.inf, -math.inf)), "b, n"),
        (lambda x: F.normalize(x, dim=-1) + x.softmax(0), "b, 3, n"),
        (lambda x: x.cumsum(0) + x.cumprod(-1) + x.logcumsumexp(2), "b, 3, n"),
        (lambda x: (*x.round().cummax(-1), *x.round().cummin(1)), "b, 3, n"),
    ],
)
def test_any_size_and_rank(function, infers):
    check(function, "b, 3, n=9", infers=infers, hide_ranks=True)


def test_a_hidden_rank_may_be_zero():
    check(lambda x: [f(x) for f in along(-1).values()], (torch.randn(2, 3), "..."), others=[(torch.tensor(2.0),)])


@pytest.mark.parametrize("opset", [17, 20])
def test_integer_sums_are_exact(opset):
    large = torch.tensor([[2**60 + 1, 3], [2**62, 2**62]])
    check(lambda x: (x.sum(-1), x.sum(), x.int().sum(0, dtype=torch.int32)), (large, "b, n"), opset_version=opset)


def test_a_mean_over_fixed_axes_is_one_node():
    assert operators(check(lambda x: x.mean(-1, keepdim=True), "b, 8")) == ["ReduceMean"]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: torch.cdist(a, b),
        lambda a, b: torch.cdist(a, b, 1) + torch.cdist(a, b, math.inf),
        lambda a, b: (F.pdist(a), F.pairwise_distance(a[:, None], b), torch.dist(a[:, None], b, 3)),
        lambda a, b: F.cosine_similarity(a[:, None], b, -1),
        lambda a, b: (a.renorm(2, 0, 1.5), b.norm(1), b.norm(dim=1)),
    ],
)
def test_distances(function):
    check(function, "n, 4", "m, 4")


def test_covariance_of_any_number_of_samples():
    check(lambda x, w: (torch.cov(x), torch.cov(x, aweights=w.exp(), correction=0), torch.corrcoef(x)), "3, n=6", "n")


def test_cdist_of_equal_rows_is_zero_without_a_tensor_of_differences():
    x = torch.randn(5, 64) * 10
    program = check(lambda x: torch.cdist(x, x), (x, "n, _"), verdicts=["rounding"])
    assert "MatMul" in operators(program)
    assert program(x).diagonal().max() < 1e-4


def test_int64_is_compared_in_all_its_bits():
    x = torch.tensor([1, 2**32 - 1, 5, 2**31, 3, -(2**32) + 5, 7, -1] * 4).reshape(2, 16)

    def function(x):
        return x.max(), x.amin(), x.amax((0, -1), keepdim=True), x.max(-1), x.clamp(1, 9), x.relu(), x.sign()

    check(function, (x, "b, n"), hide_ranks=True)


def test_a_negative_axis_of_an_empty_tensor_of_unknown_rank():
    check(lambda x: (x.sum(-1), x.amax(-1), (x > 0).all(-2)), (torch.randn(2, 3), "..."), others=[(torch.zeros(0, 3),)])
