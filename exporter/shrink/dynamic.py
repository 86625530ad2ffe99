"""Matrix products in integers, with the operand quantised at run time by its own range.

That is several times faster than `MatMulNBits`, but one scale serves the whole operand. So each product is tried on the
calibration, and is left alone if it would lose too much. The nodes are standard ones, which ONNX Runtime fuses.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence

import onnx
import torch
from onnx import TensorProto

from exporter.runtime.interface import Feeds
from exporter.shrink.model import Model, make_node, replace_nodes
from exporter.shrink.observation import observe
from exporter.shrink.rounding import UNSATURATED, round_by_channel
from exporter.shrink.weights import Matrix, Weights, with_bias

_SAMPLED_ROWS = 64
_MOST_SAMPLES = 8
_WORTH_A_PASS = 0.75
"""The share of the error that smoothing may leave, if it is to pay for its own node."""
_MOST_SMOOTHING = 16.0


class _Operand:
    """A few rows of each batch, and the extremes of its columns."""

    def __init__(self) -> None:
        self.samples: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.peaks = torch.zeros(())

    def add(self, x: torch.Tensor) -> None:
        rows = x.reshape(-1, x.shape[-1])
        extremes = torch.stack([rows.amin(0).clamp(max=0), rows.amax(0).clamp(min=0)])
        self.peaks = torch.maximum(self.peaks, extremes.abs().amax(0))
        if len(self.samples) < _MOST_SAMPLES:
            chosen = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_SAMPLED_ROWS]
            self.samples.append((rows[chosen], extremes))

    def smoothing(self) -> torch.Tensor:
        """Factors that move half of an outlying column's excess into the weights (SmoothQuant)."""
        return (self.peaks / self.peaks.median()).nan_to_num(1).sqrt().clamp(1, _MOST_SMOOTHING)

    def error(self, matrix: torch.Tensor, factors: torch.Tensor) -> float:
        """Of a row of the product, on average."""
        levels, scales = round_by_channel(matrix * factors, 1, UNSATURATED)
        errors = []
        for rows, extremes in self.samples:
            low, high = (extremes / factors).aminmax()
            step = ((high - low) / 255).clamp(min=torch.finfo(torch.float32).tiny)
            want, got = rows @ matrix.T, ((rows / factors / step).round() * step) @ (levels * scales).T
            errors.append(((got - want).norm(dim=1) / want.norm(dim=1))[want.any(1)])
        return float(torch.cat(errors).mean())


def quantize_products(model: Model, calibration: Sequence[Feeds], limit: float) -> int:
    """Rewrites in place those in the main graph whose relative error is below `limit`, and returns their number."""
    weights = Weights(model)
    readers = weights.by_operand()
    uses = collections.Counter(matrix for matrices in readers.values() for matrix in matrices)
    heads: dict[str, list[onnx.NodeProto]] = {}
    rounded: set[Matrix] = set()
    for name, operand in observe(model, calibration, readers, _Operand):
        # A matrix that several layers share would be stored for each.
        if operand.samples and all(uses[each] == 1 and each.weight not in weights.tables for each in readers[name]):
            matrices = {matrix: weights.rows(matrix) for matrix in readers[name]}
            if (factors := _choose_factors(operand, list(matrices.values()), limit)) is not None:
                heads[name] = _quantized_operand(model, name, factors)
                rounded.update(matrices)
                for matrix, rows in matrices.items():
                    levels, scales = round_by_channel(rows * factors, 1, UNSATURATED)
                    model.weights |= {f"{matrix}.levels": levels.T, f"{matrix}.steps": scales[:, 0]}
    nodes, count = [], 0
    for node in model.proto.graph.node:
        found = weights.matrix_of(node)
        if found and found in rounded:
            nodes += heads.pop(node.input[0], []) + _integer_product(node, found)
            count += 1
        else:
            nodes.append(node)
    replace_nodes(model.proto.graph, nodes)
    model.drop_unused()
    return count


def _choose_factors(operand: _Operand, matrices: list[torch.Tensor], limit: float) -> torch.Tensor | None:
    """What to divide the operand's columns by, or None if the products lose too much either way."""
    ones, factors = torch.ones_like(operand.peaks), operand.smoothing()
    plain, smoothed = (max(operand.error(rows, each) for rows in matrices) for each in (ones, factors))
    if plain < limit and (plain < limit / 2 or smoothed > _WORTH_A_PASS * plain):
        return ones
    return factors if smoothed < limit else None


def _quantized_operand(model: Model, name: str, factors: torch.Tensor) -> list[onnx.NodeProto]:
    nodes, source = [], name
    if (factors != 1).any():
        source = f"{name}/smoothed"
        nodes.append(make_node("Mul", [name, model.add_constant(f"{name}/smoothing", 1 / factors)], source))
    nodes.append(make_node("DynamicQuantizeLinear", [source], f"{name}/levels"))
    nodes[-1].output.extend([f"{name}/step", f"{name}/zero"])
    return nodes


def _integer_product(node: onnx.NodeProto, matrix: Matrix) -> list[onnx.NodeProto]:
    x, y = node.input[0], node.output[0]
    nodes = [
        make_node("MatMulInteger", [f"{x}/levels", f"{matrix}.levels", f"{x}/zero"], f"{y}/sums"),
        make_node("Cast", [f"{y}/sums"], f"{y}/floats", {"to": TensorProto.FLOAT}),
        make_node("Mul", [f"{x}/step", f"{matrix}.steps"], f"{y}/steps"),
        make_node("Mul", [f"{y}/floats", f"{y}/steps"], f"{y}/product"),
    ]
    return with_bias(node, nodes)
