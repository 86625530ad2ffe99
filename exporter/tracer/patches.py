"""Every change that tracing makes to the process: code that is swapped into function objects, and swapped back.

Swapping code, rather than assigning to a module's attribute, reaches a function however it was imported.
"""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch

from exporter.python import frames
from exporter.tracer.core.context import active
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.dispatch import higher_order
from shape_inference import torch_private

_one_at_a_time = threading.RLock()


@acts_for_model
def _trampoline(*args: object, **kwargs: object) -> object:
    target: Any = "<target>"
    return target(*args, **kwargs)


frames.role_of_code(_trampoline.__code__, globals())  # it will run with other modules' globals


class Patches:
    """The functions whose code is swapped at the moment."""

    def __init__(self) -> None:
        self._originals: dict[FunctionType, CodeType] = {}

    def install(self, function: FunctionType, code: CodeType) -> None:
        self._originals.setdefault(function, function.__code__)
        function.__code__ = code

    def redirect(self, wrapped: Callable[..., object], replacement: Callable[..., object]) -> None:
        """Makes a function call `replacement` in the thread that traces, and work as before in all others."""
        function = inspect.unwrap(wrapped)
        original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
        original.__kwdefaults__ = function.__kwdefaults__

        @acts_for_model
        def target(*args: object, **kwargs: object) -> object:
            return (original if active.context is None else replacement)(*args, **kwargs)

        code = _trampoline.__code__
        self.install(function, code.replace(co_consts=tuple(target if c == "<target>" else c for c in code.co_consts)))

    def undo(self) -> None:
        for function, code in self._originals.items():
            function.__code__ = code


@contextlib.contextmanager
def patched() -> Iterator[Patches]:
    """The patches that every trace needs. Those that the caller adds are undone with them."""
    patches = Patches()
    with _one_at_a_time, torch_private.uncompiled():
        try:
            for question in (torch.compiler.is_exporting, torch.compiler.is_compiling):
                patches.redirect(question, lambda: True)
            for operator, plain_python in higher_order.REPLACEMENTS.items():
                patches.redirect(operator, plain_python)
            yield patches
        finally:
            patches.undo()
