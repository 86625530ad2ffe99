"""Pointwise ops that are a short formula over others."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from symbolic.decompositions.floats import as_tensor, formula
from symbolic.kernels import working_dtype
from symbolic.registry import decomposition

aten = torch.ops.aten


def _in_common_dtype(*tensors: Tensor) -> list[Tensor]:
    dtype = tensors[0].dtype
    for x in tensors[1:]:
        dtype = torch.promote_types(dtype, x.dtype)
    return [x.to(working_dtype(dtype)) for x in tensors]


@decomposition("addcmul")
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: float) -> Tensor:
    x, a, b = _in_common_dtype(x, a, b)
    return x + (a if type(value) is int and value == 1 else value * a) * b


@formula("addcdiv")
def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: float) -> Tensor:
    return x + value * a / b


@formula("lerp")
def lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """Measured from the nearer end, so that both ends are met exactly."""
    early = weight.abs() < 0.5
    return torch.where(early, start, end) + torch.where(early, weight, weight - 1) * (end - start)


@formula("deg2rad")
def deg2rad(x: Tensor) -> Tensor:
    return x * (math.pi / 180)


@formula("rad2deg")
def rad2deg(x: Tensor) -> Tensor:
    return x * (180 / math.pi)


@formula("frac")
def frac(x: Tensor) -> Tensor:
    return x - x.trunc()


@formula("signbit")
def signbit(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0)


@formula("copysign.Tensor copysign.Scalar")
def copysign(x: Tensor, sign: Tensor) -> Tensor:
    return x.abs() * (1 - 2 * signbit(sign).to(x.dtype))


@formula("atan2.default")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    height, width = y.abs(), x.abs()
    acute = torch.where(height == width, (height > 0).to(y.dtype), height / width).atan()
    return copysign(torch.where(signbit(x), math.pi - acute, acute), y)


@formula("hypot")
def hypot(a: Tensor, b: Tensor) -> Tensor:
    longer, shorter = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    scaled = longer * (1 + torch.where(longer == 0, 0, shorter / longer).square()).sqrt()
    return torch.where(a.isinf() | b.isinf(), math.inf, scaled)


@formula("logaddexp2")
def logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    return torch.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)


@formula("xlogy")
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x == 0) & ~y.isnan(), 0, x * y.log())


@formula("special_xlog1py")
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x == 0) & ~y.isnan(), 0, x * y.log1p())


@formula("special_entr")
def entr(x: Tensor) -> Tensor:
    return torch.where(x < 0, -math.inf, -xlogy(x, x))


@formula("logit")
def logit(x: Tensor, eps: float | None) -> Tensor:
    if eps is not None and eps >= 0:
        x = torch.where(x < eps, eps, x.clamp(max=1 - eps))
    return (x / (1 - x)).log()


@formula("special_spherical_bessel_j0")
def spherical_bessel_j0(x: Tensor) -> Tensor:
    return torch.where(x == 0, 1, torch.where(x.isinf(), 0, x.sin() / x))


@formula("sinc")
def sinc(x: Tensor) -> Tensor:
    return torch.where(x == 0, 1, (math.pi * x).sin() / (math.pi * x))


@decomposition("heaviside")
def heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return torch.where(x == 0, at_zero, x > 0)


@decomposition("fmax")
def fmax(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a >= b) | b.isnan(), a, b)


@decomposition("fmin")
def fmin(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a <= b) | b.isnan(), a, b)


@decomposition("isposinf")
def isposinf(x: Tensor) -> Tensor:
    return x == math.inf


@decomposition("isneginf")
def isneginf(x: Tensor) -> Tensor:
    return x == -math.inf


@decomposition("nan_to_num")
def nan_to_num(x: Tensor, nan: float | None, posinf: float | None, neginf: float | None) -> Tensor:
    if not x.is_floating_point():
        return NotImplemented if x.is_complex() else x
    largest = torch.finfo(x.dtype).max
    if posinf is None and neginf is None:
        finite = x.clamp(-largest, largest)
    else:
        finite = torch.where(x == math.inf, largest if posinf is None else posinf, x)
        finite = torch.where(x == -math.inf, -largest if neginf is None else neginf, finite)
    return torch.where(x.isnan(), 0 if nan is None else nan, finite)


@decomposition("isclose")
def isclose(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    same = (a == b) | (a.isnan() & b.isnan()) if equal_nan else a == b
    if not (a.is_floating_point() or a.is_complex()):
        a, b = a.float(), b.float()
    error = (a - b).abs()
    return same | (error.isfinite() & (error <= atol + (rtol * b).abs()))


@decomposition("allclose")
def allclose(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> torch.types.Number:
    return isclose(a, b, rtol, atol, equal_nan).all().item()


@decomposition("equal")
def equal(a: Tensor, b: Tensor) -> torch.types.Number:
    return a.shape == b.shape and (a == b).all().item()


@decomposition("gcd")
def gcd(a: Tensor, b: Tensor) -> Tensor:
    a, b = (a + 0 * b).abs(), (b + 0 * a).abs()
    while b.any():
        done = b == 0
        a, b = torch.where(done, a, b), a % torch.where(done, 1, b)
    return a


@decomposition("lcm")
def lcm(a: Tensor, b: Tensor) -> Tensor:
    divisor = gcd(a, b)
    return (a // torch.where(divisor == 0, 1, divisor) * b).abs()


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In two steps, as the power alone may overflow."""
    half = (exponent / 2).floor()
    return x * half.exp2() * (exponent - half).exp2()


@formula("ldexp.Tensor")
def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    return x * exponent.exp2()


@formula("frexp.Tensor", torch.float64)
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    ordinary = x.isfinite() & (x != 0)
    exponent = torch.where(ordinary, x.abs().log2().round(), 0)
    exponent = exponent + (ordinary & (_times_power_of_two(x.abs(), -exponent) >= 1))
    return _times_power_of_two(x, -exponent), exponent


@decomposition("nextafter")
def nextafter(x: Tensor, towards: Tensor) -> Tensor:
    dtype = torch.result_type(x, towards)
    info = torch.finfo(dtype)
    x, towards = x.to(dtype).double(), towards.to(dtype).double()
    mantissa, exponent = frexp(x)
    up = towards > x
    into_finer = (mantissa.abs() == 0.5) & (up == (x < 0))
    gap = (exponent - 1 - into_finer.double()).exp2() * (x != 0)
    moved = x + gap.clamp(min=info.tiny) * info.eps * (2 * up.double() - 1)
    moved = torch.where(x.isinf(), x.clamp(-info.max, info.max), moved)
    return torch.where((x == towards) | towards.isnan(), towards, moved)


@decomposition("threshold")
def threshold(x: Tensor, limit: float, value: float) -> Tensor:
    return x.masked_fill(x <= as_tensor(limit, working_dtype(x.dtype), x.device), value)


@decomposition("hardshrink")
def hardshrink(x: Tensor, limit: float) -> Tensor:
    return x.masked_fill(x.abs() <= limit, 0)


@formula("softshrink")
def softshrink(x: Tensor, limit: float) -> Tensor:
    return x - x.clamp(-limit, limit)


@decomposition("selu")
def selu(x: Tensor) -> Tensor:
    return aten.elu(x, 1.6732632423543772, 1.0507009873554805)


@formula("glu")
def glu(x: Tensor, dim: int) -> Tensor:
    half = x.size(dim) // 2
    return x.narrow(dim, 0, half) * x.narrow(dim, half, half).sigmoid()


@decomposition("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    return x.softmax(dim, dtype).masked_fill((x == -math.inf).all(dim, keepdim=True), 0)
