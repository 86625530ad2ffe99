"""Skips the arithmetic of a large operator call when one with the same types has been run before.

The graph needs only the types of results, and the layers of a network mostly repeat. A skipped result is zeros, and it
is only ever paired with a value that depends on the inputs. As soon as the model asks about such a value, or an
operator fails, the trace is made again with every value real.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy
import torch

from exporter.ir.operators import invoke
from exporter.tracer.core.retrace import Retracer
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

_LARGE = 50_000
"""Elements among the operands, from which skipping pays."""


class _ResultType(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: torch.Tensor) -> _ResultType:
        return cls(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)

    def zeros(self) -> torch.Tensor:
        """NumPy's zeros take no memory until they are written, which these never are."""
        span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(self.shape, self.strides))
        storage = torch.from_numpy(numpy.zeros(span * self.dtype.itemsize, numpy.uint8))
        return storage.view(self.dtype).to(self.device).as_strided(self.shape, self.strides)


class ComputeSkipper:
    """Runs operators on real tensors, and remembers the types of the large results."""

    def __init__(self, retracer: Retracer) -> None:
        self.has_skipped = False
        """Whether this trace holds any made-up values."""
        self.has_ever_skipped = False
        self._retracer = retracer
        self._types: dict[Hashable, _ResultType] | None = {}

    def require_real_values(self, why: str) -> None:
        """Stops skipping for good, and traces again if anything has been skipped."""
        self._types = None
        if self.has_skipped:
            self.has_skipped = False
            self._retracer.now(f"{why}, so no computation can be skipped")

    def result(self, op: OpOverload, args: Sequence[object], operands: list[torch.Tensor]) -> object:
        """The result of the call. It is computed unless `operands` are large."""
        if self._types is None or sum(operand.numel() for operand in operands) < _LARGE:
            return invoke(op, op, args)
        key = (op, _described(args))
        if key in self._types:
            self.has_skipped = self.has_ever_skipped = True
            return self._types[key].zeros()
        result = invoke(op, op, args)
        if type(result) is torch.Tensor and _is_replaceable(op, result, operands):
            self._types[key] = _ResultType.of(result)
        return result


def _described(arg: object) -> Hashable:
    if isinstance(arg, torch.Tensor):
        return arg.shape, arg.stride(), arg.dtype, arg.device
    return tuple(map(_described, arg)) if type(arg) is tuple else (type(arg), arg)


def _is_replaceable(op: OpOverload, result: torch.Tensor, operands: list[torch.Tensor]) -> bool:
    """A new float tensor, whose shape and success follow from the operands' types: no indices among those."""
    return (
        result.is_floating_point()
        and op.namespace == "aten"
        and torch.Tag.dynamic_output_shape not in op.tags
        and all(x.is_floating_point() or x.dtype == torch.bool for x in operands)
        and not any(torch_private.shares_storage(result, x) for x in operands)
    )
