"""Layers that compute in integers."""

import collections

import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import exporter
from exporter.onnx_file.saving import serialize
from exporter.runtime import Session
from exporter.shrink import Model
from exporter.shrink.dynamic import quantize_products


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=2, dilation=2, bias=False), nn.ReLU6(), nn.Conv2d(16, 16, 3, 1, 1, groups=16)
        )
        self.head = nn.Conv2d(16, 8, 1)

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.block(x)).relu()).sigmoid(), x


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def export(model, x, **options):
    return exporter.export(model, x, input_names=["x"], dynamic_axes={"x": [0]}, quantize="int8", **options)


def operators(program):
    return collections.Counter(node.op_type for node in program.proto.graph.node)


def kernels(program, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return collections.Counter(node.op_type for node in onnx.load(folder / "optimised.onnx").graph.node)


def error(got, want):
    return float((got - want.detach()).norm() / want.detach().norm())


def test_real_examples_give_integer_convolutions(tmp_path):
    model, (first, second, fresh) = Residual(), torch.randn(3, 8, 3, 16, 16)
    program = export(model, first, examples=[second])
    onnx.checker.check_model(program.model_proto, full_check=True)
    found = kernels(program, tmp_path)
    assert (found["QLinearConv"], found["QLinearAdd"], found["Sigmoid"], found["Relu"]) == (4, 1, 1, 0)
    assert all(error(got, want) < 0.03 for got, want in zip(program(fresh), model(fresh)))
    assert program(fresh[:0])[0].shape == (0, 8, 8, 8)
    assert max(int(each.abs().max()) for each in program.weights.values() if each.dtype == torch.int8) <= 64


@pytest.mark.parametrize("options", [{}, {"calibrate": False}, {"target": "onnxruntime-cuda", "verify": False}])
def test_ranges_are_fixed_only_from_real_examples_and_for_the_cpu(options):
    x = torch.randn(8, 3, 16, 16)
    assert "QuantizeLinear" not in operators(export(Residual(), x, examples=[x] if options else None, **options))


def test_a_convolution_of_very_unequal_channels_stays_in_floats():
    model, x = nn.Sequential(*(nn.Conv1d(8, 8, 3) for _ in range(4))), torch.randn(8, 8, 40)
    model[0].weight.data[0] *= 3000
    model[1].weight.data[:, 0] = 0
    program = export(model, x, examples=[x])
    assert program.shrinkage.notes == ["2 convolutions compute in integers"]
    assert error(program(x), model(x)) < 0.03


@pytest.mark.parametrize("outlier, products, smoothings", [(1, 2, 0), (60, 2, 1), (1e5, 1, 0)])
def test_an_outlier_is_smoothed_or_else_keeps_its_product_out_of_integers(outlier, products, smoothings):
    model, scale = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)), torch.ones(64)
    scale[0] = outlier
    model[0].weight.data /= scale
    x = torch.randn(4, 9, 64) * scale
    program = exporter.export(model, x, input_names=["x"], verify=False)
    smaller = Model(program.proto, program.weights)
    assert quantize_products(smaller, [{"x": x}], limit=0.08) == products
    assert sum(name.endswith("smoothing") for name in smaller.weights) == smoothings
    assert error(Session(serialize(smaller.proto, smaller.weights)).run({"x": x})[0], model(x)) < 0.05


def test_integer_products_are_fused_and_take_any_batch(tmp_path):
    model, x = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)), torch.randn(5, 64)
    program = export(model, x)
    assert kernels(program, tmp_path)["DynamicQuantizeMatMul"] == 2
    assert error(program(100 * x), model(100 * x)) < 0.03
    assert program(x[:0]).shape == (0, 64)
    torch.testing.assert_close(program(0 * x), model(0 * x), rtol=0, atol=5e-3)


def test_a_tight_tolerance_gives_up_integer_arithmetic():
    model, x = nn.Linear(64, 64), torch.randn(50, 64)
    program = export(model, x, tolerance=0.9 * export(model, x).shrinkage.loss.share)
    assert (operators(program)["MatMulInteger"], operators(program)["MatMulNBits"]) == (0, 1)
