"""PyTorch lets axis 0 or -1 name the only element of a tensor with no axes, and ONNX does not."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from shape_inference.axes import listed
from shape_inference.registry import Function
from symbolic.builder import Builder
from symbolic.registry import symbolic
from symbolic.values import Value


def along_axes(names: str) -> Callable[[Function], Function]:
    """Like `symbolic`, for `function(g, x, ...)` with a parameter `dim` or `dims`. `x` then always has that axis."""

    def register(function: Function) -> Function:
        parameters = list(inspect.signature(function).parameters)[2:]

        @symbolic(names)
        @functools.wraps(function)
        def apply(g: Builder, x: Value, *given: Any) -> Any:
            args = given[: len(parameters)]
            axes = next((listed(arg) for name, arg in zip(parameters, args) if name in ("dim", "dims")), None)
            if x.shape or axes not in ([0], [-1]):
                return function(g, x, *args)
            result = function(g, g.Expand(x, [1], shape=None if x.shape is None else (1,)), *args)
            results = [result] if isinstance(result, Value) else result
            return [g.reshape(y, () if x.shape == () else g.Slice(g.Shape(y), [0], [g.rank(x)])) for y in results]

        return function

    return register
