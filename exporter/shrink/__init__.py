"""Smaller files: float16 and integer weights, by rewriting a finished float32 model."""

from exporter.shrink.half import to_float16
from exporter.shrink.model import Model
from exporter.shrink.quantize import quantize

__all__ = ["Model", "quantize", "to_float16"]
