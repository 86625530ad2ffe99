"""Libraries that call `torch.onnx.export` get a right file when `exporter.export` takes its place."""

import importlib
import types

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn, rand, randn

import exporter

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def programs(monkeypatch, tmp_path):
    """What each call of `torch.onnx.export` returned."""
    made = []

    def export(*args, **options):
        made.append(exporter.export(*args, **options))
        return made[-1]

    monkeypatch.setattr(torch.onnx, "export", export)
    monkeypatch.chdir(tmp_path)
    return made


def run(path, x):
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]


def assert_close(got, want, tolerance=1e-4):
    np.testing.assert_allclose(got, want.detach().numpy(), rtol=tolerance, atol=tolerance * float(want.abs().max()))


@pytest.fixture
def ultralytics(monkeypatch, tmp_path):
    for name, value in {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    return pytest.importorskip("ultralytics")


def calibrated(detector, size):
    """Untrained, a detector gives every anchor the same score, and their order is then anyone's choice."""
    network = detector.model.eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
    with torch.no_grad():
        network(rand(4, 3, size, size))
    network.eval()
    return detector


def test_ultralytics_detection(ultralytics, programs):
    detector, x = calibrated(ultralytics.YOLO("yolo11n.yaml"), 96), rand(2, 3, 96, 128)
    path = detector.export(format="onnx", imgsz=64, dynamic=True, simplify=False)
    assert programs[0].parity.ok
    assert_close(run(path, x), detector.model(x)[0], 1e-3)


def test_ultralytics_with_nms(ultralytics, programs):
    detector = calibrated(ultralytics.YOLO("yolo11n.yaml"), 64)
    path = detector.export(format="onnx", imgsz=64, nms=True, conf=1e-5, simplify=False)
    assert programs[0].parity.ok and "NonMaxSuppression" in str(onnx.load(path).graph.node)
    found = run(path, rand(1, 3, 64, 64))
    assert found.shape == (1, 300, 6) and found[0, 0, 4] > 0


def test_ultralytics_rt_detr(ultralytics, programs):
    path = calibrated(ultralytics.RTDETR("rtdetr-l.yaml"), 160).export(format="onnx", imgsz=160, simplify=False)
    assert programs[0].parity.ok
    assert run(path, rand(1, 3, 160, 160)).shape[:2] == (1, 300)


def test_lightning(programs):
    lightning = pytest.importorskip("lightning")

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(12, 8), nn.Dropout(), nn.Linear(8, 2))

        def forward(self, x):
            return self.layers(x.view(x.size(0), -1))

    model, x = Classifier(), randn(5, 3, 4)
    model.to_onnx("model.onnx", randn(2, 3, 4), input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    assert model.training and "Matches PyTorch" in str(programs[0])
    assert_close(run("model.onnx", x), model.eval()(x))


def test_monai(programs):
    networks = pytest.importorskip("monai.networks")
    model = importlib.import_module("monai.networks.nets").UNet(3, 1, 2, (4, 8, 16), (2, 2), num_res_units=1)
    axes, x = {"x": {0: "batch", 2: "depth"}}, randn(2, 1, 12, 8, 8)
    options = {"input_names": ["x"], "dynamic_axes": axes, "verify": True, "use_ort": True, "atol": 1e-4}
    networks.convert_to_onnx(model, [randn(1, 1, 8, 8, 8)], filename="model.onnx", device="cpu", **options)
    assert "Matches PyTorch" in str(programs[0])
    assert_close(run("model.onnx", x), model(x))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("form", ["onnx_qcdq", "qonnx"])
def test_brevitas(monkeypatch, programs, form, dynamo):
    layers = pytest.importorskip("brevitas.nn")
    manager = importlib.import_module("brevitas.export.onnx.manager")
    monkeypatch.setattr(manager, "onnx", onnx)  # it imports both or neither, and only tidies the file with the second
    monkeypatch.setattr(manager, "opt", types.SimpleNamespace(optimize=lambda model, passes: model))
    model = nn.Sequential(
        layers.QuantIdentity(),
        layers.QuantConv2d(3, 4, 3, weight_bit_width=4, weight_scaling_per_output_channel=True),
        layers.QuantReLU(bit_width=4),
        nn.Flatten(),
        layers.QuantLinear(144, 5),
    )
    model(randn(8, 3, 8, 8))
    x, export = randn(1, 3, 8, 8), getattr(importlib.import_module("brevitas.export"), f"export_{form}")
    want = model.eval()(x)
    export(model, randn(1, 3, 8, 8), "model.onnx", opset_version=18, dynamo=dynamo)
    operators = [node.op_type for node in onnx.load("model.onnx").graph.node]
    assert programs[0].parity.trials[0].verdict == "match"
    if form == "qonnx":
        assert operators.count("Quant") == 4 and "Matches PyTorch" not in str(programs[0])
    else:
        assert operators.count("DequantizeLinear") == 4
        assert_close(run("model.onnx", x), want)
