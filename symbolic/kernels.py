"""Which operators a consumer runs, and the dtype that stands in where it lacks one for the operand's own."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch

from symbolic.values import Operand, Unsupported, Value

if TYPE_CHECKING:
    from symbolic.builder import Builder

_NEXT = {
    torch.bool: torch.uint8,
    **dict.fromkeys((torch.uint8, torch.int8, torch.uint16, torch.int16), torch.int32),
    **dict.fromkeys((torch.uint32, torch.int32, torch.uint64), torch.int64),
    torch.int64: torch.float64,
    **dict.fromkeys((torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16, torch.float16), torch.float32),
    torch.float64: torch.float32,
}
_BLIND_TO_SIGNS = frozenset({"CumSum", "Equal", "NonZero", "Pad", "Trilu", "Where"})


@dataclasses.dataclass(frozen=True, eq=False)
class Kernels:
    """The standard operators and dtypes that a consumer has. By default, all that ONNX allows."""

    consumer: str = "ONNX"
    """Its name in messages."""
    operators: frozenset[str] | None = None
    """The only operators that it has, or None for all."""
    last_opset: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """Operators that it has only up to some opset."""
    missing: Mapping[torch.dtype, frozenset[str]] = dataclasses.field(default_factory=dict)
    """For a dtype, the operators that it lacks."""
    only: Mapping[torch.dtype, frozenset[str]] = dataclasses.field(default_factory=dict)
    """For a dtype that it hardly has, the operators that do run."""

    def runs(self, op: str, dtype: torch.dtype) -> bool:
        if dtype in self.only:
            return op in self.only[dtype]
        return op not in self.missing.get(dtype, ())

    def lacking(self, more: Mapping[torch.dtype, frozenset[str]], consumer: str) -> Kernels:
        """Those of a consumer that is missing these as well."""
        missing = {dtype: self.missing.get(dtype, frozenset()) | ops for dtype, ops in more.items()}
        return dataclasses.replace(self, consumer=consumer, missing={**self.missing, **missing})

    def require(self, op: str, opset: int) -> None:
        """Refuses an operator that the consumer lacks at this opset for every dtype."""
        if self.operators is not None and op not in self.operators:
            raise Unsupported(f"{self.consumer} has no {op}")
        if opset > self.last_opset.get(op, opset):
            raise Unsupported(f"{self.consumer} runs {op} only with opset_version={self.last_opset[op]} or earlier")


@functools.cache
def _nearest(kernels: Kernels, op: str, dtype: torch.dtype, allowed: tuple[torch.dtype, ...]) -> torch.dtype:
    if not allowed or allowed == (dtype,):  # a sequence, or an input of fixed type such as a condition
        return dtype
    candidate = dtype
    while candidate not in allowed or not kernels.runs(op, candidate):
        if candidate not in _NEXT:
            raise Unsupported(f"{op} cannot be computed for {dtype}")
        candidate = _NEXT[candidate]
    return candidate


def _exact_bits(dtype: torch.dtype) -> int:
    if dtype.is_floating_point:
        return {8: 53, 4: 24}.get(dtype.itemsize, 11)
    return 8 * dtype.itemsize - 1 if dtype.is_signed else 8 * dtype.itemsize


def computing_dtype(g: Builder, op: str, dtype: torch.dtype, allowed: tuple[torch.dtype, ...]) -> torch.dtype:
    """`dtype` itself, or the nearest one for which the operator both exists and runs. It must lose no digits."""
    kernels = g.dialect.kernels
    used = _nearest(kernels, op, dtype, allowed)
    keeps_bits = (dtype, used) == (torch.uint64, torch.int64) and op in _BLIND_TO_SIGNS
    if used != dtype and _exact_bits(used) < _exact_bits(dtype) and not keeps_bits:
        own, other = (str(each).removeprefix("torch.") for each in (dtype, used))
        raise Unsupported(
            f"{kernels.consumer} has no {own} {op}, and {other} would lose digits; "
            f"convert the operands to {other} in the model if that will do"
        )
    return used


def is_narrowed(g: Builder, op: str, dtype: torch.dtype) -> bool:
    """Whether the consumer lacks this operator for float64, so that a formula has to stand in for it."""
    return dtype == torch.float64 and not g.dialect.kernels.runs(op, dtype)


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """PyTorch computes each operator on 16-bit floats in float32, and rounds once at its end."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def widened(g: Builder, x: Operand) -> Value:
    """An operand in the dtype that the operator's result is computed in, for a formula of several nodes."""
    return g.cast(x, working_dtype(g.dtype))
