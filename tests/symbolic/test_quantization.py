import pytest
import torch

import exporter
from tests.support.elements import operators
from tests.support.ops import check

SCALES, ZEROS = torch.tensor([0.01, 0.05, 0.2]), torch.tensor([0, 3, 5], dtype=torch.int32)


@pytest.mark.parametrize("low, high", [(0, 255), (-128, 127), (0, 127), (-8, 7), (-(2**15), 2**15 - 1)])
def test_fake_quantize(low, high):
    def quantized(x):
        whole = torch.fake_quantize_per_tensor_affine(x, 0.02, 2, low, high)
        return whole, torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS, 1, low, high)

    emitted = operators(check(quantized, "b, 3, n"))
    assert emitted.count("QuantizeLinear") == emitted.count("DequantizeLinear") == (2 if high < 256 else 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [0, 1], ids=["plain", "fused"])
def test_quantization_aware_training(version):
    from torch.ao import quantization

    torch.manual_seed(0)
    model = torch.nn.Sequential(quantization.QuantStub(), torch.nn.Linear(4, 100), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig(version=version)
    model = quantization.prepare_qat(model)
    model(torch.randn(32, 4))
    if version:
        with pytest.raises(exporter.ExportError, match="disable_observer"):
            exporter.export(model, torch.randn(2, 4))
    model.apply(quantization.disable_observer)
    assert operators(check(model, "b, 4")).count("DequantizeLinear") == 3
