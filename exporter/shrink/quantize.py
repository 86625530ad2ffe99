"""Integer weights for layers whose inputs and outputs stay floats.

Matrices are quantised in blocks and multiplied by `MatMulNBits`. Embedding tables and convolution and recurrent
kernels lose too much at 4 bits, so they get 8. A weight that is read twice is stored once.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import torch
from onnx import TensorProto, helper

from exporter.onnx_file.subgraphs import all_graphs
from exporter.runtime.interface import Feeds
from exporter.shrink import rounding
from exporter.shrink.fitting import Fitted, fit
from exporter.shrink.model import Model, computed, make_node, replace_nodes
from exporter.shrink.rounding import Blocks
from exporter.shrink.weights import Matrix, Weights, with_bias

_DOMAIN = "com.microsoft"
_INT8_ARITHMETIC = 4  # MatMulNBits's accuracy_level
_KERNEL_READERS = {"Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "Einsum", "MatMul", "Gemm"}


def quantize(model: Model, bits: int, calibration: Sequence[Feeds] = ()) -> list[str]:
    """Rewrites in place. Matrices of 4 bits are fitted to the `calibration`; returns what is to be said of that."""
    weights = Weights(model)
    fitted = fit(model, weights, calibration) if bits == 4 and calibration else {}
    quantization = _Quantization(model, weights, bits, fitted)
    root = model.proto.graph
    for graph in all_graphs(root):
        replace_nodes(graph, [new for node in graph.node for new in quantization.rewrite(node)])
    replace_nodes(root, [*quantization.preamble, *root.node])
    model.drop_unused()
    if _DOMAIN in {node.domain for node in model.nodes()} - {opset.domain for opset in model.proto.opset_import}:
        model.proto.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    spared = sum(blocks.bits == 8 for *_, blocks in fitted.values())
    notes = [f"{len(fitted)} matrices are calibrated, of which {spared} keep 8 bits"] if fitted else []
    cuts = [len(runs[0].levels) for runs in fitted.values() if len(runs) > 1]
    return notes + [f"the first {cut:,} tokens of the vocabulary keep 8 bits" for cut in cuts]


class _Quantization:
    """The rewrite of one model. Each weight that is not `fitted` is quantised when a node first reads it."""

    def __init__(self, model: Model, weights: Weights, bits: int, fitted: Fitted) -> None:
        self.model, self.weights, self.bits = model, weights, bits
        *inner, _ = all_graphs(model.proto.graph)
        self.nested = {weights.matrix_of(node) for graph in inner for node in graph.node}
        self.blocks = {matrix: runs for matrix, runs in fitted.items() if matrix not in self.nested}
        self.kernels = weights.tensors.keys() - weights.negligible_kernels()
        self.preamble: list[onnx.NodeProto] = []
        """Nodes that read only constants. The runtime folds them when it loads the file."""
        self.folded: set[str] = set()

    def rewrite(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        if matrix := self.weights.matrix_of(node):
            return self.product(node, matrix)
        is_lookup = self.weights.is_lookup(node)
        if is_lookup and self.weights.tensors[node.input[0]].shape[1] >= rounding.SMALLEST_BLOCK:
            return self.lookup(node)
        if node.op_type in _KERNEL_READERS or is_lookup:
            node.input[:] = [self.kernel(name) if name in self.kernels else name for name in node.input]
        return [node]

    def product(self, node: onnx.NodeProto, matrix: Matrix) -> list[onnx.NodeProto]:
        nodes = []
        for blocks, constants in self.stored(matrix):
            options = {"K": self.weights.sizes(matrix)[0], "N": len(blocks.levels), "accuracy_level": _INT8_ARITHMETIC}
            inputs = [node.input[0], *(constants[:2] if self.is_symmetric(matrix) else constants)]
            nodes.append(_replacement(node, "MatMulNBits", inputs, blocks, options))
        if len(nodes) > 1:
            nodes.append(make_node("Concat", [each.output[0] for each in nodes], f"{node.output[0]}/all", {"axis": -1}))
        return with_bias(node, nodes)

    def lookup(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Reads the same constants as an output layer that is tied to the table, so its rows may be padded."""
        matrix = Matrix(node.input[0], True)
        nodes: list[onnx.NodeProto] = []
        runs = self.stored(matrix)

        def emit(op: str, *inputs: str, **options: int) -> str:
            nodes.append(make_node(op, inputs, f"{node.output[0]}/{op}.{len(nodes)}", options))
            return nodes[-1].output[0]

        def gather(ids: str, blocks: Blocks, constants: list[str]) -> str:
            shape = self.integers([len(blocks.levels), -1])
            if blocks.bits == 4 and blocks.scales.shape[1] % 2:  # ONNX Runtime 1.23 misreads such zero points
                blocks = rounding.in_half_blocks(blocks)
                constants = [constants[0], *self.constants(f"{matrix}.lookup", blocks)[1:]]
            inputs = [self.fold("Reshape", constants[0], shape), ids, *constants[1:]]
            nodes.append(_replacement(node, "GatherBlockQuantized", inputs, blocks, {"quantize_axis": 1}))
            return nodes[-1].output[0]

        if len(runs) == 1:
            rows = gather(node.input[1], *runs[0])
        else:
            ids, zero = emit("Cast", node.input[1], to=TensorProto.INT64), self.integers(0)
            beyond = emit("Sub", ids, self.integers(len(runs[0][0].levels)))
            is_common = emit("Less", beyond, zero)
            common = gather(emit("Where", is_common, ids, zero), *runs[0])
            rare = gather(emit("Where", is_common, zero, beyond), *runs[1])
            rows = emit("Where", emit("Unsqueeze", is_common, self.integers([-1])), common, rare)
        if (depth := self.weights.sizes(matrix)[0]) % runs[0][0].size:
            emit("Slice", rows, self.integers([0]), self.integers([depth]), self.integers([-1]))
        return with_bias(node, nodes)

    def stored(self, matrix: Matrix) -> list[tuple[Blocks, list[str]]]:
        """Its runs of rows, with the names of their constants. Without calibration, 4 bits need the smallest blocks."""
        if matrix not in self.blocks:
            bits = 8 if matrix.weight in self.weights.tables else self.bits
            size = rounding.largest_block(self.weights.sizes(matrix)[0]) if bits == 8 else rounding.SMALLEST_BLOCK
            is_symmetric = self.is_symmetric(matrix)
            self.blocks[matrix] = [rounding.round_to_nearest(self.weights.rows(matrix), bits, size, is_symmetric)]
        return [(blocks, self.constants(str(matrix), blocks)) for blocks in self.blocks[matrix]]

    def is_symmetric(self, matrix: Matrix) -> bool:
        """Within a branch or a loop, ONNX Runtime 1.23 misreads 4-bit zero points, so there are none."""
        return self.bits == 4 and matrix in self.nested and matrix.weight not in self.weights.tables

    def constants(self, stem: str, blocks: Blocks) -> list[str]:
        parts = {"levels": blocks.levels, "scales": blocks.scales, "zero_points": blocks.zero_points}
        return [self.model.add_constant(f"{stem}.int{blocks.bits}_{key}", part) for key, part in parts.items()]

    def kernel(self, weight: str) -> str:
        """int8 in the file with a scale for each output channel, and float32 again once loaded."""
        levels, scales = f"{weight}.int8", f"{weight}.int8_steps"
        if levels not in self.model.weights:
            values = computed(self.weights.tensors[weight])
            # Recurrent weights and experts are stacks of matrices.
            is_stack = values.dim() == 3 and (len(values) <= 2 or values.shape[2] >= rounding.SMALLEST_BLOCK)
            leading = 2 if is_stack else 1
            self.model.weights[levels], self.model.weights[scales] = rounding.round_by_channel(values, leading, 127)
        return self.fold("Mul", self.fold("Cast", levels, to=TensorProto.FLOAT), scales)

    def integers(self, values: int | list[int]) -> str:
        return self.model.add_constant(f"int64 {values}", torch.tensor(values, dtype=torch.int64))

    def fold(self, op: str, *inputs: str, **options: int) -> str:
        output = f"{inputs[0]}/{op}"
        if output not in self.folded:
            self.folded.add(output)
            self.preamble.append(make_node(op, inputs, output, options))
        return output


def _replacement(
    node: onnx.NodeProto, op: str, inputs: list[str], blocks: Blocks, options: dict[str, int]
) -> onnx.NodeProto:
    options = {**options, "bits": blocks.bits, "block_size": blocks.size}
    replacement = make_node(op, inputs, f"{node.output[0]}/int{blocks.bits}", options)
    replacement.name, replacement.domain = node.name and f"{node.name}/int{blocks.bits}", _DOMAIN
    return replacement
