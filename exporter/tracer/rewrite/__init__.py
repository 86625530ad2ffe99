"""Recompiles the functions whose statements or builtins the tracer has to see."""

from exporter.tracer.rewrite import iterator_builtins as iterator_builtins  # these register their replacements
from exporter.tracer.rewrite import symbolic_builtins as symbolic_builtins
