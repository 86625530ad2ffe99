"""Functions that are traced in place of calls whose arguments the dispatcher cannot show, such as packed weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence

Function = Callable[..., object]
Finder = Callable[[Function, Sequence[type]], Function | None]
"""Gets a function of PyTorch's and the tensor subclasses among its arguments. What it gives is called with that
function and then its arguments, and is traced as the model's own code is. It may give NotImplemented to pass."""

FINDERS: list[Finder] = []
