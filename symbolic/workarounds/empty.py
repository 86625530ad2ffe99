"""For kernels that fail on a tensor with no elements, or on an axis with one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shape_inference import Size, algebra
from symbolic import schemas
from symbolic.builder import Builder
from symbolic.dialect import workaround
from symbolic.ops import (
    fused,
    layers,
    ordering,
    products,
    recurrent,
    reductions,
)
from symbolic.ops.padding import pad
from symbolic.values import Value


@workaround(ordering.top_k)
def in_top_k(
    plain: Callable[..., Sequence[Value]], g: Builder, x: Value, k: Size, axis: int, largest: bool
) -> Sequence[Value]:
    """TopK ends the process if it is asked for any element of an empty batch, so it is then asked for none."""
    rows = g.numel(x) if x.shape is None else algebra.prod(x.shape[:axis])
    taken = algebra.where(algebra.eq(rows, 0), 0, k)
    found = plain(g, x, taken, axis, largest)
    if taken == k:
        return found
    return [g.reshape(each, _resized(g, x, axis, k)) for each in found]


@workaround(reductions.extreme_index)
def in_arg_extremes(
    plain: Callable[..., Value], g: Builder, largest: bool, x: Value, axis: int, keepdim: bool
) -> Value:
    """ArgMax and ArgMin do not reduce a negative axis of an empty tensor."""
    if axis >= 0:
        return plain(g, largest, x, axis, keepdim)
    index = g.reshape(plain(g, largest, x, axis, True), _resized(g, x, axis, 1))
    return index if keepdim else g.Squeeze(index, [axis])


def _resized(g: Builder, x: Value, axis: int, size: Size) -> Sequence[Size] | Value:
    """The shape of `x` with another size along one axis."""
    if x.shape is None:
        return g.ScatterElements(g.shape(x), [axis], g.numbers([size]))
    sizes = list(x.shape)
    sizes[axis] = size
    return sizes


@workaround(fused.attend)
def in_attention(plain: Callable[..., Sequence[Value]], g: Builder, call: fused.Attention) -> Sequence[Value]:
    """Attention refuses an empty batch or sequence, so that is padded to size 1."""
    query, key, value = (_at_least_one(g, x, call.maybe_empty) for x in (call.query, call.key, call.value))
    bias = None if call.bias is None else _at_least_one(g, call.bias, call.maybe_empty)
    results = plain(g, call._replace(query=query, key=key, value=value, bias=bias))
    if query is call.query:
        return results
    return [g.Slice(results[0], [0, 0], [call.query.sizes[0], call.query.sizes[-2]], [0, query.rank - 2])]


def _at_least_one(g: Builder, x: Value, maybe_empty: set[Size]) -> Value:
    missing = [algebra.maximum(1 - size, 0) if size in maybe_empty else 0 for size in x.sizes]
    if all(size == 0 for size in missing):
        return x
    padded = g.Pad(x, [0] * x.rank + missing, shape=tuple(map(algebra.add, x.sizes, missing)))
    padded.wire.declared = padded  # or the shape inference of Attention takes the unknown width for 0
    return padded


@workaround(recurrent.run_stack)
def in_recurrent_layers(
    plain: Callable[..., list[Value]],
    g: Builder,
    stack: recurrent.Stack,
    x: Value,
    lengths: Value | None,
    state: recurrent.State,
) -> list[Value]:
    """LSTM, GRU and RNN end the process if they meet an empty batch, so that gets a row of zeros."""
    if not stack.is_native or lengths is not None:
        return plain(g, stack, x, lengths, state)
    filler = algebra.maximum(1 - x.sizes[1], 0)
    x, *state = (pad(g, part, [0, 0, 0, filler]) for part in (x, *state))
    return [pad(g, part, [0, 0, 0, -filler]) for part in plain(g, stack, x, lengths, state)]


@workaround(reductions.reduce_unranked)
def in_reductions(
    plain: Callable[..., Value], g: Builder, op: str, x: Value, axes: Sequence[int] | None, keepdim: bool
) -> Value:
    """A negative axis of an empty tensor is not reduced. Where axes are an input, they are counted from the front."""
    if not axes or min(axes) >= 0 or schemas.has_attribute(op, g.opset, "axes"):
        return plain(g, op, x, axes, keepdim)
    rank = g.rank(x)
    return g.reduce(op, x, [rank + axis if axis < 0 else axis for axis in axes], keepdim)


@workaround(products.matrix_product)
def in_broadcast_products(plain: Callable[..., Value], g: Builder, a: Value, b: Value) -> Value:
    """Where `a` is broadcast over a batch and the inner size is 0, MatMul leaves the result unset."""
    product = plain(g, a, b)
    if b.shape is not None and (b.rank < 3 or (a.shape is not None and a.shape[:-2] == b.shape[:-2])):
        return product
    inner = g.size(a, -1)
    if algebra.least(inner) > 0 or inner in (product.shape or ()):
        return product
    return g.Where(algebra.eq(inner, 0), 0, product)


@workaround(products.matrix_product)
def in_broadcast_batches(plain: Callable[..., Value], g: Builder, a: Value, b: Value) -> Value:
    """MatMul does not broadcast over an empty batch, so that is reshaped to one matrix without rows or columns."""
    shape = products.product_shape(a, b)
    if shape is None or b.rank < 3:
        return plain(g, a, b)

    def folded(x: Value, other: Value, free_axis: int) -> Value:
        batch = x.sizes[:-2]
        facing = ((1,) * len(batch) + other.sizes[:-2])[-len(batch) :]
        if all(size == theirs or algebra.least(size) > 0 for size, theirs in zip(batch, facing)):
            return x
        is_empty = algebra.eq(algebra.prod(batch), 0)
        sizes = [*(algebra.where(is_empty, 1, size) for size in batch), *x.sizes[-2:]]
        sizes[free_axis] = algebra.where(is_empty, 0, sizes[free_axis])
        return g.reshape(x, sizes)

    return g.reshape(plain(g, folded(a, b, -2), folded(b, a, -1)), shape)


@workaround(layers.normalise)
def in_norms(
    plain: Callable[..., Value],
    g: Builder,
    centred: bool,
    x: Value,
    sizes: Sequence[Size],
    weight: Value,
    bias: Value | None,
    eps: float,
) -> Value:
    """The norms refuse fewer than two elements."""
    if algebra.least(algebra.prod(sizes)) > 1:
        return plain(g, centred, x, sizes, weight, bias, eps)
    return layers.spelled_norm(g, centred, x, sizes, weight, bias, eps)


@workaround("InstanceNormalization")
def in_instance_norms(plain: Callable[..., Value], g: Builder, x: Value, *parameters: Value, epsilon: float) -> Value:
    """Channels without elements end the process, so they become an empty batch."""
    if x.shape is None or all(algebra.least(size) > 0 for size in x.sizes[2:]):
        return plain(g, x, *parameters, epsilon=epsilon)
    batch, channels, *spatial = x.sizes
    rows = algebra.where(algebra.eq(algebra.prod(spatial), 0), 0, batch)
    filled = g.reshape(x, [rows, channels, *(algebra.maximum(size, 1) for size in spatial)])
    return g.reshape(plain(g, filled, *parameters, epsilon=epsilon), x.sizes)
