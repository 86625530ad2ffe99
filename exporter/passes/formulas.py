"""Gelu and normalisations that a model spells out in arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from numpy.polynomial import Polynomial

from exporter.ir.graph import Arg, Value
from exporter.passes.matching import has_type_of, number, operands, scaled
from exporter.passes.rewriter import Rewriter, aten, rule
from shape_inference import Shape
from shape_inference.axes import wrap_axis

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
"""Without float64, for which the fused operators keep statistics and constants in float32."""
_GELU_ARGUMENTS: dict[str, tuple[str, list[float]]] = {
    "erf": ("none", [0, math.sqrt(0.5)]),
    "tanh": ("tanh", [0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)]),
}
_CONSTANT_PRECISION = 5e-6
_DEEPEST_POLYNOMIAL = 6


@rule("mul div")
def fuse_gelu(r: Rewriter, out: Value) -> Value | None:
    """0.5 * x * (1 + erf(x / sqrt(2))) -> gelu(x), and its approximation by tanh, in any order of the factors."""
    if out.dtype not in _FLOATS:
        return None
    outer, product = scaled(r, out)
    for a, b in operands(r, product, "mul"):
        if has_type_of(a, out) and isinstance(b, Value):
            (first, x), (second, gate) = scaled(r, a), scaled(r, b)
            if outer * first * second == 0.5 and (approximation := _gelu_approximation(r, gate, x)):
                return r.emit(aten.gelu.default, x, approximation)
    return None


def _gelu_approximation(r: Rewriter, gate: Value, x: Value) -> str | None:
    """The `approximate` argument of the gelu that is `0.5 * x * gate`, if there is one."""
    for one, curve in operands(r, gate, "add"):
        match r.producer(curve):
            case ("erf" | "tanh" as name, argument) if number(one) == 1:
                approximation, wanted = _GELU_ARGUMENTS[name]
                found = _polynomial(r, argument, x, _DEEPEST_POLYNOMIAL)
                if found is not None and _are_close(found.coef.real.tolist(), wanted):
                    return approximation
    return None


def _polynomial(r: Rewriter, y: Arg, x: Value, depth: int) -> Polynomial | None:
    """`y` as a polynomial in `x`, or None."""
    if y is x:
        return Polynomial([0, 1])
    if (constant := number(y)) is not None:
        return Polynomial([constant])
    if depth == 0:
        return None
    match r.producer(y):
        case ("mul" | "div" | "pow.Tensor_Scalar" as name, a, b) | ("add" as name, a, b, 1):
            left, right = (_polynomial(r, each, x, depth - 1) for each in (a, b))
        case _:
            return None
    if left is None or right is None:
        return None
    if name == "add":
        return left + right
    if name == "mul":
        return left * right
    if name == "div":
        divisor = number(b)
        return left / divisor if divisor else None
    return left ** int(b) if b in (2, 3) else None


def _are_close(found: list[float], wanted: list[float]) -> bool:
    return len(found) == len(wanted) and all(
        math.isclose(a, b, rel_tol=_CONSTANT_PRECISION) for a, b in zip(found, wanted)
    )


@rule("mul div")
def fuse_norm(r: Rewriter, out: Value) -> Value | None:
    """x * rsqrt(mean(x * x) + eps) -> rms_norm(x); where x is y - mean(y), layer_norm(y)."""
    if out.dtype not in _FLOATS:
        return None
    match r.producer(out):
        case ("div", x, divisor):
            candidates = [(x, _root_of(r, divisor, "sqrt"))]
        case ("mul", a, b):
            candidates = [(a, _root_of(r, b, "rsqrt")), (b, _root_of(r, a, "rsqrt"))]
        case _:
            return None
    for x, radicand in candidates:
        for spread, added in operands(r, radicand, "add"):
            eps = number(added)
            if isinstance(x, Value) and eps is not None and eps > 0 and (fused := _norm(r, out, x, spread, float(eps))):
                return fused
    return None


def _root_of(r: Rewriter, x: Arg, wanted: str) -> Value | None:
    """What `x` is the "sqrt" or the "rsqrt" of."""
    match r.producer(x):
        case (name, inner) if name == wanted:
            return inner
        case ("pow.Tensor_Scalar", inner, power) if power == (0.5 if wanted == "sqrt" else -0.5):
            return inner
        case ("reciprocal", inner) if wanted == "rsqrt":
            return _root_of(r, inner, "sqrt")
    return None


def _norm(r: Rewriter, out: Value, x: Value, spread: Arg, eps: float) -> Value | None:
    """`out`, which is `x / sqrt(spread + eps)`, as one operator."""
    source, centred_over = _uncentred(r, x)
    match r.producer(spread):
        case ("mean.dim", squares, axes, True, None):
            base = _base_of_square(r, squares)
            if not has_type_of(base, out) or not (sizes := _trailing(base, axes)):
                return None
            if base is x and sizes == centred_over:
                return (
                    r.emit(aten.layer_norm.default, source, sizes, None, None, eps)
                    if has_type_of(source, out)
                    else None
                )
            if base is x or _is_widened(r, base, x):
                return r.emit(aten.rms_norm.default, base, sizes, None, eps)
        case ("var.correction", y, axes, 0, True) | ("var.dim", y, axes, False, True) if y is source:
            if has_type_of(source, out) and centred_over and _trailing(source, axes) == centred_over:
                return r.emit(aten.layer_norm.default, source, centred_over, None, None, eps)
    return None


def _uncentred(r: Rewriter, x: Arg) -> tuple[Value | None, Shape]:
    """If `x` is y - mean(y): y, and the sizes that the mean is taken over."""
    match r.producer(x):
        case ("sub", y, mean, 1):
            match r.producer(mean):
                case ("mean.dim", averaged, axes, True, None) if averaged is y:
                    return y, _trailing(y, axes)
    return None, ()


def _base_of_square(r: Rewriter, x: Arg) -> Value | None:
    match r.producer(x):
        case ("pow.Tensor_Scalar", base, 2) | ("square", base):
            return base
        case ("mul", base, other) if base is other:
            return base
    return None


def _trailing(x: Value, axes: Sequence[int] | None) -> Shape:
    """The sizes of these axes if they are the last ones, constant and not 0; otherwise none."""
    sizes = x.sizes
    first = len(sizes) - len(axes or ())
    if not axes or first < 0 or sorted(wrap_axis(axis, len(sizes)) for axis in axes) != list(range(first, len(sizes))):
        return ()
    return sizes[first:] if all(isinstance(size, int) and size for size in sizes[first:]) else ()


def _is_widened(r: Rewriter, wide: Value, x: Value) -> bool:
    return r.producer(wide)[:2] == ("_to_copy", x) and wide.dtype == torch.float32 and x.dtype in _FLOATS


@rule("mul add")
def absorb_affine(r: Rewriter, out: Value) -> Value | None:
    """layer_norm(x) * weight + bias -> layer_norm(x, weight, bias)"""
    name = r.producer(out)[0]
    for normed, other in operands(r, out, name):
        if not has_type_of(normed, out) or not isinstance(other, Value):
            continue
        match r.producer(normed):
            case ("rms_norm" | "layer_norm" as norm, x, sizes, weight, *rest) if has_type_of(x, out):
                unbiased = norm == "rms_norm" or rest[0] is None
                if other.type == (x.dtype, sizes) and unbiased and r.used_once(normed):
                    if name == "mul" and weight is None:
                        return r.emit(r.operator(normed), x, sizes, other, *rest)
                    if name == "add" and norm == "layer_norm":
                        return r.emit(r.operator(normed), x, sizes, weight, other, *rest[1:])
    return None


@rule("_to_copy")
def drop_widening(r: Rewriter, out: Value) -> Value | None:
    """rms_norm(x.float()).half() -> rms_norm(x), which works in float32 by itself."""
    normed = r.producer(out)[1]
    match r.producer(normed):
        case ("rms_norm", wide, sizes, None, float() as eps) if r.used_once(normed) and r.producer(wide):
            x = r.producer(wide)[1]
            if has_type_of(x, out) and _is_widened(r, wide, x):
                return r.emit(aten.rms_norm.default, x, sizes, None, eps)
    return None
