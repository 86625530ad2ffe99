"""Gelu and normalisations that a model spells out in arithmetic."""

from __future__ import annotations

import math
from typing import Any

import torch
from numpy.polynomial import Polynomial

from exporter.ir.graph import Value
from exporter.passes.matching import number, operands, scaled
from exporter.passes.rewriter import Rewriter, aten, rule, shape_of

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
"""Without float64, for which the fused operators keep statistics and constants in float32."""
_GELU_ARGUMENTS = {
    "erf": ("none", [0, math.sqrt(0.5)]),
    "tanh": ("tanh", [0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)]),
}
_CONSTANT_PRECISION = 5e-6
_DEEPEST_POLYNOMIAL = 6


@rule("mul div")
def fuse_gelu(r: Rewriter, out: Value) -> Value | None:
    """0.5 * x * (1 + erf(x / sqrt(2))) -> gelu(x), and its approximation by tanh, in any order of the factors."""
    outer, product = scaled(r, out)
    for a, b in operands(r, product, "mul") if out.dtype in _FLOATS else ():
        (first, x), (second, gate) = scaled(r, a), scaled(r, b)
        for one, curve in operands(r, gate, "add") if outer * first * second == 0.5 else ():
            match r.made(curve):
                case ("erf" | "tanh" as name, argument) if number(one) == 1 and isinstance(x, Value):
                    approximation, wanted = _GELU_ARGUMENTS[name]
                    found = _polynomial(r, argument, x, _DEEPEST_POLYNOMIAL)
                    if found is not None and _are_close(found.coef.tolist(), wanted):
                        return r.emit(aten.gelu.default, x, approximation)
    return None


def _polynomial(r: Rewriter, y: Any, x: Value, depth: int) -> Any:
    """`y` as a polynomial in `x`, or None."""
    if y is x or number(y) is not None:
        return Polynomial([0, 1] if y is x else [number(y) or 0])
    match r.made(y) if depth else ():
        case ("mul" | "div" | "pow.Tensor_Scalar" as name, a, b) | ("add" as name, a, b, 1):
            left, right = (_polynomial(r, each, x, depth - 1) for each in (a, b))
            if left is None or right is None:
                return None
            if name in ("add", "mul"):
                return left + right if name == "add" else left * right
            if name == "div":
                return left / number(b) if number(b) else None
            return left ** int(b) if b in (2, 3) else None
    return None


def _are_close(found: list[float], wanted: list[Any]) -> bool:
    return len(found) == len(wanted) and all(
        math.isclose(a, b, rel_tol=_CONSTANT_PRECISION) for a, b in zip(found, wanted)
    )


@rule("mul div")
def fuse_norm(r: Rewriter, out: Value) -> Value | None:
    """x * rsqrt(mean(x * x) + eps) -> rms_norm(x); where x is y - mean(y), layer_norm(y)."""
    match r.made(out) if out.dtype in _FLOATS else ():
        case ("div", x, divisor):
            candidates = [(x, _root_of(r, divisor, "sqrt"))]
        case ("mul", a, b):
            candidates = [(a, _root_of(r, b, "rsqrt")), (b, _root_of(r, a, "rsqrt"))]
        case _:
            return None
    for x, radicand in candidates:
        for spread, eps in operands(r, radicand, "add"):
            if (number(eps) or 0) > 0 and (fused := _norm(r, x, spread, float(number(eps) or 0))):
                return fused
    return None


def _root_of(r: Rewriter, x: Any, wanted: str) -> Value | None:
    """What `x` is the "sqrt" or the "rsqrt" of."""
    match r.made(x):
        case (name, inner) if name == wanted:
            return inner
        case ("pow.Tensor_Scalar", inner, power) if power == (0.5 if wanted == "sqrt" else -0.5):
            return inner
        case ("reciprocal", inner) if wanted == "rsqrt":
            return _root_of(r, inner, "sqrt")
    return None


def _norm(r: Rewriter, x: Any, spread: Value, eps: float) -> Value | None:
    source, centred_over = _uncentred(r, x)
    match r.made(spread):
        case ("mean.dim", squares, axes, True, None) if (base := _base_of_square(r, squares)) is not None:
            sizes = _trailing(base, axes)
            if sizes and base is x and sizes != centred_over:
                return r.emit(aten.rms_norm.default, x, sizes, None, eps)
            if sizes and base is x:
                return r.emit(aten.layer_norm.default, source, sizes, None, None, eps)
            if sizes and _is_widened(r, base, x):
                return r.emit(aten.rms_norm.default, base, sizes, None, eps)
        case ("var.correction", y, axes, 0, True) | ("var.dim", y, axes, False, True) if y is source:
            if source and centred_over and _trailing(source, axes) == centred_over:
                return r.emit(aten.layer_norm.default, source, centred_over, None, None, eps)
    return None


def _uncentred(r: Rewriter, x: Any) -> tuple[Value | None, tuple[int, ...]]:
    """If `x` is y - mean(y): y, and the sizes that the mean is taken over."""
    match r.made(x):
        case ("sub", y, mean, 1):
            match r.made(mean):
                case ("mean.dim", averaged, axes, True, None) if averaged is y:
                    return y, _trailing(y, axes)
    return None, ()


def _base_of_square(r: Rewriter, x: Value) -> Value | None:
    match r.made(x):
        case ("pow.Tensor_Scalar", base, 2) | ("square", base):
            return base
        case ("mul", base, other) if base is other:
            return base
    return None


def _trailing(x: Value, axes: Any) -> tuple[Any, ...]:
    """The sizes of these axes if they are the last ones, constant and not 0; otherwise none."""
    sizes = shape_of(x)
    first = len(sizes) - len(axes or ())
    if not axes or first < 0 or sorted(axis % len(sizes) for axis in axes) != list(range(first, len(sizes))):
        return ()
    return sizes[first:] if all(isinstance(size, int) and size for size in sizes[first:]) else ()


def _is_widened(r: Rewriter, wide: Value, x: Any) -> bool:
    return r.made(wide)[:2] == ("_to_copy", x) and wide.dtype == torch.float32 and x.dtype in _FLOATS


@rule("mul add")
def absorb_affine(r: Rewriter, out: Value) -> Value | None:
    """layer_norm(x) * weight + bias -> layer_norm(x, weight, bias)"""
    name = r.made(out)[0]
    for normed, other in operands(r, out, name):
        match r.made(normed):
            case ("rms_norm" | "layer_norm" as norm, x, sizes, weight, *rest) if isinstance(other, Value):
                unbiased = norm == "rms_norm" or rest[0] is None
                if other.type == (x.dtype, sizes) and unbiased and r.used_once(normed):
                    if name == "mul" and weight is None:
                        return r.emit(normed.node.op, x, sizes, other, *rest)
                    if name == "add" and norm == "layer_norm":
                        return r.emit(normed.node.op, x, sizes, weight, other, *rest[1:])
    return None


@rule("_to_copy")
def drop_widening(r: Rewriter, out: Value) -> Value | None:
    """rms_norm(x.float()).half() -> rms_norm(x), which works in float32 by itself."""
    normed = r.made(out)[1]
    match r.made(normed):
        case ("rms_norm", wide, sizes, None, float() as eps) if r.used_once(normed) and r.made(wide):
            if _is_widened(r, wide, x := r.made(wide)[1]):
                return r.emit(aten.rms_norm.default, x, sizes, None, eps)
    return None
