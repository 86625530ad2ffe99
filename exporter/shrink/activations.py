"""What a calibration shows of the values between convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from exporter.shrink.rounding import Moments

_BINS = 2048
_CLIPPINGS = tuple(0.85**power for power in range(12))
_WINDOW = 256
"""About so many positions of each item are kept."""
_MOST_POSITIONS = 8192


class Range(NamedTuple):
    """How a value is held in uint8, and the error of that beside the size of an ordinary channel."""

    step: float
    zero: int
    error: float


class Activation:
    """For each batch of a value: a histogram, the mean square of each channel, and a window from its middle."""

    def __init__(self) -> None:
        self.histograms: list[torch.Tensor] = []
        self.squares: list[torch.Tensor] = []
        self.windows: list[torch.Tensor] = []
        self.is_usable = True

    def add(self, x: torch.Tensor) -> None:
        low, high = map(float, x.aminmax()) if x.dtype == torch.float32 and x.dim() > 2 else (torch.nan, torch.nan)
        self.is_usable &= high - low < torch.finfo(torch.float32).max
        if not self.is_usable:
            return
        nonzero = x[x != 0]  # zero is always exact
        counts = nonzero.histc(_BINS, low, high) if low < high else torch.full((_BINS,), nonzero.numel() / _BINS)
        self.histograms.append(torch.stack([torch.linspace(low, high, _BINS), counts / x.numel()]))
        self.squares.append(x.square().mean([0, *range(2, x.dim())]))
        side = round(_WINDOW ** (1 / (x.dim() - 2)))
        room = _MOST_POSITIONS - sum(window[:, 0].numel() for window in self.windows)
        middle = x
        for axis, size in enumerate(x.shape[2:], 2):
            middle = middle.narrow(axis, max(size - side, 0) // 2, min(size, side))
        if (count := room // middle[0, 0].numel()) > 0:
            self.windows.append(middle[:count].clone())

    def range(self) -> Range | None:
        """The one with the least squared error, which may cut off rare extremes."""
        if not self.is_usable or not self.squares or not (squares := torch.cat(self.squares)).any():
            return None
        places, shares = torch.cat(self.histograms, 1)
        low, high = min(float(places.min()), 0), max(float(places.max()), 0)
        peak, options = max(-low, high), []
        for clipping in _CLIPPINGS:
            start, end = max(low, -peak * clipping), min(high, peak * clipping)
            step = (end - start) / 255
            errors = (places - places.clamp(start, end)).square() + step**2 / 12
            options.append((float(errors @ shares) / len(self.histograms), step, round(-start / step)))
        error, step, zero = min(options)
        return Range(step, zero, float((error / squares[squares > 0].median()).sqrt()))

    def patches(self, sizes: Sequence[int], dilations: Sequence[int]) -> Moments:
        """The moments of what a kernel of these sizes covers."""
        moments, rank = Moments(), len(sizes)
        for window in self.windows:
            for axis, (size, dilation) in enumerate(zip(sizes, dilations), 2):
                span = (size - 1) * dilation + 1
                padded = torch.nn.functional.pad(window.movedim(axis, -1), (span // 2,) * 2).movedim(-1, axis)
                window = padded.unfold(axis, span, 1)[..., ::dilation]
            moments.add(window.movedim(1, rank + 1).flatten(rank + 1))
        return moments
