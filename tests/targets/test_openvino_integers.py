import pytest
import torch

import exporter
from exporter.runtime import RunError

pytest.importorskip("openvino")
SMALL, MEDIUM, LARGE, HUGE = (torch.tensor([1, -2, most]) for most in (20, 100_001, 2**30 + 1, 2**33 + 5))


@pytest.mark.parametrize(
    "function, too_large",
    [
        (lambda x: x.flip(0), HUGE),
        (lambda x: (x == 5) | (x.float() < 0), HUGE),
        (lambda x: (x + x).float(), LARGE),
        (lambda x: (-(2**30) - x).float(), LARGE),
        (lambda x: (x * 70_000).float(), MEDIUM),
        (lambda x: (x**3).float(), MEDIUM),
        (lambda x: (x << 20).float(), MEDIUM),
        (lambda x: x.repeat(3).cumsum(0).float(), LARGE),
        (lambda x: x.repeat(3).sum().float(), LARGE),
        (lambda x: x.repeat(2).prod().float(), MEDIUM),
        (lambda x: (x @ x).float(), MEDIUM),
        (lambda x: x.index_add(0, torch.tensor([2, 2, 2]), x).float(), LARGE),
        (lambda x: (x.float() * 2**20).long().flip(0).float(), MEDIUM),
        (lambda x: x // 3, LARGE),
        (lambda x: x.int() % 13, LARGE),
        (lambda x: x.masked_fill(x > 50, 2**62), MEDIUM),
        (lambda x: torch.ones(2) * (x[2].item() * 70_000 % 13), MEDIUM),
        (lambda x: torch.ones(2) * (x[2].item() ** 2 // 7), MEDIUM),
    ],
)
def test_integers_that_openvino_cannot_hold_fail_a_check(function, too_large):
    program = exporter.export(function, (SMALL,), target="openvino", verify=False)
    torch.testing.assert_close(program(SMALL), function(SMALL), rtol=0, atol=0)
    with pytest.raises(RunError, match="does not compute exactly"):
        program(too_large)


@pytest.mark.parametrize("number, size", [(lambda n: n % 7, 2**24 + 1), (lambda n: n * n > 50, 2**16)])
def test_so_does_such_arithmetic_on_sizes(number, size):
    def forward(x):
        return torch.ones(2) * number(len(x))

    x = torch.ones(9, dtype=torch.bool)
    program = exporter.export(forward, (x,), dynamic_axes={"x": {0: "n"}}, target="openvino", verify=False)
    assert torch.equal(program(x), forward(x))
    with pytest.raises(RunError, match="does not compute exactly"):
        program(torch.ones(size, dtype=torch.bool))


def test_the_length_of_an_axis_needs_no_check():
    def forward(x):
        return x.new_ones(x.shape[0] * x.shape[1])

    program = exporter.export(forward, (torch.ones(2, 3),), dynamic_axes={"x": [0, 1]}, target="openvino")
    assert "Less" not in {node.op_type for node in program.model_proto.graph.node}


def test_the_indices_of_an_embedding_need_no_check():
    table = torch.nn.Embedding(30, 4)

    def forward(ids):
        return table(ids).reshape(ids.shape[0], 2, 2)

    program = exporter.export(forward, (SMALL.abs(),), dynamic_axes={"ids": {0: "n"}}, target="openvino")
    assert "Abs" not in {node.op_type for node in program.model_proto.graph.node}


def test_a_cast_of_infinity_that_the_model_discards():
    def buckets(x):
        return torch.where(x == 0, 0, 8 + x.abs().float().log().long())

    x = torch.tensor([0, 3, -50])
    assert torch.equal(exporter.export(buckets, (x,), target="openvino")(x), buckets(x))
