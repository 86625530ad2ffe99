"""What the exception handlers around a running instruction would do with an error."""

from __future__ import annotations

import builtins
import dis
import enum
import functools
from collections.abc import Iterator
from types import CodeType, FrameType

from exporter.python.bytecode import JUMPS, instructions_from, straight


class Handling(enum.IntEnum):
    PASSES = 0
    """The error certainly goes on to the caller."""
    UNKNOWN = 1
    """Only raising it can tell: a context manager gets it, or it is turned into another."""
    CATCHES = 2
    """An `except` clause takes it, and need not raise."""


def handling(frame: FrameType, error: type[BaseException]) -> Handling:
    return max((_handler(frame, start, error) for start in _handlers_around(frame)), default=Handling.PASSES)


@functools.lru_cache(maxsize=256)
def _exception_table(code: CodeType) -> list[tuple[int, int, int]]:
    return [(entry.start, entry.end, entry.target) for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]


def _handlers_around(frame: FrameType) -> Iterator[int]:
    """Their offsets, the innermost first. Each lies within the range of the next."""
    table, offset, visited = _exception_table(frame.f_code), frame.f_lasti, set()
    while offset not in visited:
        visited.add(offset)
        target = next((target for start, end, target in table if start <= offset < end), None)
        if target is None:
            return
        yield (offset := target)


def _handler(frame: FrameType, offset: int, error: type[BaseException]) -> Handling:
    code = frame.f_code
    while True:
        steps = [step for step in straight(instructions_from(code, offset)) if step.opname != "PUSH_EXC_INFO"]
        if steps[0].opname == "POP_TOP":  # a bare `except:`
            return _clause(steps)
        if len(steps) < 2 or steps[-2].opname != "CHECK_EXC_MATCH":  # a `with`, a `finally`, or no clause is left
            return Handling.UNKNOWN if _can_resume(code, offset) else Handling.PASSES
        if _may_match(frame, steps[:-2], error):
            outcome = _clause(list(straight(instructions_from(code, steps[-1].offset + 1))))
            return max(outcome, _handler(frame, steps[-1].argval, error))
        offset = steps[-1].argval


def _clause(steps: list[dis.Instruction]) -> Handling:
    if steps[-1].opname != "RAISE_VARARGS":
        return Handling.CATCHES
    return Handling.PASSES if steps[-1].arg == 0 else Handling.UNKNOWN


def _can_resume(code: CodeType, offset: int) -> bool:
    """Whether some path from here ends otherwise than by raising the same error again."""
    pending, visited = [offset], set()
    while pending:
        *_, last = straight(instructions_from(code, pending.pop()))
        if last.offset in visited or last.opname == "RERAISE":
            continue
        visited.add(last.offset)
        if last.opcode not in JUMPS:
            return True
        pending.append(last.argval)
        if not last.opname.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")):
            pending.append(last.offset + 1)
    return False


def _may_match(frame: FrameType, loads: list[dis.Instruction], error: type[BaseException]) -> bool:
    for step in loads:
        if step.opname != "BUILD_TUPLE":
            name = step.argval if step.opname == "LOAD_GLOBAL" else ""
            caught = frame.f_globals.get(name, getattr(builtins, name, None))
            if not isinstance(caught, type) or issubclass(error, caught):
                return True
    return False
