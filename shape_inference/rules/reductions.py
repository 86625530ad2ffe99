"""Ops that reduce axes, or run along one."""

from __future__ import annotations

from typing import Any

from shape_inference.algebra import maximum
from shape_inference.axes import Dims, listed
from shape_inference.registry import shape_rule
from shape_inference.rules.elementwise import pointwise, same_shape
from shape_inference.rules.movement import full
from shape_inference.types import Unranked


@shape_rule(
    "sum.dim_IntList mean.dim prod.dim_int amax amin argmax argmin any.default any.dim all.default all.dim logsumexp"
)
def reduced(x: Any, dims: Dims = None, keepdim: bool = False) -> Any:
    axes = listed(dims)
    if axes is None and not keepdim:
        return ()
    if isinstance(x, Unranked):
        return Unranked(maximum(x.rank - len(axes), 0)) if axes and not keepdim else x
    gone = range(len(x)) if axes is None or not x else {axis % len(x) for axis in axes}
    return tuple(1 if axis in gone else size for axis, size in enumerate(x) if keepdim or axis not in gone)


@shape_rule("sum.default mean.default prod.default max.default min.default")
def reduced_to_scalar() -> Any:
    return ()


@shape_rule("any.dims all.dims")
def reduced_unless_no_axes(x: Any, dims: Dims, keepdim: bool) -> Any:
    return x if dims == () else reduced(x, dims, keepdim)


@shape_rule("max.dim min.dim")
def reduced_with_indices(x: Any, dim: int, keepdim: bool) -> list[Any]:
    return [reduced(x, dim, keepdim)] * 2


@shape_rule("var.correction")
def variance(x: Any, dims: Dims, correction: Any, keepdim: bool) -> Any:
    return reduced(x, dims, keepdim)


@shape_rule("linalg_vector_norm")
def vector_norm(x: Any, order: Any, dims: Dims, keepdim: bool) -> Any:
    return reduced(x, dims, keepdim)


@shape_rule("cummax cummin")
def running_with_indices(x: Any) -> list[Any]:
    return [x, x]


shape_rule("softmax _softmax log_softmax _log_softmax cumsum cumprod logcumsumexp _logcumsumexp")(same_shape)
shape_rule("hardswish log_sigmoid prelu")(same_shape)
shape_rule(
    "rsub floor_divide max.other min.other masked_fill isfinite __and__ __or__ __xor__ where.ScalarSelf "
    "where.ScalarOther where.Scalar hardtanh relu6 leaky_relu hardsigmoid softplus gelu silu square"
)(pointwise)
shape_rule("rand_like randn_like fake_quantize_per_tensor_affine fake_quantize_per_channel_affine")(same_shape)
shape_rule("rand randn")(full)
