"""Whether code that was compiled again from a function's source is the code that the function runs."""

from __future__ import annotations

import bisect
import dis
import itertools
from collections.abc import Container
from types import CodeType

from exporter.python.bytecode import JUMPS

_FILLERS = ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "PUSH_NULL")
"""With `LOAD_METHOD`, `PUSH_NULL` differs by whether the compiler saw that a name is an imported module."""
_LAYOUT = ("JUMP", "RETURN", "RERAISE", "POP_TOP", "POP_EXCEPT")


def is_same_code(a: CodeType, b: CodeType) -> bool:
    is_equal = a.replace(co_name=b.co_name, co_flags=b.co_flags, co_firstlineno=b.co_firstlineno) == b
    return is_equal or _listing(a) == _listing(b)


def is_same_outside(a: CodeType, b: CodeType, lines: Container[int]) -> bool:
    """The same, if an import hook has rewritten the statements on these lines.

    That moves the jumps around them, so the nesting of the other statements is read from their columns.
    """
    return _placed_listing(a, lines) == _placed_listing(b, lines)


def _steps(code: CodeType) -> list[dis.Instruction]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]
    pairs = itertools.zip_longest(steps, steps[1:])
    return [step for step, after in pairs if after is None or after.argval != "__qualname__"]


def _name(step: dis.Instruction) -> str:
    return step.opname.replace("LOAD_METHOD", "LOAD_ATTR")


def _parameters(code: CodeType) -> object:
    count = code.co_argcount + code.co_kwonlyargcount
    return code.co_varnames[:count], code.co_argcount, code.co_posonlyargcount


def _operand(code: CodeType, step: dis.Instruction) -> str:
    """As text, in which 1, 1.0 and True differ."""
    value = code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _listing(code: CodeType) -> list[object]:
    steps = _steps(code)
    offsets = [step.offset for step in steps]
    listing = [_parameters(code)]
    for step in steps:
        if step.opcode in JUMPS:
            listing.append((step.opname, bisect.bisect_left(offsets, step.argval)))
        elif isinstance(step.argval, CodeType):
            listing.append(_listing(step.argval))
        else:
            listing.append((_name(step), _operand(code, step)))
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        listing.append([bisect.bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)])
    return listing


def _placed_listing(code: CodeType, skipped: Container[int]) -> list[object]:
    listing = [_parameters(code)]
    for step in _steps(code):
        line, _, column, _ = step.positions or (None,) * 4
        if line is None or line in skipped or step.opname.startswith(_LAYOUT) or step.argval is None:
            continue
        if isinstance(step.argval, CodeType):
            listing.append(_placed_listing(step.argval, skipped))
        elif step.opcode in JUMPS:
            listing.append((step.opname.rpartition("_IF_")[2], line))
        elif step.opname not in ("RESUME", "MAKE_CELL", "COPY_FREE_VARS"):
            place = (line, column) if step.opname.startswith(("LOAD_FAST", "STORE_FAST")) else None
            listing.append((_name(step), _operand(code, step), place))
    return listing
