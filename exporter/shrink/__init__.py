"""Smaller files: float16 and integer weights, by rewriting a finished float32 model."""

from exporter.shrink.half import to_float16
from exporter.shrink.model import Model
from exporter.shrink.quantize import quantize
from exporter.shrink.smaller import Method, Shrinkage, SmallerModel

__all__ = ["Method", "Model", "Shrinkage", "SmallerModel", "quantize", "to_float16"]
