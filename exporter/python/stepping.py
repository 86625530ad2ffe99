"""Calls back as this thread's functions start, handle an error, or come to chosen instructions."""

from __future__ import annotations

import contextlib
import enum
import sys
import threading
from collections.abc import Callable, Container, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol, TypeVar

Result = TypeVar("Result")


class Skip(enum.Enum):
    """What to pass over."""

    MODULE = enum.auto()
    CALL = enum.auto()


class Stops(NamedTuple):
    """Where to call back in some code."""

    offsets: Container[int]
    at_errors: bool


class Stepper(Protocol):
    def choose(self, frame: FrameType) -> Stops | Skip:
        """Called as a frame starts, at least the first time that its code does."""

    def visit(self, frame: FrameType, offset: int) -> None:
        """Called before a chosen instruction runs."""

    def see_error(self, error: BaseException) -> None:
        """Called before a handler gets the error."""


if sys.version_info >= (3, 12):
    _UNRESERVED_TOOL = 4

    @contextlib.contextmanager
    def stepping(stepper: Stepper) -> Iterator[None]:
        monitoring, events, thread = sys.monitoring, sys.monitoring.events, threading.get_ident()
        chosen: dict[int, tuple[CodeType, Stops]] = {}

        def on_start(code: CodeType, _: int) -> object:
            if threading.get_ident() != thread or (stops := stepper.choose(sys._getframe(1))) is Skip.CALL:
                return None
            if isinstance(stops, Stops):
                chosen[id(code)] = code, stops
                if stops.offsets:
                    monitoring.set_local_events(_UNRESERVED_TOOL, code, events.INSTRUCTION)
            return monitoring.DISABLE

        def on_instruction(code: CodeType, offset: int) -> object:
            if offset not in chosen[id(code)][1].offsets:
                return monitoring.DISABLE
            if threading.get_ident() == thread:
                stepper.visit(sys._getframe(1), offset)
            return None

        def on_error(code: CodeType, _: int, error: BaseException) -> None:
            if id(code) in chosen and chosen[id(code)][1].at_errors and threading.get_ident() == thread:
                stepper.see_error(error)

        callbacks = {events.PY_START: on_start, events.INSTRUCTION: on_instruction, events.EXCEPTION_HANDLED: on_error}
        monitoring.use_tool_id(_UNRESERVED_TOOL, "onnx-exporter")
        try:
            for event, callback in callbacks.items():
                monitoring.register_callback(_UNRESERVED_TOOL, event, callback)
            monitoring.set_events(_UNRESERVED_TOOL, events.PY_START | events.EXCEPTION_HANDLED)
            monitoring.restart_events()
            yield
        finally:
            monitoring.set_events(_UNRESERVED_TOOL, events.NO_EVENTS)
            for code, _ in chosen.values():
                monitoring.set_local_events(_UNRESERVED_TOOL, code, events.NO_EVENTS)
            for event in callbacks:
                monitoring.register_callback(_UNRESERVED_TOOL, event, None)
            monitoring.free_tool_id(_UNRESERVED_TOOL)

    def switch(is_on: bool) -> bool:
        """Code that is not stepped through already runs at full speed."""
        return is_on

else:

    class _Functions(threading.local):
        ours: Any = None
        outer: Any = None
        """That of a debugger or of coverage, which goes on getting its events."""

    _functions = _Functions()

    @contextlib.contextmanager
    def stepping(stepper: Stepper) -> Iterator[None]:
        outer: Any = sys.gettrace()
        passed_over: set[object] = set()

        def on_call(frame: FrameType, event: str, arg: object) -> Any:
            local = None
            if outer is not None:
                local = outer(frame, event, arg)
                sys.settrace(on_call)  # coverage puts itself back whenever it is called
            module = frame.f_globals.get("__name__")
            if module in passed_over:
                return local
            stops = stepper.choose(frame)
            if isinstance(stops, Stops):
                return _step_through(frame, stops, stepper, local) if stops.offsets or stops.at_errors else local
            if stops is Skip.MODULE and module is not None:
                passed_over.add(module)
            return local

        _functions.ours, _functions.outer = on_call, outer
        sys.settrace(on_call)
        try:
            yield
        finally:
            if sys.gettrace() in (on_call, None):
                sys.settrace(outer)
            _functions.ours = _functions.outer = None

    def _step_through(frame: FrameType, stops: Stops, stepper: Stepper, local: Any) -> Any:
        offsets = stops.offsets

        def on_event(frame: FrameType, event: str, arg: Any) -> Any:
            if event == "opcode":
                if frame.f_lasti in offsets:
                    stepper.visit(frame, frame.f_lasti)
                return on_event
            if event == "exception" and stops.at_errors:
                stepper.see_error(arg[1].with_traceback(arg[2]))
            if local is not None:
                local(frame, event, arg)
            return on_event

        frame.f_trace_opcodes, frame.f_trace_lines = bool(offsets), local is not None
        return on_event

    def switch(is_on: bool) -> bool:
        """Python 3.11 runs all code slowly under a trace function, so it is turned off where none matters.

        Gives the setting to go back to.
        """
        ours, now = _functions.ours, sys.gettrace()
        if ours is not None and now is (_functions.outer if is_on else ours):
            sys.settrace(ours if is_on else _functions.outer)
        return now is ours


def paused(function: Callable[..., Result], /, *args: object) -> Result:
    """Calls a function that needs no stepping through, at full speed."""
    was_on = switch(False)
    try:
        return function(*args)
    finally:
        if was_on:
            switch(True)
