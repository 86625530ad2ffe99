"""Quantisation."""

from __future__ import annotations

from shape_inference.generic_rules import same_shape
from shape_inference.registry import shape_rule

shape_rule("onnx_exporter::quantize onnx_exporter::dequantize")(same_shape)
shape_rule("onnx_exporter::dynamic_grid")(lambda: [(), ()])
