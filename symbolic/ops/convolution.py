"""Convolutions, plain and transposed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from shape_inference import Expr, Size, algebra
from shape_inference.windows import Window, convolution_windows, per_axis, slid
from symbolic.builder import Builder
from symbolic.kernels import is_narrowed
from symbolic.ops.movement import permute
from symbolic.ops.ordering import flip
from symbolic.ops.padding import pad
from symbolic.ops.products import matmul
from symbolic.registry import symbolic
from symbolic.values import Operand, Value


def batched(g: Builder, x: Value, spatial: int, apply: Callable[[Value], Value]) -> Value:
    """ONNX insists on a batch axis, which PyTorch lets one leave out."""
    if x.rank == spatial + 2:
        return apply(x)
    return g.Squeeze(apply(g.Unsqueeze(x, [0], shape=(1, *x.sizes))), [0])


def window_attributes(along: Sequence[Window]) -> dict[str, object]:
    kernel, strides, dilations, before, after = map(list, zip(*along))
    return {
        "kernel_shape": kernel if all(isinstance(size, int) for size in kernel) else None,
        "strides": strides,
        "dilations": dilations if set(dilations) != {1} else None,
        "pads": before + after,
    }


def _separate_padding(along: Sequence[Window]) -> tuple[list[Window], list[Size]]:
    """Padding that varies cannot be an attribute: the windows without it, and the amounts for `pad`."""
    amounts = [amount for window in reversed(along) for amount in (window.before, window.after)]
    if any(isinstance(amount, Expr) for amount in amounts):
        return [window._replace(before=0, after=0) for window in along], amounts
    return list(along), []


def _in_groups(
    g: Builder, op: str, x: Value, weight: Value, bias: Value | None, groups: Size, attributes: dict[str, object]
) -> Value:
    if isinstance(groups, int):
        return g.op(op, x, weight, bias, group=groups, **attributes)

    def body(group: Value) -> list[Operand]:
        def share(whole: Value | None, axis: int) -> Value | None:
            if whole is None:
                return None
            size = whole.sizes[axis] // groups
            start = g.item(group) * size
            return g.Slice(whole, [start], [start + size], [axis])

        return [True, g.op(op, share(x, 1), share(weight, 0), share(bias, 0), **attributes)]

    (stacked,) = g.loop(groups, True, [], body, scanned=1)
    channels = weight.sizes[0] if op == "Conv" else weight.sizes[1] * groups
    sizes = g.Concat(g.numbers([x.sizes[0], channels]), g.shape(stacked, 3), axis=0)
    return g.reshape(g.Transpose(stacked, perm=[1, 0, *range(2, x.rank + 1)]), sizes)


def _lacks_kernel(g: Builder, op: str, x: Value) -> bool:
    return not x.dtype.is_floating_point or is_narrowed(g, op, x.dtype)


def patches(g: Builder, x: Value, along: Sequence[Window]) -> Value:
    """(..., *spatial) as (..., *kernel, *places): what the windows read."""
    outer, count = x.sizes[: -len(along)], len(along)
    places = slid(x.sizes, along)[-count:]
    x = pad(g, x, [amount for window in reversed(along) for amount in (window.before, window.after)])
    for axis, window, size in reversed(list(zip(itertools.count(len(outer)), along, places))):
        taps = g.Unsqueeze(g.Range(0, window.span, window.dilation), [1])
        x = g.Gather(x, g.Add(taps, g.Range(0, size * window.stride, window.stride)), axis=axis)
    first, end = len(outer), len(outer) + 2 * count
    ordered = permute(g, x, [*range(first), *range(first, end, 2), *range(first + 1, end, 2)])
    return ordered.shaped((*outer, *(window.kernel for window in along), *places))


def _by_product(
    g: Builder, x: Value, weight: Value, bias: Value | None, along: Sequence[Window], groups: Size
) -> Value:
    """A convolution as the product of the weights with the patches of all samples side by side."""
    batch, _, *places = slid(x.sizes, along)
    channels, depth = weight.sizes[0], algebra.prod(weight.sizes[1:])
    area = algebra.prod(places)
    columns = permute(g, g.reshape(patches(g, x, along), [batch, groups * depth, area]), [1, 0, 2])
    rows = g.reshape(weight, [groups, channels // groups, depth])
    product = matmul(g, rows, g.reshape(columns, [groups, depth, batch * area]))
    result = permute(g, g.reshape(product, [channels, batch, *places]), [1, 0, *range(2, x.rank)])
    return result if bias is None else g.Add(result, g.reshape(bias, [channels] + [1] * len(along)))


def _transposed_by_product(
    g: Builder, x: Value, weight: Value, bias: Value | None, along: Sequence[Window], groups: Size, extra: Sequence[int]
) -> Value:
    """A convolution of the input, spaced out with zeros, with the kernel turned round."""
    inputs, outputs, *kernel = weight.sizes
    turned = flip(g, weight, range(2, weight.rank))
    turned = permute(g, g.reshape(turned, [groups, inputs // groups, outputs, algebra.prod(kernel)]), [0, 2, 1, 3])
    turned = g.reshape(turned, [groups * outputs, inputs // groups, *kernel])
    spaced = g.reshape(x, [*x.sizes[:2], *(part for size in x.sizes[2:] for part in (size, 1))])
    spaced = pad(g, spaced, [amount for window in reversed(along) for amount in (0, window.stride - 1, 0, 0)])
    spaced = g.reshape(spaced, [*x.sizes[:2], *(size * window.stride for size, window in zip(x.sizes[2:], along))])
    plain = [
        each._replace(stride=1, before=each.span - 1 - each.before, after=each.span - each.stride - each.after + added)
        for each, added in zip(along, extra)
    ]
    return _by_product(g, spaced, turned, bias, plain, groups)


@symbolic("conv1d conv2d conv3d")
def convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[Size] | str,
    dilation: Sequence[int],
    groups: Size,
) -> Value:
    along = convolution_windows(weight.sizes, stride, padding, dilation)
    if _lacks_kernel(g, "Conv", x):
        return batched(g, x, len(along), lambda x: _by_product(g, x, weight, bias, along, groups))
    along, amounts = _separate_padding(along)
    x, attributes = pad(g, x, amounts), window_attributes(along)
    return batched(g, x, len(along), lambda x: _in_groups(g, "Conv", x, weight, bias, groups, attributes))


@symbolic("conv_transpose1d conv_transpose2d conv_transpose3d")
def transposed_convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[Size],
    extra: Sequence[int],
    groups: Size,
    dilation: Sequence[int],
) -> Value:
    along = convolution_windows(weight.sizes, stride, padding, dilation)
    if _lacks_kernel(g, "ConvTranspose", x):
        added = per_axis(extra, len(along))
        return batched(g, x, len(along), lambda x: _transposed_by_product(g, x, weight, bias, along, groups, added))
    # `output_padding` must be less than a stride, so whole strides are added to the input as zeros.
    strides, rests = zip(*map(divmod, per_axis(extra, len(along)), per_axis(stride, len(along))))
    x = pad(g, x, [amount for count in reversed(strides) for amount in (0, count)])
    along, amounts = _separate_padding(along)
    attributes = window_attributes(along) | {"output_padding": list(rests) if any(rests) else None}
    result = batched(g, x, len(along), lambda x: _in_groups(g, "ConvTranspose", x, weight, bias, groups, attributes))
    return pad(g, result, [-amount for amount in amounts])
