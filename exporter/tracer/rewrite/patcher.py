"""Finds the function objects that hold marked lines, and gives them rewritten code."""

from __future__ import annotations

import gc
from collections.abc import Callable
from types import CodeType, FunctionType

from exporter.python.bytecode import nested_code
from exporter.tracer.core.marked_lines import MarkedLines, encloses
from exporter.tracer.rewrite.recompile import recompile
from exporter.tracer.rewrite.sourceless import with_symbolic_builtins


class Patcher:
    """Rewrites between two traces. `install(function, code)` puts code into a function for the rest of the export."""

    def __init__(self, lines: MarkedLines, install: Callable[[FunctionType, CodeType], None]) -> None:
        self._lines, self._install = lines, install
        self._originals: dict[FunctionType, CodeType] = {}
        self._rewritten: dict[int, CodeType] = {}
        """By id, all code that we compiled. A closure that such code makes needs no rewriting of its own."""

    def rewrite_marked(self) -> None:
        lines, found = self._lines, self._marked_functions()
        files = {frame.f_code.co_filename for frame in lines.frames} | {each.__code__.co_filename for each in found}
        for function in found:
            if id(function.__code__) not in self._rewritten:
                self._originals.setdefault(function, function.__code__)
        for function, code in self._originals.items():
            if code.co_filename in files:
                lines.replaced.update(map(id, nested_code(code)))
                new = recompile(function, code, lines.by_file[code.co_filename])
                if new is None:
                    new = with_symbolic_builtins(code, function.__globals__)
                else:
                    lines.recompiled.update((id(inner), inner) for inner in nested_code(new))
                self._rewritten.update((id(inner), inner) for inner in nested_code(new))
                self._install(function, new)
        lines.frames, lines.escaped = [], []

    def _marked_functions(self) -> list[FunctionType]:
        """A frame gives away its function only once it has ended."""
        found = [
            referent
            for frame in self._lines.frames
            for referent in gc.get_referents(frame)
            if type(referent) is FunctionType and referent.__code__ is frame.f_code
        ]
        if escaped := self._lines.escaped:
            everything = (each for each in gc.get_objects() if type(each) is FunctionType)
            found += [each for each in everything if any(encloses(each.__code__, code) for code in escaped)]
        return found
