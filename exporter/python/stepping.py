"""Calls back just before chosen instructions run, in whatever function of this thread they stand."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Container, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")
Choose = Callable[[FrameType], Container[int] | None]
"""The offsets to stop at in the code of a frame that starts. None passes over its whole module from now on."""
Visit = Callable[[FrameType, int], None]

if sys.version_info >= (3, 12):
    _UNRESERVED_TOOL = 4

    @contextlib.contextmanager
    def stepping(choose: Choose, visit: Visit) -> Iterator[None]:
        """Calls `visit(frame, offset)` before each instruction that `choose` picks."""
        monitoring, events, thread = sys.monitoring, sys.monitoring.events, threading.get_ident()
        chosen: dict[int, tuple[CodeType, Container[int]]] = {}

        def on_start(code: CodeType, _: int) -> object:
            if offsets := choose(sys._getframe(1)):
                chosen[id(code)] = code, offsets
                monitoring.set_local_events(_UNRESERVED_TOOL, code, events.INSTRUCTION)
            return monitoring.DISABLE

        def on_instruction(code: CodeType, offset: int) -> object:
            if offset not in chosen[id(code)][1]:
                return monitoring.DISABLE
            if threading.get_ident() == thread:
                visit(sys._getframe(1), offset)
            return None

        monitoring.use_tool_id(_UNRESERVED_TOOL, "onnx-exporter")
        try:
            monitoring.register_callback(_UNRESERVED_TOOL, events.PY_START, on_start)
            monitoring.register_callback(_UNRESERVED_TOOL, events.INSTRUCTION, on_instruction)
            monitoring.set_events(_UNRESERVED_TOOL, events.PY_START)
            monitoring.restart_events()
            yield
        finally:
            monitoring.set_events(_UNRESERVED_TOOL, events.NO_EVENTS)
            for code, _ in chosen.values():
                monitoring.set_local_events(_UNRESERVED_TOOL, code, events.NO_EVENTS)
            for event in (events.PY_START, events.INSTRUCTION):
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
    def stepping(choose: Choose, visit: Visit) -> Iterator[None]:
        """Calls `visit(frame, offset)` before each instruction that `choose` picks."""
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
            offsets = choose(frame)
            if offsets is None and module is not None:
                passed_over.add(module)
            return _step_through(frame, offsets, visit, local) if offsets else local

        _functions.ours, _functions.outer = on_call, outer
        sys.settrace(on_call)
        try:
            yield
        finally:
            if sys.gettrace() in (on_call, None):
                sys.settrace(outer)
            _functions.ours = _functions.outer = None

    def _step_through(frame: FrameType, offsets: Container[int], visit: Visit, local: Any) -> Any:
        def on_event(frame: FrameType, event: str, arg: object) -> Any:
            if event != "opcode":
                if local is not None:
                    local(frame, event, arg)
            elif frame.f_lasti in offsets:
                visit(frame, frame.f_lasti)
            return on_event

        frame.f_trace_opcodes, frame.f_trace_lines = True, local is not None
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
