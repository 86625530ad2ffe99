"""Finds the function objects that hold marked lines, and gives them rewritten code."""

from __future__ import annotations

import gc
from collections.abc import Callable
from types import CodeType, FunctionType

from exporter.python.bytecode import nested_code
from exporter.tracer.core.marked_lines import MarkedLines, encloses
from exporter.tracer.rewrite.recompile import Source
from exporter.tracer.rewrite.sourceless import with_symbolic_builtins


class Patcher:
    """Rewrites between two traces. `install(function, code)` puts code into a function for the rest of the export."""

    def __init__(self, lines: MarkedLines, install: Callable[[FunctionType, CodeType], None]) -> None:
        self._lines, self._install = lines, install
        self._sources: dict[FunctionType, Source] = {}
        self._handled: dict[FunctionType, set[int]] = {}
        """The marked lines of each function when it was last rewritten."""
        self._rewritten: dict[int, CodeType] = {}
        """By id, all code that we compiled. A closure that such code makes needs no rewriting of its own."""

    def rewrite_marked(self) -> None:
        lines = self._lines
        for function in self._marked_functions():
            if id(function.__code__) not in self._rewritten and function not in self._sources:
                self._sources[function] = Source(function, function.__code__)
        for function, source in self._sources.items():
            code = source.code
            marked = lines.by_file[code.co_filename]
            if self._handled.get(function) != marked.intersection(source.lines):
                lines.replaced.update(map(id, nested_code(code)))
                new = source.rewritten(marked)
                self._handled[function] = marked.intersection(source.lines)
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
