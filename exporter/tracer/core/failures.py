"""Whose fault an exception is, and whether the model would catch it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import TypeVar

from exporter.errors import ExportError, InternalError
from exporter.ir.operators import invoke
from exporter.python import bytecode, frames
from exporter.python.frames import Role
from exporter.tracer.core.interception import untraced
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


def is_deliberate(error: BaseException) -> bool:
    """Whether the model raised this with a `raise` or an `assert`, rather than an operation failing."""
    if error.__traceback__ is None:
        return False
    entry = frames.traceback_of(error)[0]
    is_plumbing = frames.role_of(entry.tb_frame) is Role.PLUMBING
    is_torch = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0] == "torch"
    return (is_torch or not is_plumbing) and bytecode.is_raise(entry)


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
    """What becomes of the errors that are raised below `root_frame`."""

    def __init__(self, root_frame: FrameType) -> None:
        self._root_frame = root_frame
        self._bug: InternalError | None = None

    def note(self, error: Exception) -> None:
        """Called as an error passes from the tracer into the model, whose `except Exception` must not hide a bug."""
        if self._bug is None and is_bug(error) and not may_be_rejection(error):
            self._bug = as_internal_error(error)

    def forget(self, error: Exception) -> None:
        """Takes back the note of an error that the tracer itself is about to handle."""
        if self._bug is not None and error in (self._bug, self._bug.__cause__):
            self._bug = None

    def raise_noted(self) -> None:
        if self._bug is not None:
            raise self._bug

    def raise_if_bug(self, error: Exception) -> None:
        """For code that is about to treat an error as the model's."""
        self.raise_noted()
        if is_bug(error):
            raise as_internal_error(error)

    def may_catch(self, error: type[BaseException] | None, start: FrameType | None = None) -> bool:
        """Whether the model could swallow this error, or any error for None, if it were raised here or in `start`."""
        return any(bytecode.may_catch(frame, error) for frame in frames.stack(self._root_frame, start))

    def is_inside_try(self) -> bool:
        """Whether the line that is running has a handler of its own for an operator's error."""
        frame = frames.innermost(self._root_frame)
        return frame is not None and any(bytecode.has_except_clause(frame, each) for each in (RuntimeError, IndexError))
