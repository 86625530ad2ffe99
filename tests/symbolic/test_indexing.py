"""Gathers, scatters and masks."""

import pytest
import torch
from torch import nan, tensor
from torch.nn import functional as F

from tests.support.ops import check

INDEX = (tensor([2, 0, 1]), "k")


def operators(program):
    return [node.op_type for node in program.model_proto.graph.node]


def assigned(x, index, values):
    y = x.clone()
    y[index] = values
    return y


@pytest.mark.parametrize(
    ("function", "inferred"),
    [
        (lambda x, i: x[:, i], "a, k, c"),
        (lambda x, i: x[i, -i], "k, c"),
        (lambda x, i: x[:, i[:, None], i], "a, k, k"),
        (lambda x, i: x[i, :, i], "k, b"),
        (lambda x, i: x.index_select(-1, i.int()), "a, b, k"),
        (lambda x, i: x.take(-i[None]), "1, k"),
        (lambda x, i: x.take_along_dim(i[None, :, None], 1), "a, k, c"),
        (lambda x, i: x.index_add(1, i, x[:, i], alpha=2), "a, b, c"),
        (lambda x, i: x.index_put((i[:, None], -i), x[0, 0], accumulate=True), "a, b, c"),
        (lambda x, i: x.repeat_interleave(2, -2), "a, 2*b, c"),
        (lambda x, i: F.one_hot(i, x.shape[0]), "k, a"),
        (lambda x, i: torch.meshgrid(x[0, 0], i.float(), indexing="xy"), "k, c"),
        (lambda x, i: torch.nonzero_static(x > 0, size=4), "4, 3"),
        (lambda x, i: (F.one_hot(i), i.repeat_interleave(i), torch.repeat_interleave(i.int())), None),
    ],
)
def test_integer_indices(function, inferred):
    check(function, "a, b, c", INDEX, infers=inferred)


def test_gather():
    """PyTorch lets an empty index be larger than an empty tensor on the other axes, and ONNX Runtime does not."""
    check(lambda x, i: x.gather(1, i[None, :, None]), "a, b, c", INDEX, infers="1, k, 1", verdicts=["limit"])


def test_one_index_is_one_gather_at_any_rank():
    others = [(torch.randn(3), tensor(1)), (torch.randn(3, 2, 2), tensor([[1], [-1]]))]
    program = check(lambda x, i: x[i], (torch.randn(3, 4), "..."), (INDEX[0], "..."), others=others)
    assert operators(program) == ["Gather"]


@pytest.mark.parametrize("ends", [lambda n: (n - 1, -1, -1), lambda n: (-n, 0), lambda n: (1 - n, n), lambda n: (n,)])
def test_a_range_as_an_index_is_not_mistaken_for_a_slice(ends):
    check(lambda x: x[torch.arange(*ends(x.shape[0]))], "n, 2")


def test_a_number_is_assigned_by_mask_without_a_search():
    assert "NonZero" not in operators(check(lambda x: assigned(x, x[..., 0] > 0, 1.0), "a, b, 2"))


def test_a_mask_of_unknown_rank():
    def function(x):
        return x[x > 0], assigned(x, x > 0, 0.0), assigned(x, x > 0, -x[x > 0])

    check(function, (torch.randn(2, 3), "..."), others=[(torch.randn(4),), (tensor(1.0),), (torch.randn(2, 0, 2),)])


def test_assignment_at_squeezed_hits():
    def function(x):
        hits = (x[:, 0] > 0).nonzero().squeeze()
        return assigned(x, hits, 0.0), assigned(x, hits, -x[hits])

    one = tensor([[1.0, 2.0], [-1.0, 3.0]])
    check(function, (one.abs(), "n, _"), others=[(one,), (-one.abs(),)])


def test_a_scalar_of_unknown_rank_among_indices_is_an_integer():
    check(lambda x, i, j: x[i, :, j], "2, 3, 4", (tensor(1), "..."), INDEX, plain=False)


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
def test_reductions(reduce, dtype):
    def function(x, source):
        index = tensor([[0, 0, 2], [1, 1, 1]])
        by_rows = x if reduce == "sum" else x.index_reduce(1, index[0], source[:2, 1:], reduce)
        return by_rows, [x.scatter_reduce(1, index, source, reduce, include_self=own) for own in (True, False)]

    x, source = torch.randn(2, 3) * 4, torch.randn(3, 4) * 4
    if dtype.is_floating_point:
        x[0, 0] = source[1, 1] = nan
    check(function, x.to(dtype), source.to(dtype))


def test_the_maximum_before_opset_18():
    check(lambda x: x.scatter_reduce(0, tensor([0, 0]), x, "amax"), "2", opset_version=17)


def test_many_additions_to_one_element_all_count():
    check(lambda x, i: x.index_put((i,), tensor(1.0), accumulate=True), torch.zeros(2), torch.zeros(200_000).long())


def test_scalars():
    def function(x, i):
        reads = x.gather(0, i), x.index_select(0, i), x.take(i), x.masked_select(x > 0), x[x > 0]
        return reads, x.scatter(0, i, 2.0), x.index_add(0, i, x), x.put(i, -x), x.index_fill(0, i, 3.0)

    check(function, tensor(1.5), tensor(0), hide_ranks=True)


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "max", "min"])
def test_segments(reduce):
    def function(x, lengths):
        by_offsets = torch.segment_reduce(x, reduce, offsets=lengths.cumsum(0), initial=1)
        return torch.segment_reduce(x, reduce, lengths=lengths), by_offsets

    others = [(torch.randn(2, 2), tensor([1, 1]))]
    check(function, "n=5, 2", (tensor([2, 0, 3]), "k"), others=others, derive=False)
