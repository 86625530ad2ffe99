"""Recompiles the functions whose statements or builtins the tracer has to see."""
