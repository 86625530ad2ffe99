"""Work on constants that can be done once, at the export."""

from __future__ import annotations

import math
from typing import Any

import torch

from exporter.ir.graph import Value, leaves, map_args
from exporter.ir.operators import invoke, tensors_of
from exporter.passes.deferred import Deferred, derived
from exporter.passes.rewriter import ANY, Rewriter, rule, shape_of

_ALLOWANCE = 1024
"""The bytes by which one fold may grow the file: about what a few nodes take."""
_CHANNEL_AXES = {f"conv{kind}{n}d": axis for kind, axis in (("", 0), ("_transpose", 1)) for n in (1, 2, 3)}
_CHANNEL_AXES |= {f"conv{n}d.padding": 0 for n in (1, 2, 3)} | {"linear": 0}
_CHANNEL_AXES |= {f"conv_transpose{n}d.input": 1 for n in (2, 3)}


@rule(ANY)
def fold_constants(r: Rewriter, out: Value) -> Value | None:
    """An operator on constants becomes a constant, unless that is larger than those which it makes needless."""
    node: Any = out.node
    inputs: list[Any] = []
    for leaf in leaves(node.args):
        if not isinstance(leaf, Value) or leaf.constant is None:
            return None
        inputs.append(leaf)
    if not _is_foldable(node.op) or out.dtype.is_complex or not all(isinstance(n, int) for n in shape_of(out)):
        return None
    inputs = list(dict.fromkeys(inputs))
    if any(isinstance(x.constant, Deferred) and not r.used_once(x) for x in inputs):
        return None  # each reader would compute it again
    if _bytes(out) > _ALLOWANCE + sum(_freed(r, x) for x in inputs):
        return None

    def compute(*tensors: torch.Tensor) -> torch.Tensor:
        return tensors_of(invoke(node.op, node.op, map_args(node.args, dict(zip(inputs, tensors)).get)))[0]

    name = max(inputs, key=_bytes).name if inputs else ""
    return Value.of(derived(compute, [x.constant for x in inputs], shape_of(out), out.dtype), name)


def _is_foldable(op: Any) -> bool:
    """Runtimes look for quantisation, and someone who registered an operator wants to find it in the file."""
    return op.namespace == "aten" and torch.Tag.nondeterministic_seeded not in op.tags and "quantize" not in str(op)


def _bytes(x: Value) -> int:
    return math.prod(shape_of(x)) * x.dtype.itemsize


def _freed(r: Rewriter, x: Value) -> float:
    """What the file loses when one reader of a constant is folded. Readers that all cut it up share that."""
    if r.used_once(x):
        return _bytes(x)
    if ("freed", x) not in r.memo:
        readers = r.readers(x)
        ops = {each.op if each and len(list(leaves(each.args))) == 1 else None for each in readers}
        r.memo["freed", x] = _bytes(x) / max(len(readers), 2) if len(ops) == 1 and None not in ops else 0
    return r.memo["freed", x]


@rule("batch_norm")
def fold_batch_norm(r: Rewriter, out: Value) -> Value | None:
    """batch_norm(conv(x, w, b)) -> conv(x, w * scale, b * scale + shift)"""
    _, x, *parameters, training, _, eps, _ = r.made(out)
    if training or not _can_absorb(r, x) or any(each is not None and each.constant is None for each in parameters):
        return None
    weight, bias, mean, variance = (None if each is None else each.constant.detach().double() for each in parameters)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return _absorbed(r, x, scale, (0 if bias is None else bias) - mean * scale)


@rule("mul add")
def fold_channel_constant(r: Rewriter, out: Value) -> Value | None:
    """The same for a batch norm that is spelled out as a product and a sum."""
    name, a, b, *alpha = r.made(out)
    for x, other in ((a, b), (b, a)):
        if isinstance(other, Value) and other.constant is not None and alpha in ([], [1]) and _can_absorb(r, x):
            channels, *spatial = shape_of(x)[1:]
            wanted = (channels, *[1] * len(spatial))
            if other.shape in (wanted, (1, *wanted)):
                given = other.constant.detach().double().reshape(-1)
                scale, shift = (given, torch.zeros_like(given)) if name == "mul" else (torch.ones_like(given), given)
                return _absorbed(r, x, scale, shift)
    return None


def _can_absorb(r: Rewriter, x: Any) -> bool:
    """Whether `x` comes from a layer with constant weights of its own, and has its channels on axis 1."""
    match r.made(x):
        case (name, _, weight, bias, *_) if name in _CHANNEL_AXES and x.dtype.is_floating_point:
            constant = weight.constant is not None and (bias is None or bias.constant is not None)
            own = constant and r.used_once(x) and (r.used_once(weight) or _bytes(weight) <= _ALLOWANCE)
            fits = x.rank == weight.rank > 1 and weight.shape[_CHANNEL_AXES[name]] == x.shape[1]
            return own and fits and (bias is None or bias.shape == x.shape[1:2])
    return False


def _absorbed(r: Rewriter, x: Any, scale: torch.Tensor, shift: torch.Tensor) -> Value | None:
    name, source, weight, bias, *rest = r.made(x)
    shift = (shift if bias is None else shift + bias.constant.detach() * scale).to(x.dtype)
    working = torch.promote_types(x.dtype, torch.float32)
    scale = scale.to(working).reshape(-1, *[1] * (weight.rank - 1 - _CHANNEL_AXES[name]))
    if not (scale.isfinite().all() and shift.isfinite().all()):
        return None
    product = Value.of(derived(torch.mul, [weight.constant, scale], weight.shape, x.dtype), weight.name)
    shift_name = weight.name and weight.name.removesuffix("weight") + "bias"
    return r.emit(x.node.op, source, product, Value.of(shift, shift_name), *rest, shape=x.shape)
