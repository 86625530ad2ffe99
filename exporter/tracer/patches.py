"""Every change that tracing makes to the process, and its undoing.

Swapping a function's code, rather than assigning to a module's attribute, reaches it however it was imported.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch

from exporter.python import frames, interruptions
from exporter.python.effects import listen
from exporter.python.untraced import untraced
from exporter.tracer.aliasing import inplace
from exporter.tracer.core import effects
from exporter.tracer.core.context import active
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.dispatch import higher_order, seeded_draws
from shape_inference import torch_private

Function = Callable[..., object]

_one_at_a_time = threading.RLock()


@acts_for_model
def _trampoline(*args: object, **kwargs: object) -> object:
    target: Any = "<target>"
    return target(*args, **kwargs)


frames.role_of_code(_trampoline.__code__, globals())  # it will run with other modules' globals


def _is_tracing() -> bool:
    return active.context is not None


class Patches:
    """The functions whose code is swapped at the moment, and the metaclasses that are watched."""

    def __init__(self) -> None:
        self._originals: dict[FunctionType, CodeType] = {}
        self._watched: list[type] = []
        self._calls: dict[type, Function] = {}

    def install(self, function: FunctionType, code: CodeType) -> None:
        self._originals.setdefault(function, function.__code__)
        function.__code__ = code

    def wrap(self, wrapped: Function, wrapper: Function, when: Callable[[], bool] = _is_tracing) -> None:
        """Makes a function call `wrapper(original, *arguments)` when that holds in the calling thread."""
        function = inspect.unwrap(wrapped)
        original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
        original.__kwdefaults__ = function.__kwdefaults__

        @acts_for_model
        def target(*args: object, **kwargs: object) -> object:
            return wrapper(original, *args, **kwargs) if when() else original(*args, **kwargs)

        code = _trampoline.__code__
        self.install(function, code.replace(co_consts=tuple(target if c == "<target>" else c for c in code.co_consts)))

    def replace(self, function: Function, replacement: Function, when: Callable[[], bool] = _is_tracing) -> None:
        self.wrap(function, acts_for_model(lambda _, *args, **kwargs: replacement(*args, **kwargs)), when)

    def watch_class_attributes(self, metaclass: type, read: Callable[[type, str], object]) -> None:
        """Makes `read(cls, name)` give the attributes of every class of this metaclass, even one yet to be made."""
        self._watched.append(metaclass)
        metaclass.__getattribute__ = acts_for_model(lambda cls, name: read(cls, name))  # type: ignore[method-assign, assignment]

    def replace_call(self, kind: type, replacement: Function, unless: Callable[..., bool] = lambda _: False) -> None:
        """Makes the instances of a compiled class, which has no code to swap, call `replacement` in a trace."""
        self._calls[kind] = vars(kind)["__call__"]
        original = kind.__call__

        @acts_for_model
        def call(instance: object, /, *args: object, **kwargs: object) -> object:
            return (replacement if _is_tracing() and not unless(instance) else original)(instance, *args, **kwargs)

        kind.__call__ = call  # type: ignore[method-assign]

    def undo(self) -> None:
        for kind, call in self._calls.items():
            kind.__call__ = call  # type: ignore[method-assign]
        for metaclass in self._watched:
            del metaclass.__getattribute__
        for function, code in self._originals.items():
            function.__code__ = code


@contextlib.contextmanager
def patched() -> Iterator[Patches]:
    """The patches that every trace needs. Those that the caller adds are undone with them."""
    patches = Patches()
    with _one_at_a_time, torch_private.uncompiled(), _muted("stdout"), _muted("stderr"):
        try:
            for question in (torch.compiler.is_exporting, torch.compiler.is_compiling):
                patches.replace(question, lambda: True)
            # Before torch 2.10, TransformerEncoder reads its mask to choose a fast path, which a trace never takes.
            patches.replace(torch.backends.mha.get_fastpath_enabled, lambda: False)
            patches.replace(torch.backends.opt_einsum.get_opt_einsum, _InWrittenOrder)
            patches.replace(torch.utils.swap_tensors, inplace.refuse_swap)
            for operator, plain_python in higher_order.REPLACEMENTS.items():
                patches.replace(operator, plain_python)
            for function, watcher in seeded_draws.WATCHERS.items():
                patches.wrap(function, watcher)
            patches.wrap(interruptions.IMPORT, untraced)  # a module keeps the tensors that it makes as it is imported
            listen(effects.refuse_if_hypothetical)  # the one change that stays; it does nothing outside a trace
            for function, instead in effects.UNAUDITED.items():
                patches.replace(function, instead, effects.must_not_act)
            yield patches
        finally:
            patches.undo()


class _InWrittenOrder:
    """Stands for opt_einsum, which needs plain sizes to plan the order of an einsum's products."""

    def contract_path(self, _: str, *operands: object, **__: object) -> tuple[list[tuple[int, int]]]:
        """Each product goes to the end of the list of operands."""
        return ([(0, 1), *((0, last) for last in range(len(operands) - 2, 0, -1))],)


@contextlib.contextmanager
def _muted(name: str) -> Iterator[None]:
    stream = getattr(sys, name)
    muted = stream and effects.MutedStream(stream)
    setattr(sys, name, muted)
    try:
        yield
    finally:
        if getattr(sys, name) is muted:
            setattr(sys, name, stream)
