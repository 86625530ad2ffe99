"""Integer weights, computed by ONNX Runtime's quantisers. No calibration data is needed.

Matrices are quantised in blocks and multiplied by `MatMulNBits`. Embedding tables and convolution and recurrent
kernels lose too much at 4 bits, so they always get 8. A weight that is read twice is stored once.
"""

from __future__ import annotations

import functools
import itertools

import numpy as np
import onnx
from onnx import TensorProto, helper

from exporter.onnx_file.subgraphs import all_graphs
from exporter.shrink.model import Model, is_weight, make_node, replace_nodes

_DOMAIN = "com.microsoft"
_BLOCK_SIZE = 32
_INT8_ARITHMETIC = 4  # MatMulNBits's accuracy_level
_NEGLIGIBLE_SHARE = 0.03
_FILLER = 1e4
_KERNEL_READERS = {"Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "Einsum", "MatMul", "Gemm"}


def quantize(model: Model, bits: int) -> None:
    """Rewrites in place."""
    quantization = _Quantization(model, bits)
    root = model.proto.graph
    for graph in all_graphs(root):
        replace_nodes(graph, [new for node in graph.node for new in quantization.rewrite(node)])
    replace_nodes(root, [*quantization.preamble, *root.node])
    model.drop_unused()
    if _DOMAIN in {node.domain for node in model.nodes()} - {opset.domain for opset in model.proto.opset_import}:
        model.proto.opset_import.append(helper.make_opsetid(_DOMAIN, 1))


class _Quantization:
    """The rewrite of one model. Each weight is quantised when a node first reads it."""

    def __init__(self, model: Model, bits: int) -> None:
        self.model = model
        self.bits = bits
        constants = model.float_constants().items()
        self.weights = {name: array for name, array in constants if is_weight(array) and _holds_no_filler(array)}
        for name in _negligible_kernels(self.weights):
            del self.weights[name]
        nodes = model.nodes()
        self.matrices = {name: (name, False) for name, array in self.weights.items() if array.ndim == 2}
        """For each value that is a weight matrix: the weight, and whether the value is its transpose."""
        for node in nodes:
            if (
                node.op_type == "Transpose"
                and node.input[0] in self.matrices
                and _attributes(node).get("perm") != [0, 1]
            ):
                weight, transposed = self.matrices[node.input[0]]
                self.matrices[node.output[0]] = weight, not transposed
        self.tables = {node.input[0] for node in nodes if self.is_lookup(node)}
        self.preamble: list[onnx.NodeProto] = []
        """Nodes that read only constants. The runtime folds them when it loads the file."""
        self.blocks = functools.cache(self._blocks)
        self.table = functools.cache(self._table)
        self.kernel = functools.cache(self._kernel)

    def is_lookup(self, node: onnx.NodeProto) -> bool:
        if node.op_type != "Gather" or node.input[0] not in self.weights or _attributes(node).get("axis", 0) != 0:
            return False
        return self.weights[node.input[0]].ndim == 2

    def rewrite(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        gemm = _attributes(node) if node.op_type == "Gemm" else {}
        plain = (gemm.get("alpha", 1), gemm.get("beta", 1), gemm.get("transA", 0)) == (1, 1, 0)
        if node.op_type in ("MatMul", "Gemm") and plain and node.input[1] in self.matrices:
            return self.product(node, bool(gemm.get("transB")))
        if self.is_lookup(node) and self.weights[node.input[0]].shape[1] % _BLOCK_SIZE == 0:
            packed, scales, zero_points = self.table(node.input[0])
            inputs = [packed, node.input[1], scales, zero_points]
            options = {"bits": 8, "block_size": _BLOCK_SIZE, "gather_axis": 0, "quantize_axis": 1}
            return [_replacement(node, "GatherBlockQuantized", inputs, node.output[0], options)]
        if node.op_type in _KERNEL_READERS or self.is_lookup(node):
            node.input[:] = [self.kernel(name) if name in self.weights else name for name in node.input]
        return [node]

    def product(self, node: onnx.NodeProto, transpose: bool) -> list[onnx.NodeProto]:
        weight, transposed = self.matrices[node.input[1]]
        transposed ^= transpose
        matrix = self.weights[weight]
        depth, width = matrix.T.shape if transposed else matrix.shape
        bias = node.input[2] if len(node.input) > 2 else ""
        result = f"{node.output[0]}.product" if bias else node.output[0]
        options = {"K": depth, "N": width, "bits": self.bits_of(weight), "block_size": _BLOCK_SIZE}
        options["accuracy_level"] = _INT8_ARITHMETIC
        nodes = [_replacement(node, "MatMulNBits", [node.input[0], *self.blocks(weight, transposed)], result, options)]
        if bias:
            nodes.append(helper.make_node("Add", [result, bias], node.output, name=f"{node.output[0]}/bias"))
        return nodes

    def bits_of(self, weight: str) -> int:
        return 8 if weight in self.tables else self.bits

    def _blocks(self, weight: str, transposed: bool) -> list[str]:
        """The packed values, scales and zero points of a matrix, with a row of blocks for each of its columns."""
        from onnxruntime.quantization import matmul_nbits_quantizer as nbits

        matrix = self.weights[weight]
        config = nbits.DefaultWeightOnlyQuantConfig(block_size=_BLOCK_SIZE, bits=self.bits_of(weight))
        arrays = nbits.DefaultWeightOnlyQuantizer(config).qbits_block_quant(
            np.ascontiguousarray(matrix.T if transposed else matrix)
        )
        stem = f"{weight}.T" if transposed else weight
        parts = ("quantized", "scales", "zero_points")
        return [self.model.add_constant(f"{stem}.{part}", array) for part, array in zip(parts, arrays)]

    def _table(self, weight: str) -> list[str]:
        """The same constants as an output layer tied to the table reads."""
        shape = self.model.add_constant(f"{weight}.rows_shape", np.array([self.weights[weight].shape[0], -1], np.int64))
        return [self.fold("Reshape", name, shape) for name in self.blocks(weight, True)]

    def _kernel(self, weight: str) -> str:
        """int8 in the file with a scale for each output channel, and float32 again once loaded."""
        from onnxruntime.quantization.quant_utils import quantize_data

        array = self.weights[weight]
        # Recurrent weights start with an axis for the direction.
        channels = array.shape[:2] if array.shape[0] <= 2 and array.ndim == 3 else array.shape[:1]
        rows = [quantize_data(row, TensorProto.INT8, symmetric=True) for row in array.reshape(np.prod(channels), -1)]
        scales = np.array([scale for _, scale, _ in rows], np.float32)
        scales = scales.reshape(channels + (1,) * (array.ndim - len(channels)))
        values = np.stack([values for _, _, values in rows]).reshape(array.shape)
        as_float = self.fold("Cast", self.model.add_constant(f"{weight}.int8", values), to=TensorProto.FLOAT)
        return self.fold("Mul", as_float, self.model.add_constant(f"{weight}.int8_scales", scales))

    def fold(self, op: str, *inputs: str, **options: int) -> str:
        output = f"{inputs[0]}/{op}"
        self.preamble.append(make_node(op, inputs, output, options))
        return output


def _holds_no_filler(array: np.ndarray) -> bool:
    """The -inf or -10000 of a mask would set the scale, and round all else to zero."""
    return bool(array.min() > -_FILLER and array.max() < _FILLER)


def _negligible_kernels(weights: dict[str, np.ndarray]) -> list[str]:
    """The smallest kernels are those of the first layers, where rounding does the most harm and saves the least."""
    kernels = sorted((array.size, name) for name, array in weights.items() if array.ndim > 2)
    allowance = _NEGLIGIBLE_SHARE * sum(array.size for array in weights.values())
    totals = itertools.accumulate(size for size, _ in kernels)
    return [name for (_, name), total in zip(kernels, totals) if total <= allowance]


def _attributes(node: onnx.NodeProto) -> dict[str, object]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _replacement(
    node: onnx.NodeProto, op: str, inputs: list[str], output: str, options: dict[str, int]
) -> onnx.NodeProto:
    replacement = make_node(op, inputs, output, options)
    replacement.name, replacement.domain = node.name, _DOMAIN
    return replacement
