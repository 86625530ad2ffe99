import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

import exporter
from tests.support.quantized import check_levels, fused, quantization, static, stubbed

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
kernels = torch.ops.quantized


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.inner, self.head = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 1), nn.Linear(8, 4)

    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.stem(x)), 3, 2, 1)
        x = functional.adaptive_avg_pool2d(functional.relu(x + self.inner(x)), 1)
        return self.head(x.reshape(x.size(0), 8))


def quantized(x, scale=0.05, zero=60, dtype=torch.quint8):
    return torch.quantize_per_tensor(x, scale, zero, dtype)


def test_eager_mode_runs_in_integer_kernels():
    layers = nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(True), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 100)
    program = check_levels(static(layers, 8, 3, 6, 6), "b, 3, h, w")
    ops = fused(program)
    assert (ops["QLinearConv"], ops["QGemm"], ops["Conv"], ops["Gemm"]) == (1, 1, 0, 0)
    assert program.weights["5.weight"].element_size() == 1


def test_fx_mode_runs_in_integer_kernels():
    from torch.ao.quantization import quantize_fx

    example = torch.randn(8, 3, 6, 6)
    model = quantize_fx.prepare_fx(Residual().eval(), quantization.get_default_qconfig_mapping(), (example,))
    model(example)
    ops = fused(check_levels(quantize_fx.convert_fx(model), "b, 3, 6, 6"))
    assert (ops["QLinearConv"], ops["QLinearAdd"], ops["MaxPool"], ops["QGemm"]) == (2, 1, 1, 1)
    assert ops["DequantizeLinear"] == 1


def test_linear_layer_on_a_sequence():
    assert fused(check_levels(static([nn.Linear(8, 6)], 9, 9, 8), "b, n, 8"))["MatMulIntegerToFloat"] == 1


@pytest.mark.parametrize(
    "layer, shape",
    [
        (lambda: nn.Conv1d(4, 6, 3, 2, 2, 2, groups=2), (4, 9)),
        (lambda: nn.Conv2d(4, 4, (1, 3), (2, 1), (0, 1), groups=4, bias=False), (4, 5, 5)),
        (lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), (4, 5, 5)),
        (lambda: nn.Conv3d(4, 2, 2), (4, 3, 3, 3)),
        (lambda: nn.BatchNorm2d(4), (4, 3, 3)),
        (lambda: nn.LayerNorm(6), (4, 6)),
        (lambda: nn.GroupNorm(2, 4), (4, 6)),
        (lambda: nn.InstanceNorm1d(4, affine=True), (4, 6)),
        (lambda: nn.Hardswish(), (20,)),
        (lambda: nn.ELU(0.5), (20,)),
        (lambda: nn.LeakyReLU(0.2, inplace=True), (20,)),
        (lambda: nn.ReLU6(inplace=True), (20,)),
        (lambda: nn.Dropout(), (20,)),
    ],
)
def test_layers(layer, shape):
    check_levels(static([layer()], 8, *shape), ", ".join(["b", *map(str, shape)]))


@pytest.mark.parametrize("layer, shape", [(nn.ConvTranspose1d, (4, 5)), (nn.ConvTranspose2d, (4, 3, 3))])
def test_transposed_convolutions(layer, shape):
    model = stubbed(layer(4, 2, 3, 2, 1, 1)).eval()
    model.qconfig = quantization.default_qconfig
    model = quantization.prepare(model)
    model(torch.randn(8, *shape))
    check_levels(quantization.convert(model), ", ".join(["b", *map(str, shape)]))


FUNCTIONS = {
    "views": lambda q: q.permute(0, 2, 3, 1).contiguous().flatten(1).unsqueeze(0)[:, :, 1:],
    "parts": lambda q: torch.cat(torch.chunk(q, 2, 1)[::-1], 1),
    "pools": lambda q: functional.avg_pool2d(functional.max_pool2d(q, 2, 1), 2),
    "mean": lambda q: q.mean([2, 3]),
    "nearest": lambda q: functional.interpolate(q, scale_factor=2),
    "bilinear": lambda q: functional.interpolate(q, scale_factor=2, mode="bilinear"),
    "clamps": lambda q: functional.hardtanh(q.clamp(min=-0.52), -1, 1.234),
    "own grids": lambda q: functional.hardsigmoid(q.tanh().sigmoid(), inplace=True),
    "gelu": functional.gelu,
    "pad": lambda q: functional.pad(q, (1, 2)),
    "softmax": lambda q: kernels.softmax(q, 1, 1 / 256, 0),
    "products": lambda q: kernels.matmul(kernels.mul(q, q, 0.1, 3), q, 0.3, 100),
    "sums": lambda q: kernels.add_relu(q, q.flip(1), scale=0.07, zero_point=9),
    "numbers": lambda q: kernels.mul_scalar(kernels.add_scalar(q, 3.33), -1.5),
    "cat": lambda q: kernels.cat([q, q.sigmoid()], 1, 0.02, 7),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    check_levels(lambda x: FUNCTIONS[name](quantized(x)).dequantize(), "b, 4, 4, 4")


def test_write_is_seen_through_a_view():
    def model(x):
        q = quantized(x, zero=-3, dtype=torch.qint8)
        assert q.is_quantized and q.dtype == torch.qint8
        view = q.transpose(0, 1)
        q.relu_()
        return view.dequantize(), view.int_repr(), x * view.q_scale()

    check_levels(model, "b, 4")


def test_quantised_tensor_that_the_model_holds():
    table = quantized(torch.randn(4))
    check_levels(lambda x: kernels.add(quantized(x), table, 0.1, 70).dequantize() + table.dequantize(), "b, 4")


def test_layer_that_is_called_twice_has_one_weight():
    model = static([nn.Linear(64, 64)], 8, 64)
    program = check_levels(lambda x: model[2](model[1](model[1](model[0](x)))), "b, 64")
    assert len(program.weights) == 1


def test_full_range_of_levels_does_not_saturate():
    layers = [nn.Linear(64, 8)]
    nn.init.constant_(layers[0].weight, 1)
    program = exporter.export(static(layers, 64, 64, backend="qnnpack"), torch.randn(2, 64), verify=False)
    x = torch.tensor([[2.0, 2.0, -2.0, -2.0]]).repeat(2, 16)
    torch.testing.assert_close(program(x), layers[0](x).detach(), atol=1, rtol=0)


@pytest.mark.parametrize("inplace", [False, True])
def test_branch_that_changes_the_grid(inplace):
    def model(x):
        q = quantized(x)
        if x.sum() > 0:
            q = functional.hardsigmoid(q, inplace=inplace)
        return q.t().relu().dequantize()

    check_levels(model, "b, 4")


@pytest.mark.parametrize(
    "model, message",
    [
        (lambda x: quantized(x).topk(2)[0].dequantize(), r"topk of a quantised tensor at test_static.py:\d+"),
        (lambda x: kernels.threshold(quantized(x), 0, 1).dequantize(), r"quantized.threshold at test_static.py:\d+"),
        (lambda x: quantized(x, dtype=torch.qint32).dequantize(), r"torch.qint32 at test_static.py:\d+"),
        (lambda x: torch.quantize_per_tensor_dynamic(x, torch.quint8, False).dequantize(), r"dynamic.*test_static.py"),
        (lambda x: kernels.hardswish(x, 0.1, 0), "QuantStub"),
        (quantized, r"cannot be a result of the model.*dequantize\(\)"),
        (lambda x: kernels.prelu(quantized(x), quantized(x[0]), 1, 0), r"quantized.prelu at test_static.py:\d+"),
    ],
)
def test_what_is_not_covered_is_named(model, message):
    with pytest.raises(exporter.UnsupportedError, match=message):
        exporter.export(model, torch.randn(2, 4))


def test_quantised_input_is_refused():
    with pytest.raises(exporter.ExportError, match="quantised"):
        exporter.export(lambda q: q.dequantize(), quantized(torch.randn(2, 4)))


@pytest.mark.slow
def test_import_needs_no_quantisation_library():
    code = (
        "import sys, torch\n"
        "for name in [name for name in sys.modules if name.startswith('torch.ao')] + ['torch.ao', 'torchao']:\n"
        "    sys.modules[name] = None\n"
        "del torch.ao\n"
        "import exporter\n"
        "exporter.export(torch.nn.Linear(2, 2), torch.ones(2))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name, convolutions", [("resnet18", 20), ("mobilenet_v2", 52)])
def test_torchvision(name, convolutions):
    model = getattr(pytest.importorskip("torchvision.models.quantization"), name)().eval()
    model.fuse_model()
    model.qconfig = quantization.get_default_qconfig("x86")
    model = quantization.prepare(model)
    model(torch.randn(4, 3, 64, 64))
    program = exporter.export(quantization.convert(model), torch.randn(2, 3, 64, 64), dynamic_axes={"x": [0, 2, 3]})
    assert fused(program)["QLinearConv"] == convolutions
