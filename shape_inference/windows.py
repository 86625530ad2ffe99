"""Windows that slide along the last axes of a tensor, as in convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from shape_inference.algebra import minimum
from shape_inference.expr import Size
from shape_inference.types import Shape


class Window(NamedTuple):
    """How a kernel slides along one axis."""

    kernel: Size
    stride: Size
    dilation: Size
    before: Size
    after: Size

    @property
    def span(self) -> Size:
        return self.dilation * (self.kernel - 1) + 1

    def places(self, size: Size) -> Size:
        return (size + self.before + self.after - self.span) // self.stride + 1


def per_axis(values: Any, count: int) -> list[Any]:
    """PyTorch lets one number stand for all axes."""
    values = list(values) if isinstance(values, Sequence) else [values]
    return values * count if len(values) == 1 else values


def windows(count: int, kernel: Any, stride: Any, padding: Any, dilation: Any = 1, ceil: bool = False) -> list[Window]:
    """Ceil mode is more padding at the end: enough for one more window, unless that would hold padding alone."""
    found = []
    for k, s, p, d in zip(*(per_axis(values, count) for values in (kernel, stride or kernel, padding, dilation))):
        reach = d * (k - 1)
        if p == "same":
            found.append(Window(k, s, d, reach // 2, reach - reach // 2))
        else:
            p = 0 if p == "valid" else p
            found.append(Window(k, s, d, p, minimum(p + s - 1, reach) if ceil else p))
    return found


def convolution_windows(weight: Shape, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    return windows(len(weight) - 2, weight[2:], stride, [padding] if isinstance(padding, str) else padding, dilation)


def slid(x: Shape, along: Sequence[Window]) -> Shape:
    return (*x[: -len(along)], *(window.places(size) for window, size in zip(along, x[-len(along) :])))
