"""Skip the arithmetic of a large operator call when one with the same types has been run before.

The graph needs only the types of results, and the layers of a network mostly repeat. The values matter only once the
model asks about them, or an operator fails; the trace is then made again with every value real.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy
import torch

from exporter.ir.operators import invoke
from exporter.tracer.session import Restart
from shape_inference import torch_private

_LARGE = 50_000
"""Elements among the operands, from which skipping pays."""


class Shortcuts:
    def __init__(self) -> None:
        self.taken = False
        """Whether this run has made up any values."""
        self._types: dict[Hashable, tuple[Any, ...]] | None = {}

    def need_real_values(self) -> None:
        self._types = None
        if self.taken:
            self.taken = False
            raise Restart

    def result(self, op: Any, args: tuple[Any, ...], operands: list[torch.Tensor]) -> Any:
        if self._types is None or sum(operand.numel() for operand in operands) < _LARGE:
            return invoke(op, op, args)
        key = (op, _described(args))
        if key in self._types:
            self.taken = True
            return _zeros(*self._types[key])
        result = invoke(op, op, args)
        if _is_replaceable(op, result, operands):
            self._types[key] = (result.shape, result.stride(), result.dtype, result.device)
        return result


def _zeros(shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """NumPy's zeros take no memory until they are written, which these never are."""
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))
    storage = torch.from_numpy(numpy.zeros(span * dtype.itemsize, numpy.uint8))
    return storage.view(dtype).to(device).as_strided(shape, strides)


def _described(arg: Any) -> Any:
    if isinstance(arg, torch.Tensor):
        return arg.shape, arg.stride(), arg.dtype, arg.device
    return tuple(map(_described, arg)) if type(arg) is tuple else (type(arg), arg)


def _is_replaceable(op: Any, result: Any, operands: list[torch.Tensor]) -> bool:
    """One new float tensor, whose shape and success follow from the operands' types: no indices among those."""
    return (
        type(result) is torch.Tensor
        and result.is_floating_point()
        and op.namespace == "aten"
        and torch.Tag.dynamic_output_shape not in op.tags
        and all(x.is_floating_point() or x.dtype == torch.bool for x in operands)
        and not any(torch_private.shares_storage(result, x) for x in operands)
    )
