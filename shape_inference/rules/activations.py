"""Activation functions."""

from __future__ import annotations

from shape_inference.generic_rules import pointwise, same_shape
from shape_inference.registry import shape_rule

shape_rule("relu6 leaky_relu hardsigmoid softplus gelu silu")(pointwise)
shape_rule("hardswish log_sigmoid prelu softmax _softmax log_softmax _log_softmax")(same_shape)
