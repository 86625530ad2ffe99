"""Complex tensors as their real and imaginary parts: moving them, and whatever is linear in them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from shape_inference import torch_private
from symbolic.registry import complex_decomposition, decomposition

aten = torch.ops.aten


def is_complex(x: object) -> bool:
    return x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex)


def parts(x: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of a tensor, of a number, or of each tensor in a list."""
    if isinstance(x, list):
        return tuple(map(list, zip(*map(parts, x))))  # type: ignore[return-value]
    if is_complex(x):
        return x.real, x.imag
    return x, torch.zeros_like(x) if isinstance(x, Tensor) else 0


def joined(real: Tensor, imag: Tensor) -> Tensor:
    dtype = torch.promote_types(real.dtype, imag.dtype)
    return torch.complex(real.to(dtype), imag.to(dtype))


def _call(name: str, args: Sequence[object]) -> Tensor:
    """An operator on arguments in schema order, with real dtypes in place of complex ones."""
    packet, _, overload = name.partition(".")
    op = getattr(getattr(aten, packet), overload or "default")
    real = [arg.to_real() if isinstance(arg, torch.dtype) else arg for arg in args]
    return op(**{argument.name: arg for argument, arg in zip(torch_private.schema(op).arguments, real)})


def _register(names: str, function: Callable[..., Tensor], *settings: object) -> None:
    for name in names.split():
        complex_decomposition(name if "." in name else f"{name}.default")(functools.partial(function, name, *settings))


def _part_by_part(name: str, data: tuple[int, ...], *args: object) -> Tensor:
    """For an operator that is linear in the arguments at `data`, taken together. The others must be real."""
    if any(is_complex(arg) for i, arg in enumerate(args) if i not in data):
        return NotImplemented
    sides = zip(*(parts(arg) if i in data else (arg, arg) for i, arg in enumerate(args)))
    return joined(*(_call(name, side) for side in sides))


for _data, _names in {
    (0,): """reshape flatten.using_ints permute transpose.int unsqueeze squeeze squeeze.dim squeeze.dims expand
        select.int slice.Tensor narrow diagonal unfold cat stack repeat flip roll tril triu diag_embed index.Tensor
        index_select gather take masked_select repeat_interleave.self_int repeat_interleave.self_Tensor neg sum
        sum.dim_IntList mean mean.dim cumsum trace scalar_tensor reflection_pad1d reflection_pad2d reflection_pad3d
        replication_pad1d replication_pad2d replication_pad3d pixel_shuffle pixel_unshuffle im2col col2im""",
    (1,): "full",
    (0, 1): """copy slice_scatter select_scatter diagonal_scatter add.Tensor add.Scalar sub.Tensor sub.Scalar
        rsub.Tensor rsub.Scalar linspace""",
    (0, 2): "index_put put masked_fill.Scalar masked_fill.Tensor masked_scatter constant_pad_nd",
    (0, 3): """scatter.src scatter.value scatter_add index_add index_copy index_fill.int_Scalar
        index_fill.int_Tensor""",
    (1, 2): "where.self where.Scalar where.ScalarSelf where.ScalarOther",
}.items():
    _register(_names, _part_by_part, _data)


def multilinear(function: Callable[..., Tensor], *operands: Tensor | complex) -> Tensor:
    """A function that is linear in each operand, multiplied out over the parts of those that are complex."""
    choices = [enumerate(parts(x) if is_complex(x) else [x]) for x in operands]
    sums: dict[int, Tensor] = {}
    for choice in itertools.product(*choices):
        power, term = sum(index for index, _ in choice), function(*(part for _, part in choice))
        if power % 2 in sums:
            term = sums[power % 2] - term if power % 4 > 1 else sums[power % 2] + term
        sums[power % 2] = term
    return joined(sums[0], sums[1])


def _product(name: str, a: Tensor | complex, b: Tensor | complex, *rest: object) -> Tensor:
    return multilinear(lambda *pair: _call(name, (*pair, *rest)), a, b)


def _layer(name: str, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: object) -> Tensor:
    product = _product(name, x, weight, None, *rest)
    return product if bias is None else product + bias.reshape(-1, *[1] * (weight.dim() - 2))


def _accumulated(
    multiply: Callable[[Tensor, Tensor], Tensor], base: Tensor, a: Tensor, b: Tensor, beta: complex, alpha: complex
) -> Tensor:
    product = multiply(a, b)
    return alpha * product if beta == 0 else alpha * product + beta * base


_register("mul.Tensor mul.Scalar matmul mm bmm mv dot tensordot", _product)
_register("linear conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding", _layer)
_register("conv_transpose1d conv_transpose2d.input conv_transpose3d.input", _layer)
complex_decomposition("addmm.default addmv.default baddbmm.default")(functools.partial(_accumulated, operator.matmul))
complex_decomposition("addbmm.default")(functools.partial(_accumulated, lambda a, b: (a @ b).sum(0)))
complex_decomposition("addr.default")(functools.partial(_accumulated, lambda a, b: torch.outer(a, b)))


@complex_decomposition("einsum")
def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    return multilinear(functools.partial(torch.einsum, equation), *operands)


@complex_decomposition("vdot")
def vdot(a: Tensor, b: Tensor) -> Tensor:
    return torch.dot(a.conj(), b)


@complex_decomposition("expand_as")
def expand_as(x: Tensor, other: Tensor) -> Tensor:
    return x.expand(other.shape)


@complex_decomposition("pad")
def pad(z: Tensor, sizes: Sequence[int], mode: str, value: float | None) -> Tensor:
    return joined(aten.pad(z.real, sizes, mode, value), aten.pad(z.imag, sizes, mode))


@complex_decomposition("_to_copy")
def convert(x: Tensor, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None) -> Tensor:
    dtype = dtype or x.dtype
    if dtype.is_complex:
        return joined(*(part.to(device, dtype.to_real()) for part in parts(x)))
    return (x != 0 if dtype == torch.bool else x.real).to(device, dtype, copy=True)


@complex_decomposition("_conj _conj_physical conj_physical")
def conjugate(z: Tensor | complex) -> Tensor:
    if isinstance(z, complex):  # a factor in a derivative
        return torch.tensor(z.conjugate(), dtype=torch.complex128)
    return torch.complex(z.real, -z.imag)


@decomposition("real")
def of_real_numbers(x: Tensor) -> Tensor:
    return NotImplemented if x.is_complex() else aten.alias(x)


@complex_decomposition("randn.default")
def randn(sizes: Sequence[int], dtype: torch.dtype, layout: torch.layout | None, device: torch.device | None) -> Tensor:
    return torch.view_as_complex(torch.randn(*sizes, 2, dtype=dtype.to_real(), device=device) * math.sqrt(0.5))


@complex_decomposition("randn_like.default")
def randn_like(
    x: Tensor, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None
) -> Tensor:
    return torch.randn(x.shape, dtype=dtype or x.dtype, device=device or x.device)
