"""NumPy's universal functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor

from exporter.numpy_bridge import array
from exporter.numpy_bridge.array import TracedArray, TracedScalar
from exporter.numpy_bridge.operands import is_traced, number_of, real_of, refuse, tensor_of, torch_dtype
from exporter.tracer.core.context import Context, handle
from exporter.tracer.proxies import numbers

Kernel = Callable[..., Tensor]


def _dividing(divide: Kernel) -> Kernel:
    """NumPy divides an integer by 0 to give 0."""

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return divide(a, b) if b.is_floating_point() else torch.where(b == 0, 0, divide(a, torch.where(b == 0, 1, b)))

    return kernel


_SAME_NAME = (
    "absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_not bitwise_or bitwise_xor "
    "ceil copysign cos cosh deg2rad divide exp exp2 expm1 float_power floor fmax fmin gcd heaviside hypot lcm log "
    "log10 log1p log2 logaddexp logaddexp2 matmul maximum minimum multiply negative positive rad2deg reciprocal sin "
    "sinh sqrt square subtract tan tanh trunc"
)
ARITHMETIC: dict[str, Kernel] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "conjugate": torch.conj_physical,
    "degrees": torch.rad2deg,
    "fabs": torch.abs,
    "floor_divide": _dividing(torch.floor_divide),
    "fmod": _dividing(torch.fmod),
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "power": torch.pow,
    "radians": torch.deg2rad,
    "remainder": _dividing(torch.remainder),
    "right_shift": torch.bitwise_right_shift,
    "rint": torch.round,
    "sign": lambda x: torch.where(x != x, x, x.sgn()),
}
"""Their operands are cast to the dtype of the result."""
TESTS: dict[str, Kernel] = {
    "equal": torch.eq,
    **{name: getattr(torch, name) for name in ("not_equal", "less", "less_equal", "greater", "greater_equal")},
    **{name: getattr(torch, name) for name in ("isnan", "isinf", "isfinite", "signbit")},
    **{f"logical_{name}": getattr(torch, f"logical_{name}") for name in ("and", "or", "xor", "not")},
}
_REDUCTIONS: dict[str, array.Function] = {
    "add.reduce": numpy.sum,
    "add.accumulate": numpy.cumsum,
    "multiply.reduce": numpy.prod,
    "multiply.accumulate": numpy.cumprod,
    "maximum.reduce": numpy.max,
    "minimum.reduce": numpy.min,
    "logical_and.reduce": numpy.all,
    "logical_or.reduce": numpy.any,
}
_NARROW_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32)


def common_dtype(ctx: Context, *operands: object) -> torch.dtype:
    """That in which NumPy compares them. Integers are compared by their values, whatever their types."""
    reals = [numpy.asarray(x) if isinstance(x, list | tuple) else x for x in real_of(ctx, operands)]
    dtype = numpy.result_type(*reals)
    return torch.int64 if dtype.kind in "iu" else torch_dtype(dtype)


def call(ufunc: numpy.ufunc, method: str, *inputs: Any, out: tuple[object, ...] | None = None, **options: Any) -> Any:
    name = ufunc.__name__
    if (reduction := _REDUCTIONS.get(f"{name}.{method}")) is not None:
        return array.call(reduction, *inputs, **{"axis": 0, "out": out and out[0], **options})
    if method == "outer":
        a, b = map(tensor_of, inputs)
        inputs, method = (TracedArray(a[(..., *[None] * b.dim())]), TracedArray(b)), "__call__"
    where = options.pop("where", True)
    if method != "__call__" or (name not in ARITHMETIC and name not in TESTS) or options.keys() - {"dtype", "casting"}:
        refuse(f"numpy.{name}" if method == "__call__" else f"numpy.{name}.{method}")
    if any(isinstance(x, Tensor) for x in inputs) and any(isinstance(x, TracedScalar) for x in inputs):
        return _in_pytorch(name, inputs)
    if sum(isinstance(x, numpy.ndarray | Tensor) for x in inputs) > 1:
        array.refuse_if_caught(f"numpy.{name}", inputs, ValueError)
    real = handle(array.in_numpy, ufunc, inputs, options)
    result = array.like(real, _computed(name, torch_dtype(real.dtype), inputs), f"numpy.{name}")
    if out is None:
        return tensor_of(result) if any(isinstance(x, Tensor) for x in inputs) else result
    if not numpy.can_cast(real.dtype, out[0].dtype, options.get("casting", "same_kind")):  # type: ignore[attr-defined]
        raise TypeError(f"Cannot cast ufunc {name!r} output from {real.dtype!r} with casting rule 'same_kind'")
    return array.written(out[0], result if where is True else numpy.where(where, result, out[0]))  # type: ignore[call-overload]


def _in_pytorch(name: str, inputs: tuple[object, ...]) -> Tensor:
    """Beside a tensor, one of NumPy's scalars counts as a Python number."""
    numbers_or_tensors = [x if isinstance(x, Tensor) else number_of(x) for x in inputs]
    dtype = torch.result_type(*(x if isinstance(x, Tensor) else numbers.eager_type(x)(1) for x in numbers_or_tensors))
    return (ARITHMETIC | TESTS)[name](*(tensor_of(x, dtype) for x in inputs))


def _computed(name: str, dtype: torch.dtype, inputs: tuple[Any, ...]) -> Tensor:
    if name in TESTS:
        common = handle(common_dtype, *inputs)
        return TESTS[name](*(tensor_of(x, common) for x in inputs))
    if name == "absolute" or (name in ("floor", "ceil", "trunc") and not dtype.is_floating_point):
        return ARITHMETIC[name](tensor_of(inputs[0]))
    if numpy.__version__ < "2" and dtype in _NARROW_INTEGERS and any(map(_is_varying_scalar, inputs)):
        refuse(f"numpy.{name} of NumPy 1, whose dtype depends on the value of that scalar")
    if name == "power" and type(inputs[1]) in (int, float):
        return tensor_of(inputs[0], dtype) ** inputs[1]
    return ARITHMETIC[name](*(tensor_of(x, dtype) for x in inputs))


def _is_varying_scalar(x: object) -> bool:
    return is_traced(x) and tensor_of(x).dim() == 0
