"""ResNet-50 at int8 against ONNX Runtime's `quantize_static`, both calibrated on the same crops of photographs."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from onnxruntime import quantization
from PIL import Image
from torchvision import transforms

from benchmarks.measure import load
from benchmarks.quantization.harness import Harness, Row

MODEL = "timm:resnet50.a1_in1k"
CALIBRATION = ("astronaut.png", "brick.png", "coffee.png", "hubble_deep_field.jpg", "motorcycle_left.png", "coins.png")
TEST = ("chelsea.png", "rocket.jpg", "camera.png", "motorcycle_right.png", "ihc.png", "gravel.png")
"""Among the files of scikit-image."""
PEERS = {
    "`quantize_static`": {},
    "the same, per channel in uint8": {"per_channel": True, "activation_type": quantization.QuantType.QUInt8},
}


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, name: str, images: np.ndarray) -> None:
        self.batches = ({name: image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def crops(names: tuple[str, ...], count: int) -> np.ndarray:
    spec = importlib.util.find_spec("skimage")
    if spec is None or spec.origin is None:
        raise SystemExit("The photographs come with scikit-image: pip install scikit-image")
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    crop = transforms.Compose([transforms.RandomResizedCrop(224, (0.3, 1)), transforms.ToTensor(), normalise])
    photographs = [Image.open(Path(spec.origin).parent / "data" / name).convert("RGB") for name in names]
    torch.manual_seed(0)
    return torch.stack([crop(photograph) for _ in range(count) for photograph in photographs]).numpy()


def compare(harness: Harness) -> Iterator[Row]:
    calibration, test = crops(CALIBRATION, 4), crops(TEST, 16)
    np.savez(samples := harness.scratch / "samples.npz", x=calibration)
    flags = ["--input", "x:batch,3,224,224", "--inputs", samples, "--precisions", "fp32", "int8"]
    full, _ = harness.convert(MODEL, "resnet", *flags)
    files = {"ours": full.with_stem("model_int8")}
    quantization.quant_pre_process(full, prepared := full.with_stem("prepared"), skip_symbolic_shape=True)
    for index, (peer, options) in enumerate(PEERS.items()):
        files[peer] = full.with_stem(f"peer{index}")
        quantization.quantize_static(prepared, files[peer], _Batches("x", calibration), **options)

    sessions = {name: load(file) for name, file in files.items()}
    runs = {name: functools.partial(session.run, None, {"x": test[:1]}) for name, session in sessions.items()}
    times = harness.race(runs, 100)
    want = torch.from_numpy(load(full).run(None, {"x": test})[0]).softmax(-1)
    got = {name: torch.from_numpy(each.run(None, {"x": test})[0]).softmax(-1) for name, each in sessions.items()}
    moved = {name: float((each - want).abs().sum(-1).mean() / 2) for name, each in got.items()}
    for subject, figures in (("ResNet-50 int8, one image: ms", times), ("Its share of probability moved", moved)):
        yield from (Row(subject, peer, figures["ours"], figures[peer]) for peer in PEERS)
