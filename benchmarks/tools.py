"""The exporters under comparison. Each writes a workload to a path."""

from __future__ import annotations

import functools
import importlib.util
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import exporter
from models.benchmark import Workload, as_cache


def floor(workload: Workload, path: Path) -> None:
    """What no exporter can do without: one forward pass, and writing the weights."""
    with torch.no_grad(), path.open("wb") as file:
        workload.model(*workload.example.values())
        for weight in workload.model.parameters():
            file.write(weight.detach().numpy().data)


def ours(workload: Workload, path: Path, **options: Any) -> None:
    names, args = list(workload.example), tuple(workload.example.values())
    exporter.export(workload.model, args, path, input_names=names, dynamic_axes=workload.axes, **options)


def legacy(workload: Workload, path: Path) -> None:
    names, args = list(workload.example), tuple(workload.example.values())
    torch.onnx.export(workload.model, args, path, input_names=names, dynamic_axes=workload.axes, dynamo=False)


def dynamo(workload: Workload, path: Path, **options: Any) -> None:
    names, args = list(workload.example), tuple(workload.example.values())
    shapes = (tuple(dict.fromkeys(workload.axes[name], torch.export.Dim.DYNAMIC) for name in names),)
    torch.onnx.export(workload.model, args, path, input_names=names, dynamic_shapes=shapes, verbose=False, **options)


def transformers_fused(workload: Workload, path: Path) -> None:
    """transformers' own exporter with its `ort_fusions`. It takes the library's model, and a cache as one object."""
    from transformers.exporters.exporter_onnx import OnnxConfig, OnnxExporter

    inputs: dict[str, Any] = {name: x for name, x in workload.example.items() if not name.startswith("past")}
    if past := tuple(x for name, x in workload.example.items() if name not in inputs):
        inputs |= {"past_key_values": as_cache(past), "use_cache": True}
    config = OnnxConfig(dynamic=True, ort_fusions="cpu")
    OnnxExporter.save_program(OnnxExporter().export(workload.model.inner, inputs, config=config).program, path)


def genai(workload: Workload, path: Path) -> None:
    """onnxruntime-genai's builder. It traces nothing: it writes a known architecture from a saved checkpoint."""
    import tokenizers
    import transformers

    checkpoint = path.parent / "checkpoint"
    workload.model.inner.save_pretrained(checkpoint)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(checkpoint)
    spec = importlib.util.find_spec("onnxruntime_genai")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("onnxruntime-genai is not installed")
    folder = Path(spec.origin).parent / "models"
    sys.path.insert(0, str(folder))
    sys.argv = [
        "builder",
        "-i",
        str(checkpoint),
        "-o",
        str(path.parent),
        "-c",
        str(checkpoint),
        "-p",
        "fp32",
        "-e",
        "cpu",
    ]
    runpy.run_path(str(folder / "builder.py"), run_name="__main__")


TOOLS: dict[str, Callable[[Workload, Path], None]] = {
    "floor": floor,
    "ours": functools.partial(ours, verify=False),
    "ours, verified": ours,
    "ours, external data": functools.partial(ours, verify=False, external_data=True),
    "ours, opset 23": functools.partial(ours, verify=False, opset_version=23),
    "ours, onnxruntime-cpu": functools.partial(ours, verify=False, target="onnxruntime-cpu"),
    "ours, onnxruntime-cuda": functools.partial(ours, verify=False, target="onnxruntime-cuda"),
    "legacy": legacy,
    "dynamo": dynamo,
    "dynamo, opset 23": functools.partial(dynamo, opset_version=23),
    "transformers": transformers_fused,
    "genai": genai,
}
