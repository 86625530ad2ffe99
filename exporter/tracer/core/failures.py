"""Whose fault an exception is."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from types import CodeType, TracebackType
from typing import NoReturn, TypeVar

from exporter.errors import ExportError, InternalError
from exporter.ir.operators import invoke
from exporter.python import bytecode, frames
from exporter.python.frames import Role
from exporter.python.untraced import untraced
from exporter.tracer.core.retrace import Hoist
from shape_inference.expr import remember

Function = TypeVar("Function", bound=Callable[..., object])

_FROM_KERNELS = (RuntimeError, ArithmeticError, MemoryError, Warning)
"""What PyTorch and arithmetic raise for sizes and values, which the tracer meets wherever it touches a tensor."""
_IMITATED = (IndexError, TypeError, ValueError)
"""What the tracer raises on purpose where PyTorch or Python would."""
_acting_for_model: set[CodeType] = {invoke.__code__, remember.__code__}


def acts_for_model(function: Function) -> Function:
    """Marks a function of ours that does what the model asked with the model's arguments, and fails as that would."""
    _acting_for_model.add(function.__code__)
    return function


def _our_entry(error: BaseException) -> TracebackType | None:
    """Where the error arose, if that was in our own code or in a library that it called for its own ends."""
    for entry in frames.traceback_of(error):
        frame = entry.tb_frame
        if frames.is_ours(frame):
            return None if frame.f_code in _acting_for_model else entry
        if frames.role_of(frame) is not Role.PLUMBING:
            break
    return None


def is_raised_by_us(error: BaseException) -> bool:
    return _our_entry(error) is not None


def is_bug(error: BaseException) -> bool:
    """Whether the exporter's own code failed in a way that nobody planned."""
    if isinstance(error, ExportError):
        return isinstance(error, InternalError)
    if isinstance(error, _FROM_KERNELS) or (entry := _our_entry(error)) is None:
        return False
    return not (isinstance(error, _IMITATED) and bytecode.is_raise(entry))


def as_internal_error(error: Exception) -> InternalError:
    if isinstance(error, InternalError):
        return error
    bug = InternalError(f"{type(error).__name__} while tracing {frames.origin_of_error(error)}: {error}")
    bug.__cause__ = error
    return bug


class ModelExit(ExportError):
    """Stands for the `SystemExit` of a model that ends the program."""


def is_deliberate(error: BaseException) -> bool:
    """Whether the model raised this with a `raise`, an `assert` or an exit, rather than an operation failing."""
    if isinstance(error, ModelExit):
        return True
    if error.__traceback__ is None:
        return False
    entry = frames.traceback_of(error)[0]
    is_plumbing = frames.role_of(entry.tb_frame) is Role.PLUMBING
    return (frames.is_torch(entry.tb_frame) or not is_plumbing) and bytecode.is_raise(entry)


def may_be_rejection(error: BaseException) -> bool:
    """Whether compiled code turned down its arguments before the tracer saw the call, as it may do with a proxy."""
    if type(error) not in (TypeError, RuntimeError) or is_deliberate(error):
        return False
    entered = (entry.tb_frame for entry in frames.traceback_of(error))
    below_caller = itertools.takewhile(lambda frame: frames.role_of(frame) is Role.PLUMBING, entered)
    return all(frame.f_code is not untraced.__code__ for frame in below_caller)


def summary(error: BaseException) -> str:
    """The first line of an error's message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


class Failures:
    """Keeps the model's handlers from swallowing what the tracer raises for itself: a refusal, a bug or a `Hoist`."""

    def __init__(self) -> None:
        self._noted: BaseException | None = None
        self._source: BaseException | None = None
        self.certain: dict[int, Exception] = {}
        """By id, errors of operators that PyTorch raises for every input on their path, not only for made-up ones."""

    def note(self, error: BaseException) -> None:
        """Called as an error passes from the tracer into the model."""
        if self._noted is not None:
            return
        if isinstance(error, Hoist) or (isinstance(error, ExportError) and not is_deliberate(error)):
            self._noted = self._source = error
        elif isinstance(error, Exception) and is_bug(error) and not may_be_rejection(error):
            self._noted, self._source = as_internal_error(error), error

    def throw(self, error: ExportError | Hoist) -> NoReturn:
        self.note(error)
        raise error

    def forget(self, error: BaseException) -> None:
        """Takes back the note of an error that the tracer itself is about to handle."""
        if error is self._noted or error is self._source:
            self._noted = self._source = None

    def raise_noted(self) -> None:
        if self._noted is not None:
            raise self._noted
