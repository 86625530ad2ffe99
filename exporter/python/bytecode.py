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
JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_FILLERS = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")
_READING_ANY_VARIABLE = frozenset({"locals", "vars", "eval", "exec"})
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")


def nested_code(code: CodeType) -> list[CodeType]:
    """A code object, and those of all functions inside it."""
    return [code, *(inner for each in code.co_consts if isinstance(each, CodeType) for inner in nested_code(each))]


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]


def instructions_from(code: CodeType, offset: int) -> list[dis.Instruction]:
    steps = _instructions(code)
    return steps[bisect.bisect_left(steps, offset, key=_OFFSET) :]


def _ahead(frame: FrameType) -> list[dis.Instruction]:
    """The running instruction and all after it. `f_lasti` may point into the caches that follow an instruction."""
    steps = _instructions(frame.f_code)
    return steps[max(bisect.bisect_right(steps, frame.f_lasti, key=_OFFSET) - 1, 0) :]


def straight(steps: Iterable[dis.Instruction]) -> Iterator[dis.Instruction]:
    """Up to the first instruction that may not go on to the next."""
    for step in steps:
        yield step
        if step.opcode in JUMPS or step.opname.startswith(("RETURN", "RAISE", "RERAISE", "YIELD")):
            return


def may_be_read(frame: FrameType, name: str) -> bool:
    """Whether the frame may still use what one of its variables holds now."""
    code = frame.f_code
    if name in (*code.co_cellvars, *code.co_freevars) or not _READING_ANY_VARIABLE.isdisjoint(code.co_names):
        return True
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    pending, done = [_ahead(frame)[0].offset, *(handler.target for handler in handlers)], set()
    while pending:
        for step in itertools.takewhile(lambda step: step.offset not in done, instructions_from(code, pending.pop())):
            done.add(step.offset)
            if step.opcode in dis.haslocal and name in (step.argval if type(step.argval) is tuple else [step.argval]):
                if "LOAD" in step.opname:
                    return True
                break
            if step.opcode in JUMPS:
                pending.append(step.argval)
            if step.opname.startswith("RETURN"):
                break
    return False


def _raised_at(frame: FrameType, offset: int) -> type[Exception] | None:
    """The error that the frame raises without any further test if it goes on here, where plain names tell which."""
    steps = list(straight(instructions_from(frame.f_code, offset)))
    if len(steps) < 2 or steps[-1].opname != "RAISE_VARARGS" or steps[-1].arg != 1:
        return None
    if any(step.opname == "LOAD_ASSERTION_ERROR" or step.argrepr == "AssertionError" for step in steps):
        return AssertionError
    raised = _named_at(frame, steps[-2])
    return raised if isinstance(raised, type) and issubclass(raised, Exception) else None


def is_raise(entry: TracebackType) -> bool:
    """Whether this entry of a traceback stands on a `raise` or an `assert`."""
    return instructions_from(entry.tb_frame.f_code, entry.tb_lasti)[0].opname == "RAISE_VARARGS"


def about_to_raise(frame: FrameType) -> type[Exception] | None:
    """The error for which the running instruction prepares, if any."""
    return _raised_at(frame, _ahead(frame)[0].offset)


def raising_answer(frame: FrameType, is_ordering: bool) -> tuple[bool, type[Exception]] | None:
    """The answer to this frame's truth test, if any, after which it does nothing but raise; and what it raises.

    From Python 3.13 a comparison tests its own result. `is_ordering` tells that from an `==` of two tuples' items.
    """
    first, *rest = _ahead(frame)
    # Tuples are compared item by item, and the first "not equal" settles the whole.
    in_comparison = first.opname == "COMPARE_OP" and first.argval in ("==", "!=")
    is_own_result = is_ordering and first.opname == "COMPARE_OP" and not in_comparison
    jump, *rest = rest if in_comparison or is_own_result or first.opname == "TO_BOOL" else [first, *rest]
    if not jump.opname.startswith("POP_JUMP") or not jump.opname.endswith(("TRUE", "FALSE")):
        return None
    jumps_on = jump.opname.endswith("TRUE")
    for outcome, offset in ((jumps_on, jump.argval), (not jumps_on, rest[0].offset)):
        if raised := _raised_at(frame, offset):
            if not in_comparison:
                return outcome, raised
            return (False, raised) if outcome == (first.argval == "!=") else None
    return None


def called_for_effect(frame: FrameType) -> object:
    """The function that the running statement calls without using its result, if plain names lead to it; or None."""
    statement = itertools.takewhile(lambda step: not step.opname.startswith("STORE"), straight(_ahead(frame)))
    call = next((a for a, b in itertools.pairwise(statement) if b.opname == "POP_TOP"), None)
    return _named_at(frame, call) if call is not None and call.opname.startswith("CALL") else None


def _named_at(frame: FrameType, at: dis.Instruction) -> object:
    """What the dotted name means that starts at the same place in the source as this instruction, such as a call."""
    start = _start(at)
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


def running_operator(frame: FrameType) -> str | None:
    """Such as `+` or `+=`, which a reflected method cannot tell apart. None if the frame is in a call instead."""
    step = _ahead(frame)[0]
    return step.argrepr if step.opname == "BINARY_OP" else None


def unpacking_targets(frame: FrameType) -> int | None:
    """The number of targets, if the frame is in the middle of `a, b = ...`."""
    step = _ahead(frame)[0]
    return step.argval if step.opname == "UNPACK_SEQUENCE" else None
