"""Operators written in terms of simpler PyTorch operators, by family."""

from shape_inference.registry import import_modules

TRACED_AS = "helper"

import_modules(__name__, __path__)
