"""The files for TensorRT, run in ONNX Runtime: what they compute, and that they keep to TensorRT's table."""

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

import exporter
from tests.support.graphs import noise, ops
from tests.support.ops import check

pytestmark = pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")


def test_the_summary_says_that_tensorrt_was_not_run():
    program = exporter.export(torch.relu, noise(3), target="tensorrt")
    assert "verified in ONNX Runtime, not in TensorRT" in program.notes[0]


@pytest.mark.parametrize(
    ("function", "spec", "avoided"),
    [
        (lambda x: functional.interpolate(x, (5, 7), mode="bicubic"), "b, 2, h, w", "Resize"),
        (lambda x: functional.interpolate(x, (2, 2), mode="bilinear", antialias=True), "b, 2, 6, 8", "Resize"),
        (nn.MaxPool2d(2, 1, dilation=2), "b, 2, 6, 8", "MaxPool"),
        (lambda x: x.clamp(-1, 2), "n:int32", "Clip"),
        (lambda x: x.sum(0), "n, 3:int64", "CumSum"),
        (lambda x: rnn.pack_padded_sequence(x, (x[0, :, 0] * 0 + 2).long()).data, "3, 2, 4", "Compress"),
    ],
)
def test_what_is_not_documented_is_spelled_otherwise(function, spec, avoided):
    assert avoided not in ops(check(function, spec, target="tensorrt", plain=False))


@pytest.mark.parametrize("layer", [nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(2)])
def test_a_pool_has_two_axes(layer):
    graph = check(layer, "b, 2, n=8", target="tensorrt", plain=False).proto.graph
    kernels = [each.ints for node in graph.node for each in node.attribute if each.name == "kernel_shape"]
    assert {len(kernel) for kernel in kernels} == {2}


def test_float64_is_computed_in_float32_and_noted():
    program = check(lambda x: x[: int(x.shape[0] * 0.5)] * x.double().sum().float(), "n", target="tensorrt")
    graph = onnx.shape_inference.infer_shapes(program.model_proto).graph
    assert onnx.TensorProto.DOUBLE not in {each.type.tensor_type.elem_type for each in graph.value_info}
    assert any(note.startswith("float64") for note in program.notes)


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (lambda x: functional.fold(x, 3, 2), noise(1, 4, 4), "has no Col2Im"),
        (lambda x: x & 3, torch.arange(4), "has no BitwiseAnd"),
        (lambda x: x.sort().values, noise(4000), "at most 3839"),
        (lambda x: x.to(torch.int16), noise(4), "has no torch.int16"),
        (lambda x: x * 2, noise(4).double(), "has no float64"),
    ],
)
def test_what_cannot_be_spelled_is_refused_with_its_line(function, x, reason):
    with pytest.raises(exporter.UnsupportedError, match=rf"TensorRT .*{reason}.*\n +at .*test_tensorrt.py:\d+"):
        exporter.export(function, x, target="tensorrt")
