"""Running sums, products and extremes along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from shape_inference import algebra
from symbolic.builder import INT64_MAX, Builder, Input
from symbolic.kernels import widened
from symbolic.ops.elementary import logaddexp
from symbolic.scalar_axes import along_axes
from symbolic.values import Value

Combine = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]


def scan(g: Builder, combine: Combine, values: Sequence[Value], dim: int) -> Sequence[Value]:
    """Running results of an associative `combine(earlier, later)`, in log2(n) rounds that each double their reach."""

    def double(reach: Input, back: Input, current: Sequence[Value]) -> list[Value]:
        earlier = [g.Slice(x, [0], back, [dim]) for x in current]
        later = [g.Slice(x, reach, [INT64_MAX], [dim]) for x in current]
        done = [g.Slice(x, [0], reach, [dim]) for x in current]
        return [g.Concat(*parts, axis=dim) for parts in zip(done, combine(earlier, later))]

    size = g.size(values[0], dim)
    if isinstance(size, int):
        for level in range(max(size - 1, 0).bit_length()):
            values = double([2**level], [-(2**level)], values)
        return values

    def step(_: Value, reach: Value, *current: Value) -> list[Value]:
        further = g.Add(reach, reach)
        going = g.Reshape(g.Less(further, size), (), shape=())
        return [going, further, *double(reach, g.Neg(reach), current)]

    return g.loop(None, algebra.lt(1, size), [g.const([1]), *values], step)[1:]


@along_axes("cumsum.default")
def cumsum(g: Builder, x: Value, dim: int) -> Value:
    return g.CumSum(widened(g, g.cast(x, g.dtype)), dim)


def running_product(g: Builder, x: Value, dim: int) -> Value:
    return scan(g, lambda earlier, later: [g.Mul(*earlier, *later)], [x], dim)[0]


@along_axes("cumprod.default")
def cumprod(g: Builder, x: Value, dim: int) -> Value:
    """In float64, as in PyTorch; a partial product may also be far outside the range of the running ones."""
    x = g.cast(x, g.dtype)
    return running_product(g, g.cast(x, torch.float64) if x.dtype.is_floating_point else x, dim)


def _running_extreme(name: str, reaches: str) -> None:
    @along_axes(f"{name}.default")
    def extreme(g: Builder, x: Value, dim: int) -> Sequence[Value]:
        def combine(earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
            wins = g.op(reaches, later[0], earlier[0])
            wins = g.Or(wins, g.IsNaN(later[0])) if x.dtype.is_floating_point else wins
            return [g.Where(wins, new, old) for old, new in zip(earlier, later)]

        ones = g.Expand(g.const(1), g.shape(x))
        positions = g.CumSum(ones, dim, exclusive=1, shape=x.shape)
        return scan(g, combine, [x, positions], dim)


_running_extreme("cummax", "GreaterOrEqual")
_running_extreme("cummin", "LessOrEqual")


@along_axes("logcumsumexp.default _logcumsumexp.default")
def logcumsumexp(g: Builder, x: Value, dim: int) -> Value:
    return scan(g, lambda earlier, later: [logaddexp(g, earlier[0], later[0])], [widened(g, x)], dim)[0]
