"""The functions and classes that `exporter` makes public."""

from exporter import quantized as quantized  # these register their substitutes with the tracer
from exporter import sparse as sparse
from exporter import subclasses as subclasses
