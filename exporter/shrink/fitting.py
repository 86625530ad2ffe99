"""Fits matrices of 4 bits to a calibration, and chooses what keeps 8."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import onnx
import torch

from exporter.runtime.interface import Feeds
from exporter.shrink.model import Model
from exporter.shrink.observation import observe
from exporter.shrink.rounding import Blocks, Moments, largest_block, round_to_nearest, round_with_feedback
from exporter.shrink.weights import Matrix, Weights

Fitted = dict[Matrix, list[Blocks]]
"""Each matrix as runs of its rows. Only a vocabulary has more than one."""

_SPARED_SHARE = 0.15
"""Of the calibrated weights, the share that keeps 8 bits."""
_COMMON_SHARE = 0.9
"""Of the tokens in the calibration, the share whose rows keep 8 bits."""
_FEWEST_TOKENS = 1024
_ALIGNMENT = 64
_AXES_AS_INPUTS = 13
"""The opset from which the lookup in two runs is written."""


def fit(model: Model, weights: Weights, calibration: Sequence[Feeds]) -> Fitted:
    """The matrices that meet enough rows. Those whose products lose most, for their size, keep 8 bits."""
    readers = weights.by_operand()
    fitted: Fitted = {}
    errors: dict[Matrix, float] = {}
    for name, moments in observe(model, calibration, readers, Moments):
        for matrix in (each for each in readers[name] if each not in fitted):
            if matrix.weight in weights.tables:
                can_cut = matrix.transposed and moments.are_usable() and model.opset >= _AXES_AS_INPUTS
                if can_cut and (cut := _common_tokens(calibration, weights, matrix)):
                    rows = weights.rows(matrix)
                    fitted[matrix] = [_in_8_bits(rows[:cut]), round_with_feedback(rows[cut:], moments)[0]]
            elif moments.are_telling():
                blocks, errors[matrix] = round_with_feedback(weights.rows(matrix), moments)
                fitted[matrix] = [blocks]
    others = [each for matrices in readers.values() for each in matrices if each.weight not in weights.tables]
    for matrix in _spared(weights, errors, [each for each in dict.fromkeys(others) if each not in errors]):
        fitted[matrix] = [_in_8_bits(weights.rows(matrix))]
    return fitted


def _in_8_bits(rows: torch.Tensor) -> Blocks:
    return round_to_nearest(rows, 8, largest_block(rows.shape[1]))


def _spared(weights: Weights, errors: dict[Matrix, float], unfitted: list[Matrix]) -> list[Matrix]:
    sizes = {matrix: weights.tensors[matrix.weight].numel() for matrix in (*errors, *unfitted)}
    allowance = _SPARED_SHARE * sum(sizes[matrix] for matrix in errors)
    parts = {node.input[0]: _parts_of(node) for node in weights.nodes if node.input}
    layers = {weights.matrix_of(node): parts.get(node.output[0], 1) for node in weights.nodes}
    ranked = sorted(errors, key=lambda matrix: -errors[matrix] * layers[matrix] / sizes[matrix])
    if sum(sizes[matrix] for matrix in unfitted) <= allowance / 2:  # such as layers that only the last token reaches
        ranked[:0] = unfitted
    totals = itertools.accumulate(sizes[matrix] for matrix in ranked)
    return [matrix for matrix, total in zip(ranked, totals) if total <= allowance]


def _parts_of(reader: onnx.NodeProto) -> int:
    """How many layers' results it takes as one operand. A product that is several layers loses as much as all."""
    if reader.op_type == "GroupQueryAttention" and not reader.input[1]:
        return 3
    return len(reader.output) if reader.op_type == "Split" else 1


def _common_tokens(calibration: Sequence[Feeds], weights: Weights, matrix: Matrix) -> int:
    """How many leading rows of a vocabulary hold most of the text, as tokenizers number by frequency; or else 0.

    The output layer reads the whole table for each token, so halving the other rows shortens every step.
    """
    ids = [tokens.flatten() for feeds in calibration if isinstance(tokens := feeds.get("input_ids"), torch.Tensor)]
    if sum(map(len, ids)) < _FEWEST_TOKENS:
        return 0
    ordered = torch.cat(ids).sort().values
    cut = (int(ordered[int(_COMMON_SHARE * len(ordered))]) // _ALIGNMENT + 1) * _ALIGNMENT
    return cut if 0 < cut <= weights.sizes(matrix)[1] // 2 else 0
