"""Skips the arithmetic of a large operator call whose result's type is known.

The graph needs only the types of results. The layers of a network mostly repeat, and a dense layer shows its type when
it is run for two of its features. A skipped result is zeros, and it is only ever paired with a value that depends on
the inputs. As soon as the model asks about such a value, or an operator fails, the trace is made again with every value
real.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy
import torch

from exporter.ir.operators import invoke
from exporter.tracer.core.retrace import Retracer
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

_LARGE = 50_000
"""Elements among the operands, from which skipping pays."""
_PROBED_FEATURES = 2
"""With one, the result's strides would not show the order of its axes."""

aten = torch.ops.aten


class _DenseLayer(NamedTuple):
    """Where an operator has its weight and bias among its arguments, and the output features among their axes."""

    weight: int
    bias: int
    weight_axis: int = 0


_DENSE_LAYERS = {
    aten.linear.default: _DenseLayer(weight=1, bias=2),
    aten.addmm.default: _DenseLayer(weight=2, bias=0, weight_axis=1),
    aten.conv1d.default: _DenseLayer(weight=1, bias=2),
    aten.conv2d.default: _DenseLayer(weight=1, bias=2),
    aten.conv3d.default: _DenseLayer(weight=1, bias=2),
}


class _ResultType(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: torch.Tensor) -> _ResultType:
        return cls(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)

    def widened(self, axis: int, size: int) -> _ResultType:
        """The same layout with another size along one axis."""
        shape, span = list(self.shape), self.shape[axis] * self.strides[axis]
        strides = (stride // shape[axis] * size if stride >= span else stride for stride in self.strides)
        return self._replace(strides=tuple(strides), shape=torch.Size([*shape[:axis], size, *shape[axis:][1:]]))


class ComputeSkipper:
    """Runs operators on real tensors, and remembers the types of the large results."""

    def __init__(self, retracer: Retracer) -> None:
        self.has_skipped = False
        """Whether this trace holds any made-up values."""
        self.has_ever_skipped = False
        self._retracer = retracer
        self._types: dict[Hashable, _ResultType] | None = {}
        self._zero_bytes = numpy.zeros(0, numpy.uint8)
        """NumPy's zeros take no memory until they are written, which these never are."""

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
        if key not in self._types and (probed := _probed(op, args, operands)):
            self._types[key] = probed
        if key in self._types:
            self.has_skipped = self.has_ever_skipped = True
            return self._zeros(self._types[key])
        result = invoke(op, op, args)
        if type(result) is torch.Tensor and _is_replaceable(op, result, operands):
            self._types[key] = _ResultType.of(result)
        return result

    def _zeros(self, kind: _ResultType) -> torch.Tensor:
        """Each has a storage of its own, so that none looks like a view of another."""
        span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(kind.shape, kind.strides))
        if len(self._zero_bytes) < span * kind.dtype.itemsize:
            self._zero_bytes = numpy.zeros(span * kind.dtype.itemsize, numpy.uint8)
        storage = torch.frombuffer(self._zero_bytes, dtype=kind.dtype, count=span)
        return storage.to(kind.device).as_strided(kind.shape, kind.strides)


def _probed(op: OpOverload, args: Sequence[Any], operands: list[torch.Tensor]) -> _ResultType | None:
    """The type of a dense layer's result, from a call with a few of its features. None for any other call."""
    if (layer := _DENSE_LAYERS.get(op)) is None or args[layer.weight].dim() < 2:
        return None
    weight, bias, few = args[layer.weight], args[layer.bias], list(args)
    features = weight.shape[layer.weight_axis]
    is_grouped = weight.dim() > 2 and args[-1] != 1
    if is_grouped or features <= _PROBED_FEATURES or (bias is not None and bias.shape != (features,)):
        return None
    few[layer.weight] = weight.narrow(layer.weight_axis, 0, _PROBED_FEATURES)
    few[layer.bias] = None if bias is None else bias[:_PROBED_FEATURES]
    try:
        result = invoke(op, op, few)
    except RuntimeError:  # the whole call gives the error that the model would see
        return None
    if not result.numel() or not _is_replaceable(op, result, operands):
        return None
    return _ResultType.of(result).widened(1 - weight.dim(), features)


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
