import pytest
import torch
from torch import nn
from torch.nn import functional

import exporter
from tests.support.elements import operators
from tests.support.ops import check
from tests.support.quantized import check_levels, fused, quantization, stubbed

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
SCALES, ZEROS = torch.tensor([0.01, 0.05, 0.2]), torch.tensor([0, 3, 5], dtype=torch.int32)


@pytest.mark.parametrize("low, high", [(0, 255), (-128, 127), (0, 127), (-8, 7), (-(2**15), 2**15 - 1)])
def test_fake_quantize(low, high):
    def quantized(x):
        whole = torch.fake_quantize_per_tensor_affine(x, 0.02, 2, low, high)
        return whole, torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS, 1, low, high)

    emitted = operators(check(quantized, "b, 3, n"))
    assert emitted.count("QuantizeLinear") == emitted.count("DequantizeLinear") == (2 if high < 256 else 0)


def test_scale_that_is_an_input():
    def quantized(x, scale, zero):
        return torch.fake_quantize_per_tensor_affine(x, scale.abs() + 0.01, zero, 0, 255)

    check(quantized, "b, 3", torch.tensor(0.1), torch.tensor(7, dtype=torch.int32))


@pytest.mark.parametrize("version", [0, 1], ids=["plain", "fused"])
def test_quantization_aware_training(version):
    model = stubbed(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3, 1, 1), nn.Conv2d(4, 100, 1))
    model.qconfig = quantization.get_default_qat_qconfig(version=version)
    model = quantization.prepare_qat(quantization.fuse_modules_qat(model, [["1", "2", "3"]]))
    model(torch.randn(32, 3, 2, 2))
    if version:
        with pytest.raises(exporter.ExportError, match="disable_observer"):
            exporter.export(model, torch.randn(2, 3, 2, 2))
    program = check_levels(model.apply(quantization.disable_observer), "b, 3, 2, 2")
    assert operators(program).count("DequantizeLinear") == 7
    # The fused observer gives a filter whose weights have one sign another zero point, which QLinearConv refuses.
    assert fused(program)["QLinearConv"] == (1 if version else 2)


@pytest.mark.parametrize("is_converted", [False, True])
def test_only_float_weights_become_inputs(is_converted):
    model = stubbed(nn.Linear(8, 8)).append(nn.LayerNorm(8))
    model.qconfig, model[-1].qconfig = quantization.get_default_qat_qconfig(), None
    model = quantization.prepare_qat(model)
    model(torch.randn(32, 8))
    model = model.apply(quantization.disable_observer).eval()
    model = quantization.convert(model) if is_converted else model
    with pytest.warns(exporter.ExportWarning, match="are stored in the file and are not its inputs"):
        program = exporter.export(model, torch.randn(2, 8), export_params=False)
    layer = [] if is_converted else ["1.weight", "1.bias"]
    assert [port.name for port in program.inputs] == ["input", *layer, "3.weight", "3.bias"]


@pytest.fixture
def decomposed():
    pytest.importorskip("torch.ao.quantization.fx._decomposed")
    return torch.ops.quantized_decomposed


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("shape", ["b, 32", "b, n, 32"])
def test_operators_that_pt2e_leaves(decomposed, shape, is_dynamic):
    levels, bias = torch.randint(-127, 128, (3, 32), dtype=torch.int8), torch.randn(3)

    def rounded(x):
        grid = decomposed.choose_qparams.tensor(x, 0, 255, 1e-6, torch.uint8) if is_dynamic else (0.05, 128)
        settings = (*grid, 0, 255, torch.uint8)
        return decomposed.dequantize_per_tensor(decomposed.quantize_per_tensor(x, *settings), *settings)

    def model(x):
        weight = decomposed.dequantize_per_channel.default(levels, SCALES / 20, None, 0, -127, 127, torch.int8)
        return rounded(functional.linear(rounded(x), weight, bias))

    ops = fused(check_levels(model, shape))
    assert ops["QGemm"] + ops["MatMulIntegerToFloat"] == 1
