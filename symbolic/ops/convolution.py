"""Convolutions, plain and transposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shape_inference import Expr, Size
from shape_inference.windows import Window, convolution_windows, per_axis
from symbolic.builder import Builder
from symbolic.ops.padding import pad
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
    along, amounts = _separate_padding(convolution_windows(weight.sizes, stride, padding, dilation))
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
    # `output_padding` must be less than a stride, so whole strides are added to the input as zeros.
    strides, rests = zip(*map(divmod, per_axis(extra, len(along)), per_axis(stride, len(along))))
    x = pad(g, x, [amount for count in reversed(strides) for amount in (0, count)])
    along, amounts = _separate_padding(along)
    attributes = window_attributes(along) | {"output_padding": list(rests) if any(rests) else None}
    result = batched(g, x, len(along), lambda x: _in_groups(g, "ConvTranspose", x, weight, bias, groups, attributes))
    return pad(g, result, [-amount for amount in amounts])
