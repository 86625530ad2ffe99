"""The distance between two tensors."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import torch

from exporter.parity.report import Difference
from shape_inference import TensorType
from symbolic.complex_pairs import as_stored

TOLERANCES = {torch.float64: 1e-5, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
SMALLEST_SCALE = 1e-3
GROSS = 1e-2
"""An error that no ordinary rounding reaches."""
SENTINEL_GAP = 1e3
SLICE = 2**18  # elements that stay in the cache through the several passes


def compare_all(
    names: Sequence[str], want: Sequence[torch.Tensor], got: Sequence[torch.Tensor], tolerance: float | None = None
) -> list[Difference]:
    if len(want) != len(got):
        return [Difference("outputs", math.inf, math.inf, 0.0, f"are {len(got)} in number; PyTorch has {len(want)}")]
    return [compare(*each, tolerance) for each in zip(names, want, got)]


def compare(name: str, want: torch.Tensor, got: torch.Tensor, tolerance: float | None = None) -> Difference:
    """How far `got` is from `want`. Integers must be equal. NaN and infinity must stand in the same places."""
    want, got = as_stored(want.detach().cpu()), as_stored(got.detach().cpu())
    if tolerance is None or not want.is_floating_point():
        tolerance = TOLERANCES.get(want.dtype, 0.0)
    if want.shape != got.shape or want.dtype != got.dtype:
        found, expected = (TensorType(each.dtype, tuple(each.shape)) for each in (got, want))
        return Difference(name, math.inf, math.inf, tolerance, f"is {found}; PyTorch gives {expected}")
    if torch.equal(want, got):
        return Difference(name, 0.0, 0.0, tolerance)
    if not want.is_floating_point():
        return Difference(name, 1.0, max(float((want.double() - got.double()).abs().max()), 1.0), tolerance)
    wide = torch.float64 if want.dtype == torch.float64 else torch.float32
    want, got = want.reshape(-1).to(wide), got.reshape(-1).to(wide)
    scale, error, absolute = scale_of(want), 0.0, 0.0
    for part, other in zip(want.split(SLICE), got.split(SLICE)):
        distance, size = (part - other).abs_(), part.abs()
        if not math.isfinite(distance.max()):
            same = (part == other) | (part.isnan() & other.isnan())
            distance = distance.nan_to_num_(math.inf, math.inf).masked_fill_(same, 0)
            size.nan_to_num_(0, 0)
        absolute = max(absolute, float(distance.max()))
        error = max(error, float(distance.div_(size.add_(scale)).nan_to_num_(math.inf, math.inf).max()))
    return Difference(name, error, absolute, tolerance)


def compare_tiny(found: Difference, want: torch.Tensor) -> Difference:
    """A difference again, but in proportion to the output even if all of that lies below `SMALLEST_SCALE`."""
    if not found.ok or not 0 < found.absolute <= 2 * SMALLEST_SCALE * found.tolerance:
        return found
    magnitude = magnitude_of(as_stored(want).double())
    if not torch.finfo(want.dtype).tiny < magnitude < SMALLEST_SCALE:
        return found
    return dataclasses.replace(found, error=found.absolute / (2 * magnitude), tolerance=max(found.tolerance, GROSS))


def scale_of(values: torch.Tensor) -> float:
    """What errors are measured against."""
    return max(magnitude_of(values), SMALLEST_SCALE)


def magnitude_of(values: torch.Tensor) -> float:
    """The largest magnitude, other than a filler such as the -1e9 of masked logits, which would hide any error."""
    lowest, highest = map(float, values.aminmax())
    largest = max(-lowest, highest)
    if not largest < SENTINEL_GAP:
        sizes = values.abs().nan_to_num_(0, 0)
        largest = float(sizes.max())
        rest = float(sizes.masked_fill_(sizes > largest / 2, 0).max())
        largest = rest if largest >= SENTINEL_GAP and rest * SENTINEL_GAP < largest else largest
    return largest


def moved(want: torch.Tensor, got: torch.Tensor, tolerance: float) -> int:
    """How many elements are further apart than the tolerance."""
    want, got = as_stored(want.cpu()), as_stored(got.cpu())
    if not want.is_floating_point() or not want.numel():
        return int((want != got).sum())
    want, got = want.double(), got.double()
    return int((~torch.isclose(got, want, tolerance, tolerance * scale_of(want), equal_nan=True)).sum())
