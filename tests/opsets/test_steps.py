"""Files of opsets 11 to 16: valid by ONNX's own checker, and right at sizes 0 and 1 too."""

import inspect

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import exporter
from exporter.errors import ExportWarning, UnsupportedError
from tests.support.eager import assert_stops
from tests.support.graphs import ops
from tests.support.ops import check


def check_at(opset, function, *specs, **options):
    program = check(function, *specs, opset_version=opset, **options)
    onnx.checker.check_model(program.model_proto, full_check=True)
    assert program.proto.opset_import[0].version == opset
    return program


def scattered(x, index, how):
    return torch.ones(3, 2).scatter_reduce(0, index.remainder(3), x, how)


def rows_so_far(x):
    rows = []
    for row in x:
        rows.append(row * 2)
    return torch.stack(rows)


CASES = {
    "layer norm": (lambda x: F.layer_norm(x, (2, 4), torch.full((2, 4), 2.0), torch.ones(2, 4)), "n, 2, 4"),
    "softmax": (lambda x: (x.softmax(0), x.log_softmax(1), x.softmax(-1)), "a, b, 3"),
    "axes": (lambda x: (x.unsqueeze(1), x[:, :1].squeeze(1), x.sum(-1), x.sum()), "n, 3"),
    "split": (lambda x: (*x.split([1, 2], 1), *torch.cat([x, x]).split([len(x), len(x)])), "n, 3"),
    "triangles": (lambda x: (x.tril(-1), x.triu(x.shape[0] - 2), (x > 0).triu()), "2, a, b"),
    "resize": (lambda x: (F.interpolate(x, scale_factor=2.0), F.interpolate(x, (5, 3), mode="bilinear")), "1, 2, h, w"),
    "comparisons": (lambda x, k: (x.log() >= 0, x.log() <= 0, k >= 1, k <= 1), "n", "n:int64"),
    "integers": (lambda k: ((k * 2**58).clamp(-1, 2**59 + 1), k.relu(), k.minimum(-k), k.char() * 3), "n:int64"),
    "powers": (lambda x, k: (x**2, x ** k.abs(), x.double().clamp(0, 1)), "n", "n:int64"),
    "activations": (F.hardswish, "n"),
    "sums": (lambda x, k: (scattered(x, k, "sum"), scattered(x, k, "prod")), "n, 2", "n, 2:int64"),
    "extremes": (lambda x, k: (scattered(x, k, "amax"), scattered(x, k, "amin")), "n, 2", "n, 2:int64"),
    "stacked list": (rows_so_far, "n, 2"),
}


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("case", CASES)
def test_older_forms(case, opset):
    check_at(opset, *CASES[case])


@pytest.mark.parametrize(("opset", "ir_version"), [(11, 6), (12, 7), (13, 7), (14, 7), (15, 8), (16, 8)])
def test_a_network_at_each_opset(opset, ir_version):
    layers = nn.Conv1d(2, 4, 1), nn.ReLU(), nn.BatchNorm1d(4), nn.LayerNorm(5), nn.GELU(), nn.LSTM(5, 3)
    assert check_at(opset, nn.Sequential(*layers), "n, 2, 5").proto.ir_version == ir_version


def test_a_size_of_zero_is_not_copied_from_the_input():
    def regrouped(x):
        a, b, c = x.shape
        return x.reshape(c, b, a), x.reshape(b, 1, a, c), x.reshape(a * b, c), x[:0].reshape(7, 0)

    sizes = [(0, 2, 3), (2, 0, 3), (2, 3, 0), (0, 0, 3), (0, 2, 0), (0, 0, 0), (1, 1, 1)]
    check_at(13, regrouped, "a, b, c", others=[(torch.ones(each),) for each in sizes])
    check(lambda x: x.flatten().view_as(x), "a, b", others=[(torch.ones(2, 0),)], hide_ranks=True, opset_version=11)


def test_a_reshape_that_keeps_its_axes_stays_one_node():
    program = check_at(11, lambda x: x.reshape(x.shape[0] * 2, x.shape[1], 2), "a, b, 4")
    assert ops(program)["Reshape"] == 1
    assert "Cast" not in ops(program)


def test_a_check_stops_the_file():
    def detour(x):
        if x.min() >= 0:
            return x.sqrt()
        return torch.from_numpy(x.numpy().byteswap())

    with pytest.warns(ExportWarning, match="refuses some inputs"):
        program = exporter.export(detour, torch.ones(3), opset_version=11)
    assert_stops(program, -torch.ones(3))


def positive_rows(x):
    rows = [x.sum(0)]
    for row in x:
        if row.sum() > 0:
            rows.append(row)
    return torch.cat(rows)


def warped(x):
    return F.grid_sample(x[None, None], x[None, :, None], align_corners=True)


@pytest.mark.parametrize(("function", "lowest", "offset"), [(warped, 16, 1), (positive_rows, 13, 2)])
def test_an_operator_with_no_older_form_names_its_line_and_the_lowest_opset(function, lowest, offset):
    line = inspect.getsourcelines(function)[1] + offset
    with pytest.raises(UnsupportedError, match=rf"(?s)needs opset_version={lowest} or later.*test_steps.py:{line}\b"):
        check_at(11, function, "n, 2")
    check_at(lowest, function, "n, 2")


@pytest.mark.parametrize(("function", "written"), [(torch.relu, 11), (warped, 16)])
def test_an_opset_below_11_gives_the_lowest_that_has_the_operators(function, written):
    with pytest.warns(ExportWarning, match=f"opset_version=9 .* the file has opset {written}"):
        assert exporter.export(function, torch.ones(3, 2), opset_version=9).opset == written


class OldSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.flatten(1).softmax(1).view_as(x)[None]

    @staticmethod
    def symbolic(g, x):
        return g.op("Unsqueeze", g.op("Softmax", x, axis_i=1), axes_i=[0])


def test_the_nodes_of_an_export_hook_take_no_step():
    program = exporter.export(lambda x: OldSoftmax.apply(x), torch.randn(2, 3, 4), opset_version=11)
    assert [node.op_type for node in program.proto.graph.node] == ["Softmax", "Unsqueeze"]
    assert program.parity.ok
