"""The weights of a model that may become integers, and the products that read them as matrices."""

from __future__ import annotations

import collections
import itertools
from typing import NamedTuple

import onnx
import torch

from exporter.shrink.model import Model, attributes_of, computed, converted, is_weight, make_node
from shape_inference.layouts import real_order

_FILLER = 1e4
_NEGLIGIBLE_SHARE = 0.03


class Matrix(NamedTuple):
    """A weight as the right operand of a product: as it is stored, or transposed."""

    weight: str
    transposed: bool

    def __str__(self) -> str:
        return f"{self.weight}.T" if self.transposed else self.weight


class Weights:
    """An analysis of the model as it is now."""

    def __init__(self, model: Model) -> None:
        self.nodes = model.nodes()
        constants = (model.float_constants() | _widened(model, self.nodes)).items()
        self.tensors = {name: tensor for name, tensor in constants if is_weight(tensor) and _holds_no_filler(tensor)}
        self._matrices = {name: Matrix(name, False) for name, tensor in self.tensors.items() if tensor.dim() == 2}
        for node in self.nodes:
            source = self._matrices.get(node.input[0]) if node.op_type == "Transpose" else None
            if source and attributes_of(node).get("perm") != [0, 1]:
                self._matrices[node.output[0]] = Matrix(source.weight, not source.transposed)
        self.tables = {node.input[0] for node in self.nodes if self.is_lookup(node)}

    def is_lookup(self, node: onnx.NodeProto) -> bool:
        if node.op_type != "Gather" or node.input[0] not in self.tensors or attributes_of(node).get("axis", 0) != 0:
            return False
        return self.tensors[node.input[0]].dim() == 2

    def matrix_of(self, node: onnx.NodeProto) -> Matrix | None:
        """The weight, if the node is a plain product with one."""
        if node.domain or node.op_type not in ("MatMul", "Gemm") or node.input[1] not in self._matrices:
            return None
        gemm = attributes_of(node)
        if (gemm.get("alpha", 1), gemm.get("beta", 1), gemm.get("transA", 0)) != (1, 1, 0):
            return None
        weight, transposed = self._matrices[node.input[1]]
        return Matrix(weight, transposed ^ bool(gemm.get("transB")))

    def by_operand(self) -> dict[str, list[Matrix]]:
        """The matrices that each value is multiplied with."""
        found = collections.defaultdict(list)
        for node in self.nodes:
            if matrix := self.matrix_of(node):
                found[node.input[0]].append(matrix)
        return dict(found)

    def rows(self, matrix: Matrix) -> torch.Tensor:
        """With a row for each output."""
        values = computed(self.tensors[matrix.weight])
        return values if matrix.transposed else values.T

    def sizes(self, matrix: Matrix) -> tuple[int, int]:
        """The numbers of inputs and of outputs."""
        first, second = self.tensors[matrix.weight].shape
        return (second, first) if matrix.transposed else (first, second)

    def negligible_kernels(self) -> set[str]:
        """The smallest kernels are those of the first layers, where rounding does most harm and saves least."""
        kernels = sorted((tensor.numel(), name) for name, tensor in self.tensors.items() if tensor.dim() > 2)
        allowance = _NEGLIGIBLE_SHARE * sum(tensor.numel() for tensor in self.tensors.values())
        totals = itertools.accumulate(size for size, _ in kernels)
        return {name for (_, name), total in zip(kernels, totals) if total <= allowance}


def with_bias(product: onnx.NodeProto, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Makes the last of the nodes give the result of `product`, adding the bias if that is a Gemm with one."""
    if not any(product.input[2:]):
        nodes[-1].output[0] = product.output[0]
        return nodes
    return [*nodes, make_node("Add", [nodes[-1].output[0], product.input[2]], product.output[0])]


def _widened(model: Model, nodes: list[onnx.NodeProto]) -> dict[str, torch.Tensor]:
    """Weights that are stored in 16 bits and computed with in float32."""
    casts = [node for node in nodes if node.op_type == "Cast" and attributes_of(node)["to"] == onnx.TensorProto.FLOAT]
    stored = {cast.output[0]: model.weights[cast.input[0]] for cast in casts if cast.input[0] in model.weights}
    return {name: converted(tensor, torch.float32) for name, tensor in stored.items() if tensor.is_floating_point()}


def _holds_no_filler(tensor: torch.Tensor) -> bool:
    """The -inf or -10000 of a mask would set the scale, and round all else to zero."""
    values = computed(tensor)
    low, high = values.permute(real_order(values.stride())).aminmax()
    return bool(low > -_FILLER and high < _FILLER)
