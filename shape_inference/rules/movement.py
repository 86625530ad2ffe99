"""Ops that rearrange, cut or join tensors without computing."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from shape_inference.algebra import ceildiv, eq, least, lt, maximum, prod, to_int, where
from shape_inference.axes import Dims, inserted, replaced, squeezed_axes, swapped
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.concatenation import agreed, cat_operands
from shape_inference.expr import Number, Size, bounds
from shape_inference.generic_rules import same_shape
from shape_inference.registry import InferredShape, shape_rule
from shape_inference.slicing import arange_bounds, range_length, slice_bounds
from shape_inference.types import AnyShape, Shape, TensorShape, Unranked

shape_rule("_to_copy copy slice_scatter select_scatter")(same_shape)


@shape_rule("reshape")
def reshape(x: AnyShape, sizes: Sequence[Size]) -> InferredShape:
    # A size that may turn out to be -1 stands for one that PyTorch infers.
    known = [size if least(size) >= 0 else None for size in sizes]
    others = prod(size for size in known if size is not None)
    if -1 in sizes and known.count(None) == 1 and not isinstance(x, Unranked) and others != 0:
        known[known.index(None)] = prod(x) // others
    return tuple(known)


@shape_rule("flatten.using_ints")
def flatten(x: AnyShape, start: int, end: int) -> InferredShape:
    if isinstance(x, Unranked):
        return (None,) * (start + 1) if start >= 0 and end == -1 else Unranked()
    stop = end + 1 or len(x)
    return (*x[:start], prod(x[start:stop]), *x[stop:])


@shape_rule("permute")
def permute(x: AnyShape, dims: Sequence[int]) -> InferredShape:
    return tuple(None if isinstance(x, Unranked) else x[dim] for dim in dims)


@shape_rule("transpose.int")
def transpose(x: AnyShape, first: int, second: int) -> InferredShape:
    return x if isinstance(x, Unranked) else swapped(x, first, second)


@shape_rule("unsqueeze")
def unsqueeze(x: AnyShape, dim: int) -> InferredShape:
    return Unranked(x.rank + 1) if isinstance(x, Unranked) else inserted(x, dim, 1)


@shape_rule("squeeze")
def squeeze(x: AnyShape, dims: Dims = None) -> InferredShape:
    dropped = {dim: eq(x[dim], 1) for dim in squeezed_axes(dims, len(x))}
    if all(isinstance(gone, bool) for gone in dropped.values()):
        return tuple(size for dim, size in enumerate(x) if not dropped.get(dim))
    return Unranked(len(x) - sum(map(to_int, dropped.values())))


@shape_rule("expand")
def expand(x: AnyShape, sizes: Sequence[Size]) -> InferredShape:
    def expanded(size: Size, axis: int) -> Size | None:
        if least(size) >= 0 or (not isinstance(x, Unranked) and -axis > len(x)):
            return size
        return None if isinstance(x, Unranked) else where(lt(size, 0), x[axis], size)

    return tuple(expanded(size, axis) for axis, size in enumerate(sizes, -len(sizes)))


@shape_rule("expand_as")
def expand_as(x: Shape, other: Shape) -> Shape:
    return other


@shape_rule("select.int")
def select(x: AnyShape, dim: int) -> InferredShape:
    return Unranked(x.rank - 1) if isinstance(x, Unranked) else replaced(x, dim)


@shape_rule("slice.Tensor")
def slice_(x: AnyShape, dim: int, start: Size | None, end: Size | None, step: Size) -> InferredShape:
    if isinstance(x, Unranked):
        return x
    first, last = slice_bounds(x[dim], start, end)
    if isinstance(start, int) and start > 0:
        first = start  # the clamp below covers a start past the end, and `max(n - 1, 0)` reads better
    return replaced(x, dim, ceildiv(maximum(last - first, 0), step))


@shape_rule("narrow.default")
def narrow(x: AnyShape, dim: int, start: Size, length: Size) -> InferredShape:
    return x if isinstance(x, Unranked) else replaced(x, dim, length)


@shape_rule("cat.default")
def cat(shapes: Sequence[TensorShape | Unranked], dim: int) -> InferredShape:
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
def stack(shapes: Sequence[TensorShape | Unranked], dim: int) -> InferredShape:
    ranked = [shape for shape in shapes if isinstance(shape, TensorShape)]
    if not ranked:
        return Unranked(shapes[0].rank + 1)
    return inserted(tuple(map(agreed, zip(*ranked))), dim, len(shapes))


@shape_rule("repeat")
def repeat(x: AnyShape, counts: Sequence[Size]) -> InferredShape:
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
def arange(start: Number, end: Number, step: Number, dtype: torch.dtype | None) -> Shape:
    return (range_length(*arange_bounds(start, end, step, dtype)),)
