"""Rounds weights to integers. A matrix here has a row for each output."""

from __future__ import annotations

import functools
import importlib
import logging
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch

SMALLEST_BLOCK = 32
UNSATURATED = 64
"""The largest level for integer kernels. On x86 without VNNI, they sum two products with a uint8 in 16 bits."""
_WIDEST = 2048
"""Inputs are correlated in groups of at most so many, which keeps time and memory linear in a layer's size."""
_DAMPING = 0.01
_DOUBT = 1.0
"""How much correlations are discounted if they were estimated from as many rows as there are inputs."""
_CLIPPINGS = (1.0, 0.94, 0.88, 0.82, 0.76)
_TOP = 15
_FINEST = 1e-20
_PANEL = 64
_CACHED = 2**17
"""Elements that stay in the cache through several passes."""
_SAMPLED_OUTPUTS = 192


class Blocks(NamedTuple):
    """The constants of one `MatMulNBits`."""

    levels: torch.Tensor
    scales: torch.Tensor
    zero_points: torch.Tensor
    bits: int
    size: int


class Grid(NamedTuple):
    """The values `(level - zero) * scale` for levels from 0 to `top`, with a scale and a zero for each block."""

    scales: torch.Tensor
    zeros: torch.Tensor
    size: int
    top: int


class Moments:
    """The second moments of the rows that a matrix is multiplied with."""

    def __init__(self) -> None:
        self.rows = 0
        self.sums: list[torch.Tensor] = []

    def add(self, x: torch.Tensor) -> None:
        groups = x.reshape(-1, x.shape[-1]).split(_WIDEST, 1)
        self.rows += len(groups[0])
        self.sums = self.sums or [group.new_zeros(group.shape[1], group.shape[1]) for group in groups]
        for total, group in zip(self.sums, groups):
            total.addmm_(group.T, group)

    def are_telling(self) -> bool:
        """With fewer rows than inputs, rounding would fit those rows and no others."""
        return self.are_usable() and self.rows >= len(self.sums[0])

    def are_usable(self) -> bool:
        return self.rows > 0 and 0 < float(self.squares.mean()) < torch.inf

    def energies(self, matrix: torch.Tensor) -> torch.Tensor:
        """For each output of `matrix`, the sum of the squares of its products with the rows."""
        parts = zip(self.sums, matrix.split(_WIDEST, 1))
        return torch.stack([((part @ total) * part).sum(1) for total, part in parts]).sum(0)

    @functools.cached_property
    def squares(self) -> torch.Tensor:
        return torch.cat([total.diagonal() for total in self.sums])

    @functools.cached_property
    def feedback(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each group, its inputs in the order of rounding, and the share of each one's error that goes to each."""
        floor = _DAMPING * (self.squares.median() + _DAMPING * self.squares.mean())
        found = []
        for index, total in enumerate(self.sums):
            rising = total.diagonal().argsort()
            damped = total[rising][:, rising].double()
            damped.diagonal().mul_(1 + _DAMPING + _DOUBT * len(total) / self.rows).add_(floor)
            factor = torch.linalg.cholesky(damped)
            found.append((rising.flip(0) + index * _WIDEST, (factor / factor.diagonal()).T.flip(0, 1).float()))
        return found


def largest_block(depth: int) -> int:
    """Larger blocks multiply faster, but the last one of a row is padded."""
    return next((size for size in (128, 64) if -depth % size <= depth / 8), SMALLEST_BLOCK)


def round_by_channel(weight: torch.Tensor, leading: int, top: int) -> tuple[torch.Tensor, torch.Tensor]:
    """int8 levels from `-top` to `top`, and a scale that broadcasts, for each place along the leading axes."""
    peaks = weight.abs().amax(list(range(leading, weight.dim())), keepdim=True)
    scales = (peaks / top).clamp(min=_FINEST)
    return (weight / scales).round_().to(torch.int8), scales


def round_to_nearest(matrix: torch.Tensor, bits: int, size: int, is_symmetric: bool = False) -> Blocks:
    """By ONNX Runtime's quantiser, a slab at a time. If symmetric, the zero points are to be left out."""
    nbits = _nbits()
    config = nbits.DefaultWeightOnlyQuantConfig(block_size=size, is_symmetric=is_symmetric, bits=bits)
    quantizer = nbits.DefaultWeightOnlyQuantizer(config)
    slabs = [
        [torch.from_numpy(part) for part in quantizer.qbits_block_quant(rows.T.contiguous().numpy())]
        for rows in _slabs(matrix)
    ]
    levels, scales, zero_points = (torch.cat(parts) for parts in zip(*slabs))
    return Blocks(levels, scales.view(len(matrix), -1), zero_points.view(len(matrix), -1), bits, size)


def round_with_feedback(matrix: torch.Tensor, moments: Moments) -> tuple[Blocks, float]:
    """To 4 bits. Also returns the harm: a mean of the outputs' relative errors in which the largest dominate."""
    (width, depth), size = matrix.shape, largest_block(matrix.shape[1])
    importance = _in_blocks((moments.squares / moments.squares.mean() + _DAMPING)[None], size)
    grids = [_best_grid(_in_blocks(rows, size), importance) for rows in _slabs(matrix)]
    scales, zeros = (torch.cat(parts) for parts in zip(*grids))
    levels = torch.zeros(width, scales.shape[1] * size, dtype=torch.uint8)
    levels[:, :depth] = levels_with_feedback(matrix, moments, Grid(scales, zeros, size, _TOP))
    levels = levels.view(width, -1, size)
    some = slice(None, None, max(1, width // _SAMPLED_OUTPUTS))
    rounded = ((levels[some] - zeros[some, :, None]) * scales[some, :, None]).flatten(1)[:, :depth]
    shares = moments.energies(matrix[some] - rounded) / moments.energies(matrix[some])
    error = float(shares.nan_to_num(0).clamp(0, 1).square().mean())
    return Blocks(_in_pairs(levels), scales, _in_pairs(zeros.to(torch.uint8)), 4, size), error


def levels_with_feedback(matrix: torch.Tensor, moments: Moments, grid: Grid) -> torch.Tensor:
    """Each rounding error is made up for by the weights that are rounded later: GPTQ, in its LDL form."""
    levels = torch.empty(matrix.shape, dtype=torch.uint8)
    for order, shares in moments.feedback:
        levels[:, order] = _feed_back(matrix.T[order], shares, grid, (order // grid.size).tolist()).T
    return levels


def in_half_blocks(blocks: Blocks) -> Blocks:
    """The same 4-bit values, in twice as many blocks."""
    zeros = torch.stack([blocks.zero_points & 15, blocks.zero_points >> 4], -1).flatten(1)[:, : blocks.scales.shape[1]]
    levels = blocks.levels.view(len(zeros), 2 * zeros.shape[1], -1)
    return Blocks(levels, blocks.scales.repeat_interleave(2, 1), zeros | zeros << 4, 4, blocks.size // 2)


@functools.cache
def _nbits() -> ModuleType:
    """Importing it would set up the logging of the whole process, unless that has a handler."""
    logging.getLogger().addHandler(handler := logging.NullHandler())
    try:
        return importlib.import_module("onnxruntime.quantization.matmul_nbits_quantizer")
    finally:
        logging.getLogger().removeHandler(handler)


def _slabs(matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return matrix.split(max(1, _CACHED // matrix.shape[1]))


def _in_blocks(rows: torch.Tensor, size: int) -> torch.Tensor:
    return torch.nn.functional.pad(rows, (0, -rows.shape[1] % size)).reshape(len(rows), -1, size)


def _best_grid(x: torch.Tensor, importance: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and zero point of each block. It may pay to clip a block's extremes for a finer step."""
    low, high = x.amin(-1, keepdim=True).clamp(max=0), x.amax(-1, keepdim=True).clamp(min=0)
    step = ((high - low) / _TOP).clamp(min=_FINEST)
    scales = torch.stack([step * clipping for clipping in _CLIPPINGS])
    zeros = ((_TOP - (high + low) / scales) / 2).round().clamp(0, _TOP)
    errors = []
    for clipping, scale, zero in zip(_CLIPPINGS, scales, zeros):
        exact = (x / scale).add_(zero)
        errors.append(exact.round().clamp_(0, _TOP).sub_(exact).square_().mul_(importance).sum(-1) * clipping**2)
    best = torch.stack(errors).min(0, keepdim=True).indices
    return scales[..., 0].gather(0, best)[0], zeros[..., 0].gather(0, best)[0]


def _feed_back(columns: torch.Tensor, shares: torch.Tensor, grid: Grid, block_of: list[int]) -> torch.Tensor:
    """The levels of these columns. Each is overwritten with its error. NumPy has less overhead for a single one."""
    errors, weights = columns.numpy(), shares.numpy()
    steps, offsets = grid.scales.T.contiguous().numpy(), grid.zeros.T.contiguous().numpy()
    levels = np.empty(errors.shape, np.uint8)
    for start in range(0, len(columns), _PANEL):
        panel = slice(start, start + _PANEL)
        wanted = torch.addmm(columns[panel], shares[panel, :start], columns[:start]).numpy()
        for index, values in enumerate(wanted, start):
            step, offset = steps[block_of[index]], offsets[block_of[index]]
            values += weights[index, start:index] @ errors[start:index]
            levels[index] = level = np.minimum(np.maximum(np.rint(values / step) + offset, 0), grid.top)
            errors[index] -= (level - offset) * step
    return torch.from_numpy(levels)


def _in_pairs(levels: torch.Tensor) -> torch.Tensor:
    even = torch.nn.functional.pad(levels, (0, levels.shape[-1] % 2))
    return even[..., ::2] | even[..., 1::2] << 4
