"""What a frame's bytecode says about the instruction that is running, and about what comes after it."""

from __future__ import annotations

import bisect
import builtins
import dis
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, TracebackType

_OFFSET = operator.attrgetter("offset")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_FILLERS = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")
_PROTOCOLS = ("__next__", "__getitem__", "__getattr__")
"""Python itself catches what these raise, to end a loop or to answer `hasattr`."""


def nested_code(code: CodeType) -> list[CodeType]:
    """A code object, and those of all functions inside it."""
    return [code, *(inner for each in code.co_consts if isinstance(each, CodeType) for inner in nested_code(each))]


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]


def _from(code: CodeType, offset: int) -> list[dis.Instruction]:
    steps = _instructions(code)
    return steps[bisect.bisect_left(steps, offset, key=_OFFSET) :]


def _ahead(frame: FrameType) -> list[dis.Instruction]:
    """The running instruction and all after it. `f_lasti` may point into the caches that follow an instruction."""
    steps = _instructions(frame.f_code)
    return steps[max(bisect.bisect_right(steps, frame.f_lasti, key=_OFFSET) - 1, 0) :]


def _straight(steps: Iterable[dis.Instruction]) -> Iterator[dis.Instruction]:
    """Up to the first instruction that may not go on to the next."""
    for step in steps:
        yield step
        if step.opcode in _JUMPS or step.opname.startswith(("RETURN", "RAISE", "RERAISE", "YIELD")):
            return


def _raises(code: CodeType, offset: int) -> bool:
    return any(step.opname == "RAISE_VARARGS" for step in _straight(_from(code, offset)))


def is_raise(entry: TracebackType) -> bool:
    """Whether this entry of a traceback stands on a `raise` or an `assert`."""
    return _from(entry.tb_frame.f_code, entry.tb_lasti)[0].opname == "RAISE_VARARGS"


def is_about_to_raise(frame: FrameType) -> bool:
    return _raises(frame.f_code, _ahead(frame)[0].offset)


def raising_answer(frame: FrameType) -> bool | None:
    """The answer to this frame's truth test, if any, after which it does nothing but raise."""
    first, *rest = _ahead(frame)
    # Tuples are compared item by item, and the first "not equal" settles the whole.
    in_comparison = first.opname == "COMPARE_OP" and first.argval in ("==", "!=")
    jump, *rest = rest if in_comparison or first.opname == "TO_BOOL" else [first, *rest]
    if not jump.opname.startswith("POP_JUMP") or not jump.opname.endswith(("TRUE", "FALSE")):
        return None
    jumps_on = jump.opname.endswith("TRUE")
    for outcome, offset in ((jumps_on, jump.argval), (not jumps_on, rest[0].offset)):
        if _raises(frame.f_code, offset):
            if not in_comparison:
                return outcome
            return False if outcome == (first.argval == "!=") else None
    return None


def called_for_effect(frame: FrameType) -> object:
    """The function that the running statement calls without using its result, if plain names lead to it; or None."""
    statement = itertools.takewhile(lambda step: not step.opname.startswith("STORE"), _straight(_ahead(frame)))
    call = next((a for a, b in itertools.pairwise(statement) if b.opname == "POP_TOP"), None)
    return _callee(frame, call) if call is not None and call.opname.startswith("CALL") else None


def _callee(frame: FrameType, call: dis.Instruction) -> object:
    """The instructions that load it start at the same place in the source as the call does."""
    start = _start(call)
    loads = [step for step in _instructions(frame.f_code) if step.opname.startswith("LOAD") and _start(step) == start]
    loads = list(itertools.dropwhile(lambda step: not step.opname.startswith(_VARIABLE_LOADS), loads))
    if not loads or start[1] is None or not isinstance(name := loads[0].argval, str):
        return None
    found = next((names[name] for names in (frame.f_locals, frame.f_globals, vars(builtins)) if name in names), None)
    for step in loads[1:]:
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            found = getattr(found, step.argval, None)
    return found


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    return (step.positions.lineno, step.positions.col_offset) if step.positions else (None, None)


def is_followed_by_constant_subscript(frame: FrameType) -> bool:
    """Whether the running instruction is the `x.shape` of `x.shape[-1]`."""
    steps = _ahead(frame)[1:3]
    if len(steps) < 2:
        return False
    index, subscript = steps
    is_constant = index.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(index.argval) is int
    return is_constant and (subscript.opname == "BINARY_SUBSCR" or subscript.argrepr == "[]")


def unpacking_targets(frame: FrameType) -> int | None:
    """The number of targets, if the frame is in the middle of `a, b = ...`."""
    step = _ahead(frame)[0]
    return step.argval if step.opname == "UNPACK_SEQUENCE" else None


def may_catch(frame: FrameType, error: type[BaseException] | None) -> bool:
    """Whether this error, or any error for None, could be swallowed if the running instruction raised it."""
    return frame.f_code.co_name in _PROTOCOLS or has_except_clause(frame, error)


@functools.lru_cache(maxsize=256)
def _handlers(code: CodeType) -> list[tuple[int, int, int]]:
    return [(entry.start, entry.end, entry.target) for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]


def has_except_clause(frame: FrameType, error: type[BaseException] | None) -> bool:
    """Whether an `except` clause around the running instruction may take this error without raising in turn."""
    code, offset, visited = frame.f_code, frame.f_lasti, set()
    while code.co_exceptiontable and offset not in visited:
        visited.add(offset)
        target = next((target for start, end, target in _handlers(code) if start <= offset < end), None)
        if target is None:
            break
        offset = clause = target
        while True:
            steps = [step for step in _straight(_from(code, clause)) if step.opname != "PUSH_EXC_INFO"]
            if steps[0].opname == "POP_TOP":  # a bare `except:`
                return steps[-1].opname != "RAISE_VARARGS"
            if len(steps) < 2 or steps[-2].opname != "CHECK_EXC_MATCH":
                break
            if _may_match(frame, steps[:-2], error) and not _raises(code, steps[-1].offset + 1):
                return True
            clause = steps[-1].argval
    return False


def _may_match(frame: FrameType, loads: list[dis.Instruction], error: type[BaseException] | None) -> bool:
    for step in loads:
        if step.opname != "BUILD_TUPLE":
            caught = frame.f_globals.get(step.argval, getattr(builtins, str(step.argval), None))
            if error is None or not isinstance(caught, type) or issubclass(error, caught):
                return True
    return False
