"""The roundings of a quantised graph, and an eager run that breaks its near ties as the graph did.

A value close to the midpoint between two levels may go either way, and the layers after it spread that until results
differ by several levels. No tolerance on the outputs tells this from a wrong scale. Rounding by rounding, it is plain.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from exporter.errors import internal_errors
from exporter.ir.graph import Op
from exporter.parity.functions import name_of
from exporter.parity.overflow import without_overflow
from exporter.python.eager_mode import Args, EagerMode, Kwargs
from shape_inference.torch_private import OpOverload
from symbolic.ops.quantization import along, in_steps, quantize

NEAR = 1 / 32
"""How close to a midpoint, in levels, a value must be for both neighbours to be right."""

_QUANTIZERS = ("quantize_per_", "fake_quantize_per_", "_fake_quantize_per_", "_fused_moving_avg_obs_fq")
_DYNAMIC = ("linear_dynamic", "linear_relu_dynamic")
_RECURRENT = ("quantized_lstm", "quantized_gru")


class Rounding(NamedTuple):
    """One rounding of a source to whole multiples of `step`, whose levels are then moved by `zero` and clamped."""

    step: Tensor
    steps: Tensor
    """The source, divided by `step`."""
    zero: Tensor | int = 0
    low: int | None = None
    high: int | None = None

    @classmethod
    def of(cls, op: Op, args: Args) -> Rounding | None:
        """What a node of the graph does, if it rounds."""
        if op is quantize:
            x, scale, zero, axis, low, high = cast(tuple[Tensor, Tensor, Tensor, int | None, int, int], args)
            return cls(along(scale, x, axis), in_steps(x, scale, axis), along(zero, x, axis), low, high)
        if op is torch.ops.aten.round.default and (x := cast(Tensor, args[0])).is_floating_point():
            return cls(x.new_ones(()), x)
        return None

    def levels(self, shift: Tensor | float = 0.0) -> Tensor:
        """The result, for a source that is larger by `shift` levels."""
        levels = (self.steps + shift).round() + self.zero
        return levels if self.low is None else levels.clamp(self.low, self.high)

    def allows(self, levels: Tensor, near: float = NEAR) -> bool:
        """Whether these are the levels of a source that is off by `near` at most."""
        levels = levels.to(self.steps).reshape(self.steps.shape)
        return bool(((self.levels(-near) <= levels) & (levels <= self.levels(near))).all())


class Steered(EagerMode):
    """Runs PyTorch's own kernels. Where one of them could as well have rounded as the graph did, it does so.

    Nothing else is taken from the graph, so a wrong scale, zero point, axis or weight still changes the results.
    """

    def __init__(self, roundings: Sequence[Rounding]) -> None:
        super().__init__()
        self._by_size: dict[int, list[Rounding]] = collections.defaultdict(list)
        for rounding in roundings:
            self._by_size[rounding.steps.numel()].append(rounding)
        self._by_size.pop(0, None)
        self.has_hidden_roundings = False
        """Whether a kernel rounded values that it computed itself, and does not return."""
        self.has_overflowed = False

    def call(self, op: OpOverload, args: Args, kwargs: Kwargs) -> object:
        name, first = name_of(op), args[0] if args else None
        self.has_hidden_roundings |= name in _RECURRENT
        rounds_input = name.startswith(_QUANTIZERS) or name in ("round", *_DYNAMIC)
        if rounds_input and isinstance(first, Tensor) and first.is_floating_point():
            with internal_errors("verifying"):
                nudged = self._nudged(first, keeps_range=name in _DYNAMIC)
            return super().call(op, (nudged, *args[1:]), kwargs)
        result = super().call(op, args, kwargs)
        if isinstance(result, Tensor) and result.is_quantized and not op.is_view and "empty" not in name:
            with internal_errors("verifying"):
                self._steer(op, args, result)
        return result

    def _nudged(self, x: Tensor, keeps_range: bool) -> Tensor:
        """The input of a quantiser, with its near ties moved to the side that the graph took."""

        def distance(rounding: Rounding) -> float:
            return float((x.reshape(rounding.steps.shape) / rounding.step - rounding.steps).abs().max())

        rounding = min(self._by_size[x.numel()], key=distance, default=None)
        if rounding is None or not distance(rounding) <= NEAR:
            return x
        taken = rounding.steps.round()
        offset = x.reshape(taken.shape) / rounding.step - taken
        moved = ((taken + offset.clamp(NEAR - 0.5, 0.5 - NEAR)) * rounding.step).reshape(x.shape).to(x.dtype)
        is_tie = (offset.abs() > 0.5 - NEAR).reshape(x.shape)
        if keeps_range:  # from which the kernel chooses its scale
            is_tie &= (x > x.min()) & (x < x.max())
            moved = moved.clamp(x.min(), x.max())
        return torch.empty_like(x).copy_(moved.where(is_tie, x))

    def _steer(self, op: OpOverload, args: Args, result: Tensor) -> None:
        """Gives the result of an integer kernel the graph's levels."""
        if result.qscheme() != torch.per_tensor_affine:
            return
        packed = next((arg for arg in args[1:] if isinstance(arg, torch.ScriptObject)), None)
        if packed is None:  # such a kernel may round twice or in fixed point, and be a whole level off
            rounding = self._closest(result, 1)
        else:
            near = NEAR + _bias_error(cast(Tensor, args[0]), packed, result)
            rounding = self._closest(result, near)
            if rounding is None and (exact := without_overflow(op, args, result)) is not None:
                rounding = self._closest(exact, near)
                self.has_overflowed |= rounding is not None
        if rounding is not None:
            scale, zero = result.q_scale(), result.q_zero_point()
            values = (rounding.levels().reshape(result.shape) - zero) * scale
            result.copy_(torch.quantize_per_tensor(values, scale, zero, result.dtype))

    def _closest(self, result: Tensor, near: float) -> Rounding | None:
        """Among the graph's roundings to the very grid of a result, one that might have given it."""
        levels, scale = result.int_repr(), torch.tensor(result.q_scale(), dtype=torch.float32)
        candidates = [
            each
            for each in self._by_size[result.numel()]
            if bool((each.step == scale).all() & (each.zero == result.q_zero_point())) and each.allows(levels, near)
        ]
        return min(
            candidates, key=lambda each: int((each.levels().reshape(levels.shape) != levels).sum()), default=None
        )


def _bias_error(x: Tensor, packed: torch.ScriptObject, result: Tensor) -> float:
    """In levels of the result. QNNPACK rounds the bias to a multiple of the input's scale times the weight's."""
    if torch.backends.quantized.engine != "qnnpack":
        return 0
    weight = packed.unpack()[0]  # type: ignore[attr-defined]
    scale = (
        weight.q_scale() if weight.qscheme() == torch.per_tensor_affine else float(weight.q_per_channel_scales().max())
    )
    return float(x.q_scale() * scale / result.q_scale() / 2)
