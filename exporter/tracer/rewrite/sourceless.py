"""For a function without source, replaces the builtins that it calls in its bytecode."""

from __future__ import annotations

import builtins
import dis
import itertools
import math
import sys
import types
from collections.abc import Mapping

from exporter.tracer.rewrite.symbolic_builtins import REPLACEMENTS, callee

_MATH = types.ModuleType("math")
vars(_MATH).update({name: callee(value) for name, value in vars(math).items()})


def with_symbolic_builtins(code: types.CodeType, namespace: Mapping[str, object]) -> types.CodeType:
    """Code that loads the replacement wherever a global that has one is loaded to be called."""
    constants = [with_symbolic_builtins(c, namespace) if isinstance(c, types.CodeType) else c for c in code.co_consts]
    bytecode = bytearray(code.co_code)
    for step, following in itertools.pairwise(dis.get_instructions(code)):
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
