"""Finds the comparisons of values that the eager model makes, and inputs on the sides that it has not yet taken.

They are read off the eager run and not off the graph, which would lack just the one that tracing got wrong.
"""

from __future__ import annotations

import collections
import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import torch

from exporter.errors import internal_errors
from exporter.ir.graph import Origin
from exporter.parity.values import is_scalable
from exporter.python import frames
from exporter.python.eager_mode import Args
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten

_ORDERINGS = {each for op in (aten.lt, aten.le, aten.gt, aten.ge) for each in (op.Scalar, op.Tensor)}
_EQUALITIES = {each for op in (aten.eq, aten.ne) for each in (op.Scalar, op.Tensor)}
_WATCHED = {*_ORDERINGS, *_EQUALITIES, torch_private.READ_NUMBER}
_REAL_DTYPES = {
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
}
_ROUNDS_PER_SITE = 16
"""How often one comparison is looked at in one run."""
_OVERSHOOTS = (1.1, 4.0, 64.0)
"""How far past a threshold each attempt aims. The first is right if the compared value is linear in the input."""
_LARGEST_FACTOR = 1e6


class Sighting(NamedTuple):
    """One comparison in one run: its outcomes, and the element that came nearest to the threshold."""

    site: Hashable
    origin: Origin
    outcomes: frozenset[bool]
    value: float
    threshold: float
    input_index: int | None
    """The input whose own elements were compared, if it is one that cannot be scaled."""


class Sightings:
    """An observer of one eager run on `inputs`.

    A number that leaves a tensor is compared in Python, out of sight, so it is held against all of `thresholds`.
    """

    def __init__(self, inputs: Sequence[torch.Tensor], thresholds: Sequence[float]) -> None:
        self._inputs, self._thresholds = inputs, thresholds
        self._rounds: collections.Counter[Hashable] = collections.Counter()
        self.found: list[Sighting] = []

    def __call__(self, op: OpOverload, args: Args, result: object) -> None:
        if op not in _WATCHED or (frame := next(frames.stack(None, sys._getframe()), None)) is None:
            return
        site = (frame.f_code, frame.f_lasti, op)
        self._rounds[site] += 1
        if self._rounds[site] > _ROUNDS_PER_SITE:
            return
        origin = Origin("", frame.f_code.co_filename, frame.f_lineno)
        with internal_errors("verifying"):
            if isinstance(result, torch.Tensor):
                self._compared(site, origin, op, args, result)
            elif type(result) is float or type(result) is int:
                for threshold in self._thresholds:
                    outcomes = frozenset([result > threshold])
                    self.found.append(Sighting((site, threshold), origin, outcomes, result, threshold, None))

    def _compared(self, site: Hashable, origin: Origin, op: OpOverload, args: Args, result: torch.Tensor) -> None:
        left, right = map(_as_operand, args)
        if left is None or right is None or not result.numel():
            return
        left, right = (right, left) if left.numel() < right.numel() else (left, right)
        index = self._unscalable_input(left) if right.numel() == 1 else None
        follows_scale = left.is_floating_point() or left.dim() == 0  # a float, or perhaps a count of floats
        if index is None and not (follows_scale and (op in _ORDERINGS or not right.any())):
            return
        outcomes = frozenset([bool(result.any()), bool(result.all())])
        value, threshold = _nearest(left, right) if len(outcomes) == 1 else (math.nan, math.nan)
        self.found.append(Sighting(site, origin, outcomes, value, threshold, index))

    def _unscalable_input(self, tensor: torch.Tensor) -> int | None:
        for index, candidate in enumerate(self._inputs):
            if torch_private.shares_storage(candidate, tensor) and not is_scalable(candidate):
                return index
        return None


def _as_operand(value: object) -> torch.Tensor | None:
    """None for what is not made of ordinary real numbers."""
    if isinstance(value, int | float):
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    if not isinstance(value, torch.Tensor) or value.is_nested or value.is_meta:
        return None
    return value if value.layout == torch.strided and value.dtype in _REAL_DTYPES else None


def _nearest(left: torch.Tensor, right: torch.Tensor) -> tuple[float, float]:
    """The pair of elements with the least distance, and if possible one whose first is not 0, which no factor moves."""
    values, thresholds = (each.reshape(-1) for each in torch.broadcast_tensors(left.cpu(), right.cpu()))
    values, thresholds = values.double(), thresholds.double()
    at = (values - thresholds).abs().nan_to_num(math.inf).masked_fill(values == 0, math.inf).argmin()
    return float(values[at]), float(thresholds[at])


class Input(NamedTuple):
    """The tensors of one run, and what the report calls them."""

    label: str
    tensors: list[torch.Tensor]


class Coverage:
    """Which sides of each comparison the runs so far have taken."""

    def __init__(self, names: Sequence[str], fixed_inputs: int) -> None:
        """The last `fixed_inputs` of the inputs, which have these `names`, are never changed."""
        self._names = names[: len(names) - fixed_inputs]
        self._outcomes: dict[Hashable, set[bool]] = collections.defaultdict(set)
        self._nearest: dict[Hashable, tuple[Sighting, Input]] = {}
        self._attempts: collections.Counter[Hashable] = collections.Counter()

    def add(self, run: Input, sightings: Sequence[Sighting]) -> None:
        for sighting in sightings:
            self._outcomes[sighting.site] |= sighting.outcomes
            known = self._nearest.get(sighting.site)
            if known is None or _distance(sighting) < _distance(known[0]):
                self._nearest[sighting.site] = sighting, run

    def one_sided(self) -> list[Sighting]:
        return [sighting for site, (sighting, _) in self._nearest.items() if len(self._outcomes[site]) == 1]

    def crossings(self) -> Iterator[Input]:
        """Inputs that should take a side not yet taken. Each is chosen in the light of those added before it."""
        tried: set[str] = set()
        while open_sites := [each.site for each in self.one_sided() if self._attempts[each.site] < len(_OVERSHOOTS)]:
            site = min(open_sites, key=self._attempts.__getitem__)
            crossing = self._crossing(*self._nearest[site], self._attempts[site])
            self._attempts[site] += 1
            if crossing is not None and crossing.label not in tried:
                tried.add(crossing.label)
                yield crossing

    def _crossing(self, sighting: Sighting, base: Input, attempt: int) -> Input | None:
        if not math.isfinite(sighting.value) or not math.isfinite(sighting.threshold):
            return None
        tensors = list(base.tensors)
        if (index := sighting.input_index) is not None:
            if index >= len(self._names) or (new := _neighbour(sighting, tensors[index].dtype, attempt)) is None:
                return None
            tensors[index] = tensors[index].masked_fill(tensors[index] == sighting.value, new)
            return Input(f"{base.label} with {new:g} for {sighting.value:g} in `{self._names[index]}`", tensors)
        scalable = [index for index in range(len(self._names)) if is_scalable(tensors[index])]
        if not scalable or (factor := _factor(sighting.value, sighting.threshold, attempt)) is None:
            return None
        for index in scalable:
            tensors[index] = tensors[index] * factor
            if not torch.equal(tensors[index].isfinite(), base.tensors[index].isfinite()):
                return None
        return Input(f"{base.label} times {factor:.3g}", tensors)


def _distance(sighting: Sighting) -> float:
    """How far the input must be scaled, on a logarithmic scale."""
    if not sighting.value or not math.isfinite(sighting.value):
        return math.inf
    return abs(math.log(abs(sighting.threshold / sighting.value) or 1))


def _factor(value: float, threshold: float, attempt: int) -> float | None:
    """What to multiply the inputs by so that a value in proportion to them passes the threshold."""
    if value == 0:
        return None
    if threshold == 0:
        return 0.0 if attempt else -1.0
    ratio = threshold / value
    outwards = ratio < 0 or ratio >= 1
    factor = ratio * _OVERSHOOTS[attempt] if outwards else ratio / _OVERSHOOTS[attempt]
    if abs(factor) < 1 / _LARGEST_FACTOR:
        return 0.0
    return factor if abs(factor) <= _LARGEST_FACTOR else None


def _neighbour(sighting: Sighting, dtype: torch.dtype, attempt: int) -> float | None:
    """The threshold itself, and then the whole numbers beside it, if the dtype can hold them."""
    beyond = 1 if sighting.value < sighting.threshold else -1
    new = round(sighting.threshold) + (0, beyond, -beyond)[attempt]
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return new if new != sighting.value and limits.min <= new <= limits.max else None
