"""Smaller files: 16-bit and integer weights, by rewriting a finished float32 model."""

from exporter.shrink.half import to_float16
from exporter.shrink.method import PRECISIONS, Calibration, Method
from exporter.shrink.model import Model
from exporter.shrink.quantize import quantize
from exporter.shrink.smaller import Original, Shrinkage, SmallerModel

__all__ = [
    "PRECISIONS",
    "Calibration",
    "Method",
    "Model",
    "Original",
    "Shrinkage",
    "SmallerModel",
    "quantize",
    "to_float16",
]
