"""Shape rules, by family of operators. Each file has the name of the one in `symbolic/ops` that exports them.

A family that is all pointwise needs no file.
"""

from shape_inference.registry import import_modules

import_modules(__name__, __path__)
