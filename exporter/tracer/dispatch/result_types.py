"""The types of an operator's results: from its shape rule, held against what PyTorch really gave."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from exporter.ir.graph import Arg, Value, leaves
from exporter.ir.operators import infer_shapes
from exporter.tracer.core.recorder import LooseShape, Recorder, ResultType
from shape_inference import AtMost, Unranked
from shape_inference.torch_private import OpOverload


class ShapeRuleWarning(UserWarning):
    """A shape rule disagreed with PyTorch. The size is read at run time instead, so the file is still right."""


def infer(recorder: Recorder, op: OpOverload, args: tuple[Arg, ...], reals: list[torch.Tensor]) -> list[ResultType]:
    by_rule = infer_shapes(op, args, [Unranked()] * len(reals))
    shapes: list[LooseShape] = list(by_rule or _without_rule(op, args, reals))
    if len(shapes) != len(reals) or not all(_agrees(recorder, *pair) for pair in zip(shapes, reals)):
        found = [tuple(real.shape) for real in reals]
        warnings.warn(f"the shape rule of {op} gives {shapes}, but PyTorch {found}", ShapeRuleWarning, 2)
        shapes = [(None,) * real.dim() for real in reals]
    return [(real.dtype, shape) for real, shape in zip(reals, shapes)]


def _without_rule(op: OpOverload, args: tuple[Arg, ...], reals: list[torch.Tensor]) -> list[LooseShape]:
    inputs = list(leaves(args))
    if any(isinstance(leaf, Value) and leaf.shape is None for leaf in inputs):
        return [Unranked()] * len(reals)
    static = all(isinstance(leaf, Value) and all(type(size) is int for size in leaf.shape or ()) for leaf in inputs)
    if static and op.namespace == "aten" and torch.Tag.dynamic_output_shape not in op.tags:
        return [tuple(real.shape) for real in reals]
    return [(None,) * real.dim() for real in reals]


def _agrees(recorder: Recorder, shape: Any, real: torch.Tensor) -> bool:
    if isinstance(shape, Unranked):
        return shape.rank is None or recorder.number(shape.rank) == real.dim()
    if len(shape) != real.dim():
        return False
    for size, got in zip(shape, real.shape):
        if type(size) is AtMost:
            if not size.lower <= got <= recorder.number(size.limit):
                return False
        elif size is not None and recorder.number(size) != got:
            return False
    return True
