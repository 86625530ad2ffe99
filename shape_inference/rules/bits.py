"""Reading the bits of a tensor as another dtype."""

from __future__ import annotations

from shape_inference.axes import replaced
from shape_inference.registry import InferredShape, shape_rule
from shape_inference.types import Shape


@shape_rule("view.dtype")
def reinterpreted(x: Shape) -> InferredShape | None:
    """The last size depends on the dtypes, which a rule does not see; fixed sizes are taken from PyTorch's result."""
    return None if all(isinstance(size, int) for size in x) else replaced(x, -1, None)
