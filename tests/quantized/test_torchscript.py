"""Quantised models that exist only as TorchScript."""

import io

import pytest
import torch
from torch import nn

from tests.support.quantized import check_levels, fused, quantization, static

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"),
    pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"),
]


def reloaded(module):
    torch.jit.save(module, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen"])
def test_static(form):
    convolution = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")
    layers = [convolution, nn.ReLU(), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.Dropout(), nn.Flatten()]
    model = static([*layers, nn.Linear(64, 5)], 8, 3, 4, 4)
    script = torch.jit.trace(model, torch.randn(2, 3, 4, 4)) if form == "traced" else torch.jit.script(model)
    ops = fused(check_levels(reloaded(torch.jit.freeze(script) if form == "frozen" else script), "b, 3, 4, 4"))
    assert ops["QLinearConv"] == ops["QGemm"] == 1


def test_dynamic():
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(32, 8), nn.ReLU()))
    assert fused(check_levels(reloaded(torch.jit.script(model)), "b, 32"))["MatMulIntegerToFloat"] == 1
