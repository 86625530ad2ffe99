"""The kernels of `torch.ao`'s static quantisation, each as a float operator whose result is rounded to a grid."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from exporter.quantized import tracing
from exporter.quantized.calls import substitute
from exporter.quantized.tensor import Grid, Quantized, lifted
from exporter.quantized.tensor_functions import grid_of_result, written
from exporter.quantized.weights import Packed, Weight, affine, level_dtype, unpacked

Unrounded = tuple[Tensor, Grid]
"""A kernel's result in floats, and the grid that it is rounded to."""
Kernel = Callable[..., Unrounded]
_NO_STUB = "Give the model float inputs, and put a QuantStub before that layer."


@substitute("quantize_per_tensor")
def quantize_per_tensor(input: Tensor, scale: Tensor | float, zero_point: Tensor | int, dtype: torch.dtype) -> Tensor:
    if not isinstance(input, Tensor):
        tracing.refuse("quantize_per_tensor of a list", "Quantise each tensor by itself.")
    return Quantized.rounded(input, Grid.of(scale, zero_point, level_dtype(dtype)))


@substitute("quantize_per_channel")
def quantize_per_channel(input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
    if zero_points.is_floating_point():
        tracing.refuse("quantize_per_channel with zero points that are not integers")
    return Quantized.rounded(input, Grid.of(scales, zero_points, level_dtype(dtype), axis))


@substitute("dequantize")
def dequantize(x: Tensor | Sequence[Tensor]) -> Tensor | list[Tensor]:
    if not isinstance(x, Tensor):
        return [each.dequantize() for each in x]
    return x.operand() if isinstance(x, Quantized) else x.float()


@substitute("int_repr")
def int_repr(x: Quantized) -> Tensor:
    return x.grid.levels(x.floats)


substitute("q_scale")(lambda x: x.grid.scale.item())
substitute("q_zero_point")(lambda x: x.grid.zero.item())
substitute("linear_unpack conv1d_unpack conv2d_unpack conv3d_unpack", "quantized")(
    lambda packed: tracing.once(packed, "tensors", packed.unpack)
)


def _kernel(names: str) -> Callable[[Kernel], Kernel]:
    """Registers these operators, and each one's fusion with ReLU."""

    def register(kernel: Kernel) -> Kernel:
        def call(name: str, has_relu: bool, *args: object, **kwargs: object) -> Quantized:
            if not any(isinstance(arg, Quantized | list | tuple) for arg in args):
                tracing.refuse(f"quantized.{name} of a tensor that the model has not quantised", _NO_STUB)
            floats, grid = kernel(*args, **kwargs)
            return Quantized.rounded(floats.relu() if has_relu else floats, grid)

        for name in names.split():
            substitute(name, "quantized")(functools.partial(call, name, False))
            substitute(f"{name}_relu", "quantized")(functools.partial(call, name, True))
        return kernel

    return register


def _grid(x: Quantized, scale: Tensor | float, zero: Tensor | int) -> Grid:
    return Grid.of(scale, zero, x.grid.zero.dtype)


@_kernel("linear")
def linear(x: Quantized, packed: Packed, scale: float, zero: int) -> Unrounded:
    if x.dim() == 2:
        return functional.linear(x.operand(), *unpacked(packed)), _grid(x, scale, zero)
    return affine(x.operand(), *unpacked(packed, Weight.transposed)), _grid(x, scale, zero)


@_kernel("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
def convolution(x: Quantized, packed: Packed, scale: float, zero: int) -> Unrounded:
    rank = x.dim() - 2
    weight, bias = unpacked(packed, Weight.without_height if rank == 1 else None)
    stride, padding, dilation = packed.stride()[-rank:], packed.padding()[-rank:], packed.dilation()[-rank:]
    groups = packed.groups()
    if packed.transpose():
        settings = (stride, padding, packed.output_padding()[-rank:], groups, dilation)
        return getattr(torch, f"conv_transpose{rank}d")(x.operand(), weight, bias, *settings), _grid(x, scale, zero)
    result = getattr(torch, f"conv{rank}d")(x.operand(), weight, bias, stride, padding, dilation, groups)
    return result, _grid(x, scale, zero)


def _arithmetic(name: str, compute: Callable[[Tensor, Tensor | float], Tensor]) -> None:
    @_kernel(f"{name} {name}_scalar")
    def kernel(
        a: Quantized | float, b: Quantized | float, scale: float | None = None, zero_point: int = 0
    ) -> Unrounded:
        x, other = (a, b) if isinstance(a, Quantized) else (b, a)
        assert isinstance(x, Quantized)
        if isinstance(other, Quantized) and scale is not None:
            return compute(x.operand(), other.operand()), _grid(x, scale, zero_point)
        number = float(other)
        grid = grid_of_result(lambda probe: getattr(torch.ops.quantized, name)(probe, number), x)
        if name == "add":  # PyTorch adds a whole number of levels
            number = round(number / float(x.grid.scale)) * float(x.grid.scale)
        return compute(x.operand(), number), grid


_arithmetic("add", operator.add)
_arithmetic("mul", operator.mul)


@_kernel("matmul")
def matmul(a: Quantized, b: Quantized, scale: float, zero_point: int) -> Unrounded:
    return a.operand() @ b.operand(), _grid(a, scale, zero_point)


@_kernel("cat")
def cat(parts: Sequence[Quantized], dim: int, scale: float | None, zero_point: int | None) -> Unrounded:
    first = lifted(parts[0])
    assert isinstance(first, Quantized)
    scale_or_first = first.grid.scale if scale is None else scale
    grid = _grid(first, scale_or_first, first.grid.zero if zero_point is None else zero_point)
    return torch.cat([part.dequantize() for part in parts], dim), grid


@_kernel("batch_norm batch_norm1d batch_norm2d batch_norm3d")
def batch_norm(
    x: Quantized, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float, scale: float, zero: int
) -> Unrounded:
    return functional.batch_norm(x.operand(), mean, variance, weight, bias, eps=eps), _grid(x, scale, zero)


@_kernel("layer_norm")
def layer_norm(
    x: Quantized,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    output_scale: float,
    output_zero_point: int,
) -> Unrounded:
    result = functional.layer_norm(x.operand(), normalized_shape, weight, bias, eps)
    return result, _grid(x, output_scale, output_zero_point)


@_kernel("group_norm")
def group_norm(
    x: Quantized, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, scale: float, zero: int
) -> Unrounded:
    return functional.group_norm(x.operand(), groups, weight, bias, eps), _grid(x, scale, zero)


@_kernel("instance_norm")
def instance_norm(
    x: Quantized, weight: Tensor | None, bias: Tensor | None, eps: float, scale: float, zero: int
) -> Unrounded:
    return functional.instance_norm(x.operand(), weight=weight, bias=bias, eps=eps), _grid(x, scale, zero)


@_kernel("hardswish")
def hardswish(x: Quantized, scale: float, zero: int) -> Unrounded:
    return functional.hardswish(x.operand()), _grid(x, scale, zero)


@_kernel("sigmoid")
def sigmoid(x: Quantized, scale: float, zero: int) -> Unrounded:
    return x.operand().sigmoid(), _grid(x, scale, zero)


@_kernel("softmax")
def softmax(x: Quantized, dim: int, scale: float, zero: int) -> Unrounded:
    return x.operand().softmax(dim), _grid(x, scale, zero)


@_kernel("elu")
def elu(x: Quantized, scale: float, zero: int, alpha: float = 1) -> Unrounded:
    return functional.elu(x.operand(), alpha), _grid(x, scale, zero)


@_kernel("celu")
def celu(x: Quantized, scale: float, zero: int, alpha: float = 1) -> Unrounded:
    return functional.celu(x.operand(), alpha), _grid(x, scale, zero)


@_kernel("leaky_relu")
def leaky_relu(x: Quantized, slope: float, inplace: bool, scale: float, zero: int) -> Unrounded:
    """PyTorch's kernel ignores `inplace`."""
    return functional.leaky_relu(x.operand(), slope), _grid(x, scale, zero)


@substitute("relu6", "quantized")
def relu6(x: Quantized, inplace: bool = False) -> Quantized:
    result = Quantized.rounded(functional.relu6(x.operand()), x.grid)
    return written(x, result) if inplace else result
