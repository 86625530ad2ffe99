"""Finds the instructions that tell what an object is without asking it: `type(x)`, `is`, `isinstance(x, list)`."""

from __future__ import annotations

import dis
import enum
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType

import torch

from exporter.python.bytecode import instructions_from
from shape_inference import torch_private

UNKNOWN = object()
"""An operand that cannot be told without running code."""

_IS, _MATCH_CLASS, _LOAD_CONST, _LOAD_GLOBAL, _EXTENDED_ARG, _CACHE = (
    dis.opmap[name] for name in ("IS_OP", "MATCH_CLASS", "LOAD_CONST", "LOAD_GLOBAL", "EXTENDED_ARG", "CACHE")
)
_LIST_CLASSES = frozenset({"list", "List", "MutableSequence"})


class Test(enum.Enum):
    CALL = enum.auto()
    """Loads `type`, `id` or `isinstance` to call it. For any class but `list`, the last asks for `__class__`."""
    AFTER_CALL = enum.auto()
    """The instruction after that."""
    TYPE_AS_VALUE = enum.auto()
    INDIRECT = enum.auto()
    """Loads something that leads to a test by another name, such as `operator.is_`."""
    IDENTITY_OF_FLAG = enum.auto()
    IDENTITY = enum.auto()
    CLASS_PATTERN = enum.auto()


def _find(code: CodeType, opcode: int) -> Iterator[tuple[int, int, int]]:
    """The offset and argument of each such instruction, and the offset of the next."""
    raw = code.co_code
    opcodes = raw[::2]
    at = opcodes.find(opcode)
    while at >= 0:
        first = at - 1 if opcodes[at - 1] == _EXTENDED_ARG else at
        after = next(index for index in itertools.count(at + 1) if opcodes[index] != _CACHE)
        yield 2 * first, int.from_bytes(raw[2 * first + 1 : 2 * at + 2 : 2]), 2 * after
        at = opcodes.find(opcode, after)


def type_tests(code: CodeType, namespace: Mapping[str, object]) -> dict[int, Test]:
    """By offset. It reads the bare bytes, since it is asked of every function that runs."""
    names = code.co_names
    found = {offset: test for offset, _, _ in _find(code, _IS) if (test := _identity_test(code, offset))}
    indirect = {name for name in names if namespace.get(name) is type}
    if "is_" in names or "is_not" in names:
        indirect |= {"operator", "is_", "is_not"}
    if "type" in names and "builtins" in names:
        indirect.add("builtins")
    builtins = {"type", "id"}
    if not _LIST_CLASSES.isdisjoint(names):
        builtins.add("isinstance")
        found |= {offset: Test.CLASS_PATTERN for offset, _, _ in _find(code, _MATCH_CLASS)}
    if indirect or not builtins.isdisjoint(names):
        for offset, argument, after in _find(code, _LOAD_GLOBAL):
            name, is_called = names[argument >> 1], argument & 1
            if name in builtins and is_called:
                found |= {offset: Test.CALL, after: found.get(after, Test.AFTER_CALL)}
            elif name == "type":
                found[offset] = Test.TYPE_AS_VALUE
            elif name in indirect:
                found[offset] = Test.INDIRECT
    return found


def _identity_test(code: CodeType, offset: int) -> Test | None:
    raw = code.co_code
    if (dis.opname[raw[offset - 4]], dis.opname[raw[offset - 2]]) == ("COPY", "LOAD_COMMON_CONSTANT"):
        return None  # Python 3.14 itself asks whether `any`, `all` or `tuple` is the builtin
    if raw[offset - 2] != _LOAD_CONST or raw[offset - 4] == _EXTENDED_ARG:
        return Test.IDENTITY
    return {bool: Test.IDENTITY_OF_FLAG, int: Test.IDENTITY}.get(type(code.co_consts[raw[offset - 1]]))


def loaded_name(code: CodeType, offset: int) -> str:
    """The global that the instruction at this offset loads."""
    raw = code.co_code
    length = 2 if raw[offset] == _EXTENDED_ARG else 1
    return code.co_names[int.from_bytes(raw[offset + 1 : offset + 2 * length : 2]) >> 1]


def _around(frame: FrameType, offset: int) -> tuple[Sequence[dis.Instruction], int]:
    steps = instructions_from(frame.f_code, 0)
    return steps, next(index for index, step in enumerate(steps) if step.offset >= offset)


def is_passed_on(frame: FrameType, offset: int) -> bool:
    """Whether the `type` that is about to be loaded may be called later, rather than serve as a class."""
    steps, at = _around(frame, offset)
    is_mapped = "map" in (steps[at - 1].argval, steps[at - 2].argval)
    return is_mapped or steps[at + 1].opname.startswith(("STORE", "KW_NAMES"))


def identity_operands(frame: FrameType, offset: int) -> list[object]:
    """The operands of the `is` that is about to run."""
    steps, at = _around(frame, offset)
    right = _start_of_path(steps, at)
    if right == at:
        return _operands_by_place(frame, steps, at)
    left = steps[_start_of_path(steps, right) : right]
    return [_value(frame, steps[right:at]), _value(frame, left) if left else _value_of_getattr(frame, steps, right)]


def _value_of_getattr(frame: FrameType, steps: Sequence[dis.Instruction], end: int) -> object:
    """That of the `getattr(owner, name)` which ends before `end`, if one does."""
    if steps[end].is_jump_target or (steps[end - 1].opname, steps[end - 1].arg) != ("CALL", 2):
        return UNKNOWN
    end -= 2 if steps[end - 2].opname == "PRECALL" else 1
    second = _start_of_path(steps, end)
    first = _start_of_path(steps, second)
    function = steps[first - 1]
    is_straight = not any(step.is_jump_target for step in steps[first : end + 1])
    if not is_straight or function.opcode != _LOAD_GLOBAL or _value(frame, [function]) is not getattr:
        return UNKNOWN
    name = _value(frame, steps[second:end])
    return _attribute(_value(frame, steps[first:second]), name) if type(name) is str else UNKNOWN


def _operands_by_place(frame: FrameType, steps: Sequence[dis.Instruction], at: int) -> list[object]:
    """The right operand is computed. The left one may still be a plain name, which starts where the test does."""
    place = steps[at].positions
    for index in reversed(range(at)):
        own = steps[index].positions
        if place and own and (own.lineno, own.col_offset) == (place.lineno, place.col_offset):
            is_whole = place.col_offset is not None and steps[index].opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
            return [UNKNOWN, _value(frame, [steps[index]]) if is_whole else UNKNOWN]
    return [UNKNOWN, UNKNOWN]


def _start_of_path(steps: Sequence[dis.Instruction], end: int) -> int:
    """Where the `name.a.b` that ends before `end` starts; `end` itself if something else ends there."""
    start = end - 1
    while steps[start].opname == "LOAD_ATTR":
        start -= 1
    is_straight = not any(step.is_jump_target for step in steps[start + 1 : end + 1])
    is_load = steps[start].opname.startswith("LOAD") and not isinstance(steps[start].argval, tuple)
    return start if is_straight and is_load else end


def _value(frame: FrameType, path: Sequence[dis.Instruction]) -> object:
    if not path:
        return UNKNOWN
    first, *attributes = path
    if first.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        value = first.argval
    elif first.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
        value = frame.f_locals.get(first.argval, UNKNOWN)
    elif first.opcode == _LOAD_GLOBAL:
        value = frame.f_globals.get(first.argval, frame.f_builtins.get(first.argval, UNKNOWN))
    else:
        return UNKNOWN
    for step in attributes:
        value = _attribute(value, step.argval)
    return value


def _attribute(owner: object, name: str) -> object:
    if name == "__class__":
        return object
    found = UNKNOWN if owner is UNKNOWN else inspect.getattr_static(owner, name, UNKNOWN)
    if found is UNKNOWN and isinstance(owner, torch.nn.Module):
        return next((table[name] for table in torch_private.tables(owner) if name in table), UNKNOWN)
    return UNKNOWN if hasattr(type(found), "__get__") else found
