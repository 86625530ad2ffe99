"""Sizes as factors of a tensor, without a copy from the host. ONNX Runtime's CUDA provider computes sizes there."""

from __future__ import annotations

from collections.abc import Callable

import torch

from shape_inference import Expr
from symbolic.builder import Builder
from symbolic.dialect import Workaround
from symbolic.values import ONNX_TYPES, Operand, Value, Wire

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_COMPARISONS = ("Equal", "Less", "LessOrEqual")
_ON_SIZES = (*_ARITHMETIC, *_COMPARISONS, "Cast", "Concat", "Gather", "Max", "Min", "Mod", "Not", "Reshape", "Where")


def _is_size(wire: Wire) -> bool:
    """Whether it is computed from shapes and constants alone."""
    waiting, seen = [wire], {wire}
    while waiting:
        wire = waiting.pop()
        if wire.constant is not None or (wire.node is not None and wire.node.op == "Shape"):
            continue
        if wire.node is None or wire.node.op not in _ON_SIZES:
            return False
        inputs = set(filter(None, wire.node.inputs)) - seen
        seen |= inputs
        waiting += inputs
    return True


def _is_int64(wire: Wire | None) -> bool:
    """Of what `_is_size` accepts."""
    if wire is None or wire.node is None:
        return wire is not None and wire.constant is not None and wire.constant.dtype == torch.int64
    if wire.node.op == "Cast":
        return wire.node.attributes["to"] == ONNX_TYPES[torch.int64]
    if wire.node.op in _COMPARISONS:
        return False
    return wire.node.op == "Shape" or _is_int64(wire.node.inputs[1 if wire.node.op == "Where" else 0])


def _on_the_device(g: Builder, x: Value) -> Value:
    """A float scalar, computed anew from sizes that Range has written to the device."""
    node = x.wire.node
    if node is not None and node.op in _ARITHMETIC:
        operands = [_on_the_device(g, Value(wire, x.dtype, ())) for wire in node.inputs if wire is not None]
        return Value(g.emit(node.op, operands, {})[0], x.dtype, ())
    if node is None or node.op != "Cast" or node.inputs[0] is None or not _is_int64(node.inputs[0]):
        return x
    size = Value(node.inputs[0], torch.int64, ())
    return g.cast(g.Reshape(g.Range(size, g.Add(size, 1), 1), (), shape=()), x.dtype)


def _with_factor(plain: Callable[..., Value], g: Builder, *operands: Operand, **keywords: object) -> Value:
    """A float that is made of sizes would be copied to the device at each run."""
    floats = [x for x in operands if isinstance(x, Value) and x.dtype.is_floating_point]
    if all(_is_size(x.wire) for x in floats):
        return plain(g, *operands, **keywords)

    def moved(x: Operand) -> Operand:
        x = g.cast(x, floats[0].dtype) if isinstance(x, Expr) else x
        return _on_the_device(g, x) if isinstance(x, Value) and x.shape == () and _is_size(x.wire) else x

    return plain(g, *map(moved, operands), **keywords)


factors_on_the_device = tuple(Workaround(op, _with_factor) for op in _ARITHMETIC)
