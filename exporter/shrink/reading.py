"""Reads any exporter's file as a model to rewrite."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnx.inliner

from exporter.errors import UsageError
from exporter.onnx_file import saving
from exporter.onnx_file.subgraphs import all_graphs
from exporter.shrink.model import Model, replace_nodes

_FIRST_OPSET = 11
_FIRST_IR_VERSION = 4
"""Before it, each weight has to be an input too."""


def read_model(path: Path) -> Model:
    """With every weight a constant, though the file held it in a node or let an input override it."""
    try:
        whole = onnx.load(path, format="protobuf")
    except onnx.checker.ValidationError as error:
        raise UsageError(f"The weights of {path} cannot be read: {error}") from error
    if whole.functions:
        whole = onnx.inliner.inline_local_functions(whole)
    for graph in all_graphs(whole.graph):
        _lift_constants(graph)
    stored = {tensor.name for tensor in whole.graph.initializer}
    for index in reversed(range(len(whole.graph.input))):
        if whole.graph.input[index].name in stored:
            del whole.graph.input[index]
    whole.ir_version = max(whole.ir_version, _FIRST_IR_VERSION)
    model = Model(*saving.split(whole))
    if model.opset < _FIRST_OPSET:
        raise UsageError(
            f"{path} has opset {model.opset}, and a smaller file needs {_FIRST_OPSET} or later. "
            "Export it again, or raise its opset with onnx.version_converter."
        )
    return model


def _lift_constants(graph: onnx.GraphProto) -> None:
    results = {port.name for port in graph.output}
    kept = []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value" and node.output[0] not in results:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
        else:
            kept.append(node)
    replace_nodes(graph, kept)
