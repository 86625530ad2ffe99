"""Modules that import an attribute when it is first read, as those of transformers do."""

from __future__ import annotations

import contextlib
import itertools
import types
from collections.abc import Iterator, Mapping

from exporter.python import bytecode, frames


def named_attributes(code: types.CodeType, table: Mapping[str, object]) -> Iterator[object]:
    """Loads each `module.attribute` that the code spells out, so that it can be watched like any other.

    Left to the model, that would be a look-up by name, of something that no snapshot holds.
    """
    if not any(map(_is_lazy, map(table.get, code.co_names))):
        return
    steps = bytecode.instructions_from(code, 0)
    for position, step in enumerate(steps):
        owner = table.get(step.argval) if step.opname == "LOAD_GLOBAL" else None
        for read in itertools.takewhile(
            lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[position + 1 :]
        ):
            if not _is_lazy(owner) or read.argval not in vars(owner).get("__all__", ()):
                break
            with contextlib.suppress(Exception):  # the model gets that error, if it comes to this line
                getattr(owner, read.argval)
            owner = vars(owner).get(read.argval)
            yield owner


def _is_lazy(item: object) -> bool:
    if not issubclass(kind := type(item), types.ModuleType):
        return False
    table = vars(item)
    is_models = frames.role_of_module(str(table.get("__name__")), str(table.get("__file__"))) is frames.Role.MODEL
    return is_models and ("__getattr__" in table or hasattr(kind, "__getattr__"))
