"""Windows that slide along the last axes of a tensor, as in convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from shape_inference.algebra import minimum
from shape_inference.expr import Size
from shape_inference.types import Shape

PerAxis = Size | Sequence[Size]
"""A size for each axis, or one for all."""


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


def per_axis(values: object, count: int) -> list[Any]:
    """PyTorch lets one number stand for all axes."""
    given = list(values) if isinstance(values, Sequence) else [values]
    return given * count if len(given) == 1 else given


def windows(
    count: int, kernel: PerAxis, stride: PerAxis, padding: PerAxis | str, dilation: PerAxis = 1, ceil: bool = False
) -> list[Window]:
    """The window of each of `count` axes. `padding` may be "valid" or "same".

    Ceil mode is more padding at the end: enough for one more window, unless that would hold padding alone.
    """
    amounts = 0 if isinstance(padding, str) else padding
    columns = [per_axis(values, count) for values in (kernel, stride or kernel, amounts, dilation)]
    found = []
    for size, step, amount, spacing in zip(*columns):
        reach = spacing * (size - 1)
        if padding == "same":
            found.append(Window(size, step, spacing, reach // 2, reach - reach // 2))
        else:
            found.append(Window(size, step, spacing, amount, minimum(amount + step - 1, reach) if ceil else amount))
    return found


def convolution_windows(weight: Shape, stride: PerAxis, padding: PerAxis | str, dilation: PerAxis) -> list[Window]:
    return windows(len(weight) - 2, weight[2:], stride, padding, dilation)


def padded(x: Shape, amounts: Sequence[Size]) -> Shape:
    """The shape after padding. `amounts` come in pairs, for the last axis first."""
    sizes = list(x)
    for i, amount in enumerate(amounts):
        sizes[-1 - i // 2] += amount
    return tuple(sizes)


def slid(x: Shape, along: Sequence[Window]) -> Shape:
    """The shape with an element for each place of the windows."""
    return (*x[: -len(along)], *(window.places(size) for window, size in zip(along, x[-len(along) :])))
