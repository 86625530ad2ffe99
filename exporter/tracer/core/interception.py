"""The passage between the model's code, whose PyTorch calls are traced, and the tracer's, whose calls are real."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from exporter.python import stepping
from shape_inference import torch_private

Params = ParamSpec("Params")
Result = TypeVar("Result")


def untraced(function: Callable[Params, Result], /, *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """Calls one of the tracer's own functions."""
    was_stepping = stepping.switch(False)
    try:
        with torch_private.dispatch_off(), torch_private.torch_function_off():
            return function(*args, **kwargs)
    finally:
        if was_stepping:
            stepping.switch(True)


class Interception:
    """The way back from `untraced` code into code that is traced."""

    def __init__(self) -> None:
        self.modes: torch_private.Interception | None = None
        self.is_native = False
        """Whether the traced code is one of PyTorch's C++ composites."""

    def resume(self, function: Callable[[], Result], native: bool = False) -> Result:
        assert self.modes is not None
        outer, self.is_native = self.is_native, native
        was_stepping = stepping.switch(True)
        try:
            with self.modes.resumed():
                return function()
        finally:
            self.is_native = outer
            stepping.switch(was_stepping)
