"""Tensor types: a dtype with a shape, or with an unknown rank."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple, NoReturn

import torch

from shape_inference.expr import Expr, Size, Symbol, bounds

Shape = tuple[Size, ...]


class RankNeeded(Exception):
    """Raised by whatever cannot go on without a tensor's rank; the tracer then makes the rank a condition."""


class TensorShape(tuple[Size, ...]):
    """What a shape rule gets for a tensor: a tuple that can be told from a list of ints."""

    @property
    def rank(self) -> int:
        return len(self)


@dataclasses.dataclass(frozen=True)
class Unranked:
    """The shape of a tensor whose rank is an expression, or None if a rule cannot even tell that."""

    rank: Any = None  # a `Size` in what a rule takes; in what is inferred, also None or an `Interval`

    def _refuse(self, *_: object) -> NoReturn:
        raise RankNeeded

    __len__ = __iter__ = __getitem__ = __add__ = __radd__ = _refuse


AnyShape = Shape | Unranked
"""The shape of a tensor whose rank may be unknown."""


class TensorType(NamedTuple):
    """The dtype and the shape of a tensor. The shape is None if the rank is unknown."""

    dtype: torch.dtype
    shape: Shape | None

    @property
    def upper_bounds(self) -> list[float] | None:
        return None if self.shape is None else [bounds(size)[1] for size in self.shape]

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join(map(describe_size, self.shape))
        return f"{str(self.dtype).removeprefix('torch.')}[{sizes}]"


def describe_size(size: Size) -> str:
    """The size with its upper bound: `z<=77`, or `z<=7*n` where `n` has none."""
    if isinstance(size, Expr) and math.isfinite(size.upper):
        return f"{size}<={size.upper}"
    if isinstance(size, Symbol) and size.limit is not None:
        return f"{size}<={size.limit}"
    return str(size)
