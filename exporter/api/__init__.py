"""The functions and classes that `exporter` makes public."""

from exporter import quantized as quantized  # registers its substitutes with the tracer
