"""Ops that rearrange, cut or join tensors without computing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shape_inference.algebra import ceildiv, eq, least, lt, maximum, prod, to_int, where
from shape_inference.axes import replaced, swapped
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.concatenation import agreed, cat_operands
from shape_inference.expr import Size, bounds
from shape_inference.registry import shape_rule
from shape_inference.slicing import range_length, slice_bounds
from shape_inference.types import Shape, TensorShape, Unranked


@shape_rule("reshape")
def reshape(x: Shape, sizes: Sequence[Size]) -> tuple[Any, ...]:
    # A size that may turn out to be -1 stands for one that PyTorch infers.
    known = [size if least(size) >= 0 else None for size in sizes]
    others = prod(size for size in known if size is not None)
    if -1 in sizes and known.count(None) == 1 and not isinstance(x, Unranked) and others != 0:
        known[known.index(None)] = prod(x) // others
    return tuple(known)


@shape_rule("flatten.using_ints")
def flatten(x: Any, start: int, end: int) -> Any:
    if isinstance(x, Unranked):
        return (None,) * (start + 1) if start >= 0 and end == -1 else Unranked()
    stop = end + 1 or len(x)
    return (*x[:start], prod(x[start:stop]), *x[stop:])


@shape_rule("permute")
def permute(x: Any, dims: Sequence[int]) -> tuple[Any, ...]:
    return tuple(None if isinstance(x, Unranked) else x[dim] for dim in dims)


@shape_rule("transpose.int")
def transpose(x: Any, first: int, second: int) -> Any:
    return x if isinstance(x, Unranked) else swapped(x, first, second)


@shape_rule("unsqueeze")
def unsqueeze(x: Any, dim: int) -> Any:
    if isinstance(x, Unranked):
        return Unranked(x.rank + 1)
    dim %= len(x) + 1
    return (*x[:dim], 1, *x[dim:])


@shape_rule("squeeze")
def squeeze(x: Any, dims: int | Sequence[int] | None = None) -> Any:
    chosen = range(len(x)) if dims is None else [dims] if isinstance(dims, int) else dims
    dropped = {dim % len(x): eq(x[dim], 1) for dim in chosen} if len(x) else {}
    if all(isinstance(gone, bool) for gone in dropped.values()):
        return tuple(size for dim, size in enumerate(x) if not dropped.get(dim))
    return Unranked(len(x) - sum(map(to_int, dropped.values())))


@shape_rule("expand")
def expand(x: Any, sizes: Sequence[Size]) -> tuple[Any, ...]:
    def expanded(size: Size, axis: int) -> Any:
        if least(size) >= 0 or (not isinstance(x, Unranked) and -axis > len(x)):
            return size
        return None if isinstance(x, Unranked) else where(lt(size, 0), x[axis], size)

    return tuple(expanded(size, axis) for axis, size in enumerate(sizes, -len(sizes)))


@shape_rule("expand_as")
def expand_as(x: Shape, other: Shape) -> Shape:
    return other


@shape_rule("select.int")
def select(x: Any, dim: int) -> Any:
    return Unranked(x.rank - 1) if isinstance(x, Unranked) else replaced(x, dim)


@shape_rule("slice.Tensor")
def slice_(x: Any, dim: int, start: Size | None, end: Size | None, step: Size) -> Any:
    if isinstance(x, Unranked):
        return x
    first, last = slice_bounds(x[dim], start, end)
    if isinstance(start, int) and start > 0:
        first = start  # the clamp below covers a start past the end, and `max(n - 1, 0)` reads better
    return replaced(x, dim, ceildiv(maximum(last - first, 0), step))


@shape_rule("narrow.default")
def narrow(x: Any, dim: int, start: Size, length: Size) -> Any:
    return x if isinstance(x, Unranked) else replaced(x, dim, length)


@shape_rule("slice_scatter select_scatter")
def scatter_into(x: Shape) -> Shape:
    return x


@shape_rule("cat.default")
def cat(shapes: Sequence[Any], dim: int) -> Any:
    operands = [shapes[i] for i in cat_operands(shapes)]
    ranked = [shape for shape in operands if isinstance(shape, TensorShape)]
    if len(operands) == 1:
        return operands[0]
    if len(ranked) == len(operands):
        return replaced(tuple(map(agreed, zip(*ranked))), dim, sum(shape[dim] for shape in ranked))
    if any(len(shape) > 1 or bounds(shape[0])[0] > 0 for shape in ranked):
        return replaced(ranked[0], dim, None)
    return Unranked()


@shape_rule("stack.default")
def stack(shapes: Sequence[Any], dim: int) -> Any:
    ranked = [shape for shape in shapes if isinstance(shape, TensorShape)]
    if not ranked:
        return Unranked(shapes[0].rank + 1)
    return replaced(unsqueeze(tuple(map(agreed, zip(*ranked))), dim), dim, len(shapes))


@shape_rule("repeat")
def repeat(x: Any, counts: Sequence[Size]) -> tuple[Any, ...]:
    if isinstance(x, Unranked):
        return (None,) * len(counts)
    padded = broadcast_shapes(x, (1,) * len(counts))
    return tuple(size * count for size, count in zip(padded, counts))


@shape_rule("scalar_tensor")
def scalar() -> Shape:
    return ()


@shape_rule("full.default")
def full(sizes: Sequence[Size]) -> Shape:
    return tuple(sizes)


@shape_rule("arange.start_step")
def arange(start: Any, end: Any, step: Any) -> Shape:
    return (range_length(start, end, step),)
