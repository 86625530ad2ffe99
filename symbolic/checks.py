"""Checks as ONNX, which has no assertion: a node that fails, and the data flow that makes the rest wait for it.

Not every runtime stops there. OpenVINO drops the node, since only one shape is valid for it. That is just as well: on
one thread its `infer` swallows errors and returns the outputs of the run before. So a failed check also spoils the
outputs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from shape_inference import Truth, algebra
from symbolic.builder import INT64_MAX, Builder
from symbolic.dialect import replaceable
from symbolic.values import Value

Token = Value
"""The number of checks that have failed, as a vector of one int64. It exists only once they have run."""


def no_checks(g: Builder) -> Token:
    return g.const([0])


def check(g: Builder, condition: Truth, name: str, earlier: Token | None) -> Token:
    """A Reshape of one element, to size 1 if the condition holds and to size 2 if not."""
    failed = g.vector(algebra.where(condition, 0, 1))
    token = g.Reshape(failed if earlier is None else g.Add(failed, earlier), g.Add(failed, 1), shape=(1,))
    token.wire.node.name = name
    return token


@replaceable
def after(g: Builder, token: Token, x: Value) -> Value:
    """`x` itself, once the checks have run. Arithmetic leaves its shape plain to see for every consumer."""
    if x.is_list:
        return x
    zero = g.cast(g.Reshape(g.Mul(token, 0), (), shape=()), x.dtype)
    return (g.Or(x, zero) if x.dtype == torch.bool else g.Sub(x, zero)).shaped(x.shape)


@replaceable
def results_after(g: Builder, token: Token, results: Sequence[Value], name: str) -> list[Value]:
    """The outputs of the file, each waiting for the checks so that no runtime prunes one. `name` is for the verdict."""
    if not any(map(_can_be_spoilt, results)):
        token = _failing_everywhere(g, token)
    verdict = g.Equal(token, 0)
    verdict.wire.node.name = name
    passed = g.Reshape(verdict, (), shape=())
    return [_spoilt_unless(g, passed, x) for x in results]


def _can_be_spoilt(x: Value) -> bool:
    return not x.is_list and (x.dtype != torch.bool or bool(x.shape))


def _spoilt_unless(g: Builder, passed: Value, x: Value) -> Value:
    """Floats become NaN, integers the extreme of their dtype, and bools lose all their elements."""
    if x.is_list:
        return g.branch(passed, lambda: [x], lambda: [x])[0]
    if x.dtype.is_floating_point:
        return g.Mul(x, g.Where(passed, g.const(1.0, x.dtype), math.nan)).shaped(x.shape)
    if x.dtype != torch.bool:
        limits = torch.iinfo(x.dtype)
        return g.Where(passed, x, limits.min or min(limits.max, INT64_MAX)).shaped(x.shape)
    if not x.shape:
        return g.And(x, passed).shaped(x.shape)
    length = g.Mul(g.cast(passed, torch.int64), g.shape(x, 0, 1))
    return g.Slice(x, [0], length, shape=x.shape)


def _failing_everywhere(g: Builder, token: Token) -> Token:
    """The token, after a sum of vectors whose lengths agree only if it is 0. Both vary, so no runtime can drop it."""
    passed, zeros = g.Equal(token, 0), g.const([0.0] * 4, torch.float32)
    first, second = (g.Slice(zeros, [0], g.Where(passed, g.const([2]), length)) for length in (3, 4))
    return g.Add(token, g.cast(g.reduce("ReduceSum", g.Add(first, second), None, keepdims=True), torch.int64))
