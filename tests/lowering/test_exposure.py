"""The plain operator stands wherever it is right, and the exact form wherever the difference can show."""

import pytest
import torch
from torch import inf, nan, nn, tensor
from torch.nn import functional as F

import exporter
from tests.support.graphs import noise, ops

CONV, TABLE = nn.Conv1d(2, 2, 1), nn.Embedding(4, 2)
READERS = {
    "MaxPool": lambda x: F.max_pool1d(x, 2),
    "ArgMax": lambda x: x.argmax(-1),
    "TopK": lambda x: x.topk(2).values,
    "ReduceMax": lambda x: x.amax(-1),
}


def exported(function, x):
    return exporter.export(function, x, verify=False)


def accumulated(x):
    total = CONV(x)
    while total.sum() < 3:
        total = total.log()
    return total


@pytest.mark.parametrize("op", READERS)
@pytest.mark.parametrize(
    "source",
    [
        CONV,
        lambda x: CONV(x / 255).relu() * 2 + 1,
        lambda x: CONV(x * (x.pow(2).mean(1, keepdim=True) + 1e-5).rsqrt()),
        lambda x: CONV(F.scaled_dot_product_attention(x, x, x, torch.full((2, 2), -inf).triu(1))),
        lambda x: TABLE(x.long().clamp(0, 3)).flatten(2),
    ],
)
def test_a_finite_operand_gets_the_plain_operator(op, source):
    found = ops(exported(lambda x: READERS[op](source(x)), noise(1, 2, 4)))
    assert op in found
    assert not {"IsNaN", "Equal", "Abs"} & found.keys()


@pytest.mark.parametrize(
    "source",
    [
        lambda x: x,
        lambda x: (x * 2).relu(),
        lambda x: CONV(x).masked_fill(x < 2, -inf),
        lambda x: CONV(x) + tensor([-inf, -inf, 0, nan]),
        lambda x: CONV(x.log()),
        lambda x: CONV(x).masked_fill(x.isinf(), 0),
        lambda x: CONV(x).log() if x[0, 0, 0] > 0 else CONV(x).sqrt(),
    ],
)
def test_nan_and_infinity_are_kept_where_they_can_arrive(source):
    def function(x):
        y = source(x)
        return [read(y) for read in READERS.values()], F.max_pool1d(y, 2, return_indices=True)

    program = exported(function, noise(1, 2, 4))
    for x in (tensor([[[1, nan, 2, 3], [0.5, -1, nan, nan]]]), tensor([[[-3, -2, 1, 0.5], [-1, -2, 3, 1.5]]])):
        torch.testing.assert_close(program(x), function(x), equal_nan=True)


def test_what_a_loop_makes_is_followed():
    assert ops(exported(lambda x: accumulated(x).argmax(-1), noise(1, 2, 4) + 100))["ArgMax"] == 2


def test_nan_infinity_and_the_largest_number_keep_their_order():
    x = tensor([[inf, nan, torch.finfo().max, 1, nan, inf, -inf], [1, 3, 2, 0, 5, 4, 6]])

    def function(x):
        return x.sort(stable=True), x.sort(stable=True, descending=True), x.topk(3).values, x.kthvalue(4).values

    torch.testing.assert_close(exported(function, noise(2, 7))(x), function(x), equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize(
    "reader",
    [lambda s: s, lambda s: s * 2 - 0.5, lambda s: s > 0.5, lambda s: CONV(s).log(), lambda s: s.softmax(1).log()],
)
def test_a_sigmoid_is_plain_unless_it_is_magnified(reader):
    assert ops(exported(lambda x: reader(x.sigmoid()), noise(1, 2, 4)))["Sigmoid"] == 1


@pytest.mark.parametrize(
    "reader",
    [
        torch.log,
        lambda s: s / s.sum(1, keepdim=True),
        lambda s: (s[:, 1:] * 2).pow(-0.5),
        lambda s: s * 1e9,
        lambda s: s > 1e-9,
        lambda s: s.argmax(-1),
        lambda s: (s if s.sum() < 9 else s * 2).log(),
    ],
)
def test_a_small_sigmoid_keeps_its_digits_where_they_show(reader):
    x = torch.linspace(-30, -14, 8).view(1, 2, 4)
    torch.testing.assert_close(exported(lambda x: reader(x.sigmoid()), x)(x), reader(x.sigmoid()))


def test_an_example_with_nan_keeps_it_exact_through_weight_layers():
    x = tensor([[[1, nan, 2, 3], [0.5, -1, 0, 4]]])
    assert exported(lambda x: F.max_pool1d(CONV(x), 2), x)(x).isnan().sum() == 2
