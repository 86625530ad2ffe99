"""Whether an error would leave the model, or be caught on the way.

The bytecode settles that where no handler can stop the error, or an `except` clause names it. In all other cases, such
as a `with` block or a `getattr` with a default, the error is really raised, in a trace that only sees where it ends.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import CodeType, FrameType
from typing import NoReturn

from exporter.python import frames
from exporter.python.frames import Role
from exporter.python.handlers import Handling, handling
from exporter.tracer.core.failures import acts_for_model, is_deliberate
from exporter.tracer.core.retrace import Plan, Retracer

_ENDING_PROTOCOLS = (AttributeError, StopIteration)
"""Compiled code anywhere on the stack may take these for "there is none"."""


class Catching:
    """Answers that question for the frames below `root_frame`."""

    def __init__(self, root_frame: FrameType, plan: Plan, retracer: Retracer) -> None:
        self._root_frame, self._plan, self._retracer = root_frame, plan, retracer
        self._handlings: dict[tuple[int, int, type], tuple[Handling, CodeType]] = {}
        self._probe: tuple[Hashable, Exception] | None = None

    @property
    def is_probing(self) -> bool:
        """Whether an error has been raised only to see where it ends. The tracer must then let all errors pass."""
        return self._probe is not None

    def has_handler(self, errors: Sequence[type[Exception]]) -> bool:
        """Whether `is_caught` may hold of any of these. It costs no further trace."""
        for frame in frames.foreign_callers(self._root_frame):
            if frame.f_code.co_exceptiontable and any(self._handling(frame, error) for error in errors):
                return True
        return False

    def has_clause_for(self, error: type[Exception]) -> bool:
        """Whether an `except` clause would take this error."""
        guarded = (frame for frame in frames.foreign_callers(self._root_frame) if frame.f_code.co_exceptiontable)
        return any(self._handling(frame, error) is Handling.CATCHES for frame in guarded)

    def is_caught_blindly(self, error: type[Exception]) -> bool:
        """Whether the first handler that may take this error may take any other too, and so is not meant for it."""
        for frame in frames.callers(self._root_frame):
            if frame.f_code.co_exceptiontable and self._handling(frame, error) is not Handling.PASSES:
                return self._handling(frame, Exception) is not Handling.PASSES
        return False

    def is_caught(self, error: type[Exception], start: FrameType | None = None) -> bool:
        """Whether the model could go on after this error, if it were raised here or in `start`."""
        unknown: list[Hashable] = []
        for frame in frames.callers(self._root_frame, start):
            outcome = self._handling(frame, error) if frame.f_code.co_exceptiontable else Handling.PASSES
            if outcome is Handling.CATCHES:
                return True
            if outcome is Handling.UNKNOWN:
                unknown.append(_place(frame))
            elif _may_end_protocol(frame, error) and frame.f_back is not None:
                unknown.append(_place(frame.f_back))
        if not unknown:
            return False
        key = (error, *unknown)
        if key not in self._plan.caught_errors and not self._retracer.is_dry_run:
            self._raise_probe(key, error)
        return self._plan.caught_errors.get(key, True)  # a dry run assumes nothing, or its loops might not end

    def _handling(self, frame: FrameType, error: type[Exception]) -> Handling:
        key = (id(frame.f_code), frame.f_lasti, error)
        if key not in self._handlings:
            is_trusted = frames.is_ours(frame) or (frames.is_torch(frame) and frames.role_of(frame) is Role.PLUMBING)
            self._handlings[key] = Handling.PASSES if is_trusted else handling(frame, error), frame.f_code
        return self._handlings[key][0]

    @acts_for_model
    def _raise_probe(self, key: Hashable, kind: type[Exception]) -> NoReturn:
        self._plan.caught_errors[key] = True  # until it arrives at the top
        self._retracer.later(f"{kind.__name__} is raised to see whether the model catches it")
        self._probe = key, kind.__new__(kind, "raised by the exporter, to see whether it is caught")
        raise self._probe[1]

    def has_left_model(self, error: BaseException | None) -> None:
        """Called with the error that ended a trace: the probe, or what a handler raised in its place."""
        while self._probe is not None and error is not None:
            key, probe = self._probe
            if error is probe:
                self._plan.caught_errors[key] = False
            error = error.__context__ if is_deliberate(error) else None


def _may_end_protocol(frame: FrameType, error: type[Exception]) -> bool:
    if issubclass(error, _ENDING_PROTOCOLS):
        return frames.role_of(frame) is not Role.PLUMBING or frame.f_code.co_name == "__next__"
    may_end_iteration = issubclass(error, IndexError) and frame.f_code.co_name == "__getitem__"
    return may_end_iteration and frames.role_of(frame) is Role.MODEL


def _place(frame: FrameType) -> Hashable:
    return frame.f_code.co_filename, frame.f_lineno
