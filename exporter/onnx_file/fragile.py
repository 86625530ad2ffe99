"""Operators at which some releases of ONNX Runtime end the process if they meet an empty batch."""

import onnx

from exporter.onnx_file.subgraphs import all_graphs, subgraphs

_FRAGILE = {"DynamicQuantizeLSTM", "GRU", "LSTM", "RNN", "TopK"}


def is_fragile(model: onnx.ModelProto) -> bool:
    """Whether one of them is anywhere in the model, its functions included."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    inner = [each for node in nodes for graph in subgraphs(node) for part in all_graphs(graph) for each in part.node]
    return any(node.op_type in _FRAGILE for node in nodes + inner)
