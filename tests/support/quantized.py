"""Models quantised by `torch.ao`, and what ONNX Runtime makes of their files."""

import collections
import tempfile
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch

from exporter.onnx_file.subgraphs import all_graphs
from tests.support.ops import check

quantization = pytest.importorskip("torch.ao.quantization")


def stubbed(*layers):
    return torch.nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())


def static(layers, *shape, backend="x86"):
    """The layers, calibrated on noise of this shape and converted."""
    model = stubbed(*layers).eval()
    model.qconfig = quantization.get_default_qconfig(backend)
    model.qconfig = model.qconfig._replace(
        activation=quantization.MinMaxObserver.with_args(reduce_range=backend == "x86")
    )
    model = quantization.prepare(model)
    model(torch.randn(shape))
    return quantization.convert(model)


def check_levels(model, *specs, **options):
    return check(model, *specs, verdicts=["rounding"], **options)


def fused(program):
    """How many nodes of each operator ONNX Runtime really runs."""
    with tempfile.TemporaryDirectory() as folder:
        path, options = Path(folder, "model.onnx"), onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(Path(folder, "fused.onnx"))
        program.save(path)
        onnx.checker.check_model(path, full_check=True)
        onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        graphs = all_graphs(onnx.load(options.optimized_model_filepath).graph)
        return collections.Counter(node.op_type for graph in graphs for node in graph.node)
