"""For a function without source, replaces the builtins that it calls in its bytecode."""

from __future__ import annotations

import builtins
import dis
import itertools
import math
import sys
import types
from collections.abc import Mapping

from exporter.tracer.rewrite.identity import FALSE, TRUE
from exporter.tracer.rewrite.replacements import REPLACEMENTS, callee

_MATH = types.ModuleType("math")
vars(_MATH).update({name: callee(value) for name, value in vars(math).items()})


def _is_test_of_flag(step: dis.Instruction, following: dis.Instruction) -> bool:
    """Whether this is an `is True` or `is False` that `in` can take the place of. From Python 3.13, `in` is longer."""
    is_flag = step.opname == "LOAD_CONST" and type(step.argval) is bool and (step.arg or 0) <= 0xFF
    return is_flag and following.opname == "IS_OP" and not following.is_jump_target and sys.version_info < (3, 13)


def with_symbolic_builtins(code: types.CodeType, namespace: Mapping[str, object]) -> types.CodeType:
    """Code that loads the replacement wherever a global that has one is loaded to be called."""
    constants = [with_symbolic_builtins(c, namespace) if isinstance(c, types.CodeType) else c for c in code.co_consts]
    bytecode = bytearray(code.co_code)
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        if _is_test_of_flag(step, following) and len(constants) <= 0xFF:
            bytecode[step.offset + 1], bytecode[following.offset] = len(constants), dis.opmap["CONTAINS_OP"]
            constants.append(TRUE if step.argval else FALSE)
        if step.opname != "LOAD_GLOBAL" or step.arg is None or max(step.arg, len(constants)) > 0xFF:
            continue
        value, is_called = namespace.get(step.argval, getattr(builtins, step.argval, None)), bool(step.arg & 1)
        if value is math or (is_called and id(value) in REPLACEMENTS):
            null = [dis.opmap["PUSH_NULL"], 0] if is_called else []
            load = [dis.opmap["LOAD_CONST"], len(constants)]
            new = load + null if sys.version_info >= (3, 13) else null + load
            padding = [dis.opmap["NOP"], 0] * ((following.offset - step.offset - len(new)) // 2)
            bytecode[step.offset : following.offset] = new + padding
            constants.append(_MATH if value is math else REPLACEMENTS[id(value)])
    return code.replace(co_code=bytes(bytecode), co_consts=tuple(constants))
