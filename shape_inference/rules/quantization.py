"""Fake quantisation."""

from __future__ import annotations

from shape_inference.generic_rules import same_shape
from shape_inference.registry import shape_rule

shape_rule("fake_quantize_per_tensor_affine fake_quantize_per_channel_affine")(same_shape)
