"""The rewrites that `openvino` and `tensorrt` share, run in ONNX Runtime."""

import pytest
import torch

import exporter
from exporter.onnx_file.subgraphs import all_graphs, subgraphs
from tests.support.graphs import ops
from tests.support.ops import check

pytestmark = pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")
BOTH = ["openvino", "tensorrt"]


def stacked(x):
    total, totals = x.new_zeros(3), []
    for row in x:
        total = total * 0.5 + row
        totals.append(total)
    return torch.stack(totals, 1)


def concatenated_after_a_first(x):
    parts = [x.new_ones(2, 3)]
    for row in x:
        parts.append(torch.stack([row, -row]))
    return torch.cat(parts, 1), torch.cat(parts), parts[-1]


def in_front(x):
    rows = [x.new_ones(3)]
    for row in x:
        rows.insert(0, row * 2)
    return torch.stack(rows)


def of_different_lengths(x):
    parts = [x.new_ones(1)]
    for row in x:
        parts.append(row[row > 0])
    return torch.cat(parts)


def some_rounds(x):
    rows = [x.new_ones(3)]
    for row in x:
        if row.sum() > 0:
            rows.append(row)
    return torch.stack(rows)


def has_sequences(program):
    return any("Sequence" in op for op in ops(program))


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize("function", [stacked, concatenated_after_a_first])
def test_a_list_that_gains_an_item_a_round_is_a_tensor(function, target):
    assert not has_sequences(check(function, "n, 3", target=target, providers=["cpu"]))


@pytest.mark.parametrize("function", [in_front, of_different_lengths, some_rounds])
def test_any_other_list_is_a_tensor_that_grows_which_tensorrt_forbids(function):
    assert not has_sequences(check(function, "n, 3", target="openvino", providers=["cpu"]))
    with pytest.raises(exporter.UnsupportedError, match=r"keep its shape\n +at .*test_without_lists.py:\d+"):
        check(function, "n, 3", target="tensorrt")


def boxes(x):
    y = x * 2
    if x.shape[0] > 0:
        y = y.reshape(x.shape[0], -1, 2)
    found = y[y > 0]
    return y.relu().reshape(-1, 2)[: found.shape[0]], found


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize("optimize", [True, False])
def test_what_follows_a_branch_moves_into_it_until_the_ranks_agree(target, optimize):
    program = check(boxes, "n, 4", target=target, providers=["cpu"], optimize=optimize)
    branches = [node for graph in all_graphs(program.proto.graph) for node in graph.node if node.op_type == "If"]
    assert branches
    for node in branches:
        first, second = ([len(x.type.tensor_type.shape.dim) for x in side.output] for side in subgraphs(node))
        assert first == second


@pytest.mark.parametrize("target", BOTH)
def test_an_output_of_either_rank_is_refused_with_its_line(target):
    def model(x):
        return x[0] if x.shape[0] == 1 else x

    with pytest.raises(exporter.UnsupportedError, match=r"one rank on both sides.*\n +at .*test_without_lists.py:\d+"):
        check(model, "n, 4", target=target, providers=["cpu"])


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize("dims", [(), (0,), ((0, -1),)], ids=str)
def test_a_squeeze_that_may_do_nothing_is_such_a_branch(target, dims):
    program = check(lambda x: x.squeeze(*dims).exp().reshape(-1), "n, 2, m", target=target, providers=["cpu"])
    assert not ops(program).keys() & {"Compress", "NonZero"}
    with pytest.raises(exporter.UnsupportedError, match="one rank on both sides"):
        check(lambda x: x.squeeze(*dims), "n, 2, m", target=target, providers=["cpu"])
