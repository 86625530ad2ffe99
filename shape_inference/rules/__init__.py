"""Shape rules, by family of operators."""

from shape_inference.registry import import_modules

import_modules(__name__, __path__)
