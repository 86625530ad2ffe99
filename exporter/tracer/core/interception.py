"""The way back from the tracer's own code, whose PyTorch calls are real, into code whose calls are traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from exporter.python import stepping
from shape_inference import torch_private

Result = TypeVar("Result")


class Interception:
    """Undoes `untraced` for the length of a call."""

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
