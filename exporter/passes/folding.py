"""Work on constants that can be done once, at the export."""

from __future__ import annotations

import math
from typing import cast

import torch

from exporter.ir.graph import Arg, Value, leaves, map_args
from exporter.ir.operators import invoke, tensors_of
from exporter.passes.deferred import Deferred, derived
from exporter.passes.matching import has_type_of
from exporter.passes.rewriter import ANY, Rewriter, rule
from shape_inference.torch_private import OpOverload

_ALLOWANCE = 1024
"""The bytes by which one fold may grow the file: about what a few nodes take."""
_CHANNEL_AXES = {
    "linear": 0,
    "conv1d": 0,
    "conv2d": 0,
    "conv3d": 0,
    "conv1d.padding": 0,
    "conv2d.padding": 0,
    "conv3d.padding": 0,
    "conv_transpose1d": 1,
    "conv_transpose2d.input": 1,
    "conv_transpose3d.input": 1,
}
"""For each kind of layer, the axis of its weight that runs over the output's channels."""


@rule(ANY)
def fold_constants(r: Rewriter, out: Value) -> Value | None:
    """exp(constant) -> constant, for any operator, unless the result is larger than those which it makes needless."""
    op, args = r.operator(out), r.producer(out)[1:]
    inputs: dict[Value, torch.Tensor] = {}
    for leaf in leaves(args):
        if not isinstance(leaf, Value) or leaf.constant is None:
            return None
        inputs[leaf] = leaf.constant
    if not _is_foldable(op) or out.dtype.is_complex or not all(isinstance(n, int) for n in out.sizes):
        return None
    if any(isinstance(x.constant, Deferred) and not r.used_once(x) for x in inputs):
        return None  # each reader would compute it again
    if _bytes(out) > _ALLOWANCE + sum(_freed(r, x) for x in inputs):
        return None

    def compute(*tensors: torch.Tensor) -> torch.Tensor:
        given: dict[Arg, torch.Tensor] = dict(zip(inputs, tensors))
        return tensors_of(invoke(op, op, map_args(args, given.get)))[0]

    name = max(inputs, key=_bytes).name if inputs else ""
    return Value.of(derived(compute, list(inputs.values()), out.sizes, out.dtype), name)


def _is_foldable(op: OpOverload) -> bool:
    """Runtimes look for quantisation, and someone who registered an operator wants to find it in the file."""
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace == "aten" and not is_random


def _bytes(x: Value) -> int:
    """The size of a tensor of constant shape."""
    return math.prod(cast(tuple[int, ...], x.sizes)) * x.dtype.itemsize


def _freed(r: Rewriter, x: Value) -> float:
    """What the file loses when one reader of a constant is folded. Readers that all cut it up share that."""

    def share() -> float:
        readers = r.readers(x)
        ops = {each.op if each and len(list(leaves(each.args))) == 1 else None for each in readers}
        return _bytes(x) / max(len(readers), 2) if len(ops) == 1 and None not in ops else 0

    return _bytes(x) if r.used_once(x) else r.once(("freed", x), share)


def _precise(constant: torch.Tensor) -> torch.Tensor:
    """In the widest float that its device has."""
    return constant.detach().to(torch.float32 if constant.is_mps else torch.float64)


@rule("batch_norm")
def fold_batch_norm(r: Rewriter, out: Value) -> Value | None:
    """batch_norm(conv(x, w, b)) -> conv(x, w * scale, b * scale + shift)"""
    _, x, *parameters, training, _, eps, _ = r.producer(out)
    if training or not _can_absorb(r, x, out) or any(each is not None and each.constant is None for each in parameters):
        return None
    weight, bias, mean, variance = (None if each is None else _precise(each.constant) for each in parameters)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return _absorbed(r, x, scale, (0 if bias is None else bias) - mean * scale)


@rule("mul add")
def fold_channel_constant(r: Rewriter, out: Value) -> Value | None:
    """conv(x, w, b) * scale + shift -> conv(x, w * scale, b * scale + shift), a batch norm that is spelled out."""
    name, a, b, *alpha = r.producer(out)
    for x, other in ((a, b), (b, a)):
        if isinstance(other, Value) and other.constant is not None and alpha in ([], [1]) and _can_absorb(r, x, out):
            channels, *spatial = x.sizes[1:]
            wanted = (channels, *[1] * len(spatial))
            if other.shape in (wanted, (1, *wanted)):
                given = _precise(other.constant).reshape(-1)
                scale, shift = (given, torch.zeros_like(given)) if name == "mul" else (torch.ones_like(given), given)
                return _absorbed(r, x, scale, shift)
    return None


def _can_absorb(r: Rewriter, x: Arg, out: Value) -> bool:
    """Whether `x` has the type of `out`, its channels on axis 1, and comes from a layer with weights of its own."""
    if not has_type_of(x, out) or not x.dtype.is_floating_point:
        return False
    match r.producer(x):
        case (name, _, weight, bias, *_) if name in _CHANNEL_AXES:
            constant = weight.constant is not None and (bias is None or bias.constant is not None)
            own = constant and r.used_once(x) and (r.used_once(weight) or _bytes(weight) <= _ALLOWANCE)
            fits = x.rank == weight.rank > 1 and weight.sizes[_CHANNEL_AXES[name]] == x.sizes[1]
            return own and fits and (bias is None or bias.shape == x.sizes[1:2])
    return False


def _absorbed(r: Rewriter, x: Value, scale: torch.Tensor, shift: torch.Tensor) -> Value | None:
    name, source, weight, bias, *rest = r.producer(x)
    shift = (shift if bias is None else shift + bias.constant.detach() * scale).to(x.dtype)
    working = torch.promote_types(x.dtype, torch.float32)
    scale = scale.to(working).reshape(-1, *[1] * (weight.rank - 1 - _CHANNEL_AXES[name]))
    if not (scale.isfinite().all() and shift.isfinite().all()):
        return None
    product = Value.of(derived(torch.mul, [weight.constant, scale], weight.shape, x.dtype), weight.name)
    shift_name = weight.name and weight.name.removesuffix("weight") + "bias"
    return r.emit_layer(x, source, product, Value.of(shift, shift_name), *rest)
