"""What the call stack and its bytecode say about the Python that is being traced."""

from __future__ import annotations

import bisect
import builtins
import dis
import enum
import functools
import itertools
import operator
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, TracebackType

import numpy
import torch

from exporter.ir.graph import Origin
from shape_inference import torch_private

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_TORCH = os.path.dirname(torch.__file__)
_REPORTS = re.compile(r"p?print|warnings.warn|(?i:.*log(ger|ging)?)\.(debug|info|warning|error|critical)(_once)?")
_ASSERTS = re.compile(r"(\b|_)(assert|check)(_\w+)?$")
_PROTOCOLS = ("__next__", "__getitem__", "__getattr__")
"""Python itself catches what these raise, to end a loop or to answer `hasattr`."""
_OFFSET = operator.attrgetter("offset")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


class Role(enum.Enum):
    USER = "the model's own code"
    HELPER = "code that the model calls: it may be rewritten, but its lines mean nothing to the user"
    PLUMBING = "the tracer, and what only passes calls on"


def _within(folder: str, *names: str) -> tuple[str, ...]:
    return tuple(os.path.join(folder, *name.split("/")) for name in names)


_ROLES = (
    (Role.USER, _within(_ROOT, "exporter/sources/")),
    (Role.HELPER, _within(_ROOT, "exporter/tracer/higher_order.py", "symbolic/decompositions/")),
    (Role.PLUMBING, _within(_ROOT, "exporter/", "symbolic/", "shape_inference/")),
    (Role.PLUMBING, _within(_TORCH, "nn/modules/module.py", "nn/modules/container.py", "utils/", "fx/", "_dynamo/")),
    (Role.PLUMBING, _within(_TORCH, "overrides.py", "_ops.py", "_tensor.py", "_jit_internal.py", "__init__.py")),
    (Role.HELPER, _within(_TORCH, "")),
    (Role.PLUMBING, _within(os.path.dirname(numpy.__file__), "")),
    (Role.USER, _within(sysconfig.get_path("purelib"), "")),
    (Role.PLUMBING, (*_within(sysconfig.get_path("stdlib"), ""), "<frozen")),
)


@functools.cache
def role_of(file: str) -> Role:
    if "site-packages" in file and not file.startswith((_TORCH, _ROOT)) and f"{os.sep}numpy{os.sep}" not in file:
        return Role.USER  # a system-wide site-packages lies inside the standard library's folder
    return next((role for role, prefixes in _ROLES if file.startswith(prefixes)), Role.USER)


def stack(stop: FrameType | None, start: FrameType | None = None) -> Iterator[FrameType]:
    """The frames of the model and its helpers, from the innermost up to `stop`."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None and frame is not stop:
        if role_of(frame.f_code.co_filename) is not Role.PLUMBING:
            yield frame
        frame = frame.f_back


def origin(stop: FrameType | None, module_paths: Mapping[int, str]) -> Origin:
    frame: FrameType | None = sys._getframe(1)
    module, line, fallback = None, None, None
    while frame is not None and frame is not stop and (module is None or line is None):
        code = frame.f_code
        if code is torch_private.MODULE_CALL:
            module = module_paths.get(id(frame.f_locals["self"])) if module is None else module
        elif line is None and (role := role_of(code.co_filename)) is not Role.PLUMBING:
            if role is Role.USER:
                line = code.co_filename, frame.f_lineno
            else:
                fallback = code.co_filename, frame.f_lineno
        frame = frame.f_back
    return Origin(module or "", *(line or fallback or ("", 0)))


def _entries(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def origin_of_error(error: BaseException) -> Origin:
    places = [(entry.tb_frame.f_code.co_filename, entry.tb_lineno) for entry in _entries(error.__traceback__)]
    for role in (Role.USER, Role.HELPER):
        if matching := [place for place in places if role_of(place[0]) is role]:
            return Origin("", *matching[-1])
    return Origin()


def frame_of(error: BaseException) -> FrameType:
    *_, last = _entries(error.__traceback__)
    return last.tb_frame


def is_deliberate(error: BaseException) -> bool:
    """Whether the model raised this with a `raise` or an `assert`, rather than an operation failing."""
    *_, last = _entries(error.__traceback__)
    file = last.tb_frame.f_code.co_filename
    if role_of(file) is Role.PLUMBING and not file.startswith(_TORCH):
        return False
    return next(_from(last.tb_frame.f_code, last.tb_lasti)).opname == "RAISE_VARARGS"


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "NOP", "NOT_TAKEN")]


def _from(code: CodeType, offset: int) -> Iterator[dis.Instruction]:
    steps = _instructions(code)
    return iter(steps[bisect.bisect_left(steps, offset, key=_OFFSET) :])


def _ahead(frame: FrameType) -> list[dis.Instruction]:
    """The running instruction and all after it. `f_lasti` may point into the caches that follow an instruction."""
    steps = _instructions(frame.f_code)
    return steps[max(bisect.bisect_right(steps, frame.f_lasti, key=_OFFSET) - 1, 0) :]


def _straight(steps: Iterator[dis.Instruction] | list[dis.Instruction]) -> Iterator[dis.Instruction]:
    for step in steps:
        yield step
        if step.opcode in _JUMPS or step.opname.startswith(("RETURN", "RAISE", "RERAISE", "YIELD")):
            return


def _raises(code: CodeType, offset: int) -> bool:
    return any(step.opname == "RAISE_VARARGS" for step in _straight(_from(code, offset)))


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
            return outcome if not in_comparison else False if outcome == (first.argval == "!=") else None
    return None


def is_for_message(stop: FrameType | None, is_text: bool) -> bool:
    """Whether the number being read only goes into an error, a warning, a log or a `print`."""
    frame = next(stack(stop), None)
    if frame is None:
        return False
    steps = list(_straight(_ahead(frame)))
    if steps[-1].opname == "RAISE_VARARGS":
        return is_text or not may_catch(stop, None)
    statement = itertools.takewhile(lambda step: not step.opname.startswith("STORE"), steps)
    call = next((a for a, b in itertools.pairwise(statement) if b.opname == "POP_TOP"), None)
    if call is None or not call.opname.startswith("CALL"):
        return False
    loads = (step for step in _instructions(frame.f_code) if _start(step) == _start(call) and "LOAD" in step.opname)
    name = ".".join(step.argval for step in loads if isinstance(step.argval, str) and step.argval != "callee")
    return bool(_REPORTS.fullmatch(name) or (is_text and _ASSERTS.search(name)))


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    return (step.positions.lineno, step.positions.col_offset) if step.positions else (None, None)


def is_followed_by_constant_subscript(frame: FrameType) -> bool:
    _, index, subscript, *_ = *_ahead(frame), None, None
    return (
        index is not None
        and subscript is not None
        and index.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        and type(index.argval) is int
        and (subscript.opname == "BINARY_SUBSCR" or subscript.argrepr == "[]")
    )


def is_unpacking(stop: FrameType | None) -> int | None:
    """The number of targets, if the model is in the middle of `a, b = ...`."""
    frame = next(stack(stop), None)
    step = frame and _ahead(frame)[0]
    return step.argval if step and step.opname == "UNPACK_SEQUENCE" else None


def may_catch(stop: FrameType | None, error: type[BaseException] | None, start: FrameType | None = None) -> bool:
    """Whether an `except` clause of the model could swallow this error, or any error for None."""
    return any(frame.f_code.co_name in _PROTOCOLS or _catches(frame, error) for frame in stack(stop, start))


def is_inside_try(stop: FrameType | None) -> bool:
    """Whether the line that is running has a handler of its own for an operator's error."""
    frame = next(stack(stop), None)
    return frame is not None and any(_catches(frame, error) for error in (RuntimeError, IndexError))


@functools.lru_cache(maxsize=256)
def _handlers(code: CodeType) -> list[tuple[int, int, int]]:
    return [(entry.start, entry.end, entry.target) for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]


def _catches(frame: FrameType, error: type[BaseException] | None) -> bool:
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
