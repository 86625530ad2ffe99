"""What one run of the model teaches the next: which lines to rewrite, and which regions and loops will not do.

Nothing is rewritten or snapshotted until a run shows the need, so a model without conditions runs once.
"""

from __future__ import annotations

import collections
import gc
from collections.abc import Callable, Hashable, Iterable
from types import CodeType, FrameType, FunctionType
from typing import Any, NoReturn

from exporter.ir.graph import Condition
from exporter.python import frames
from exporter.tracer import numbers
from exporter.tracer.session import Restart
from exporter.tracer.shortcuts import Shortcuts
from shape_inference import Symbol

_CHEAP_TO_REDO = 100
"""After more nodes than this, a run goes on along the example's path to learn what else it can."""


class Lessons:
    def __init__(self, axes: Iterable[Symbol], rewrite: Callable[[FunctionType, CodeType, set[int]], CodeType]) -> None:
        self.axes = set(axes)
        self.fixed_axes: dict[Symbol, tuple[int, Condition]] = {}
        self.awake: set[Hashable] = set()
        self.transparent: set[Hashable] = set()
        """Regions whose sides do not merge."""
        self.peeled: collections.Counter[Hashable] = collections.Counter()
        self.unrolled: dict[Hashable, str] = {}
        """Loops that cannot be a `Loop`, and why."""
        self.plain_reads: set[Hashable] = set()
        """Lines at which a stand-in for a number was not accepted."""
        self.shortcuts = Shortcuts()
        self.scouting = False
        self._rewrite = rewrite
        self._lines: dict[str, set[int]] = collections.defaultdict(set)
        self._frames: list[FrameType] = []
        self._originals: dict[FunctionType, CodeType] = {}
        self._replaced: set[int] = set()
        self._searched: set[int] = set()
        self._wanted_everywhere: list[CodeType] = []

    def learnt(self, nodes_so_far: int) -> None:
        was_scouting, self.scouting = self.scouting, True
        if nodes_so_far < _CHEAP_TO_REDO and not was_scouting:
            raise Restart

    def fix_axis(self, symbol: Symbol, size: int, condition: Condition) -> None:
        self.fixed_axes[symbol] = size, condition
        self.scouting = True

    def widening(self, site: Hashable) -> Callable[[], NoReturn]:
        def widen() -> NoReturn:
            self.transparent.add(site)
            raise Restart

        return widen

    def unroll(self, site: Hashable, why: str) -> NoReturn:
        self.unrolled[site] = why
        raise Restart

    def explains(self, error: Exception, root: FrameType) -> bool:
        """Whether the error is one that a symbolic number caused, and that the next run can avoid."""
        if isinstance(error, numbers.Unhashable) and error.site not in self.plain_reads:
            self.plain_reads.add(error.site)
            return True
        return numbers.was_rejected(error) and self.note(root, outwards=False, start=frames.frame_of(error))

    def note(self, stop: FrameType | None, outwards: bool, start: FrameType | None = None) -> bool:
        """Mark the innermost running line, or with `outwards` the innermost that is not marked yet."""
        news = False
        for frame in frames.stack(stop, start):
            code, lines = frame.f_code, self._lines[frame.f_code.co_filename]
            if frame.f_lineno not in lines:
                news = True
                lines.add(frame.f_lineno)
                self._frames += [f for f in frames.stack(None, frame) if _encloses(f.f_code, code)]
            elif id(code) in self._replaced and id(code) not in self._searched and not self.scouting:
                news = True  # another function object has the same code, or one is made anew in each run
                self._searched.add(id(code))
                self._wanted_everywhere.append(code)
            if not code.co_name.startswith("<") and (news or not outwards):
                break
        return news

    def apply(self) -> None:
        """Rewrite the functions that were marked. A frame gives away its function only once it has ended."""
        found = [
            f for frame in self._frames for f in gc.get_referents(frame) if getattr(f, "__code__", 0) is frame.f_code
        ]
        if self._wanted_everywhere:
            everything = (f for f in gc.get_objects() if type(f) is FunctionType)
            found += [f for f in everything if any(_encloses(f.__code__, code) for code in self._wanted_everywhere)]
        files = {frame.f_code.co_filename for frame in self._frames} | {f.__code__.co_filename for f in found}
        for function in found:
            if type(function) is FunctionType and not _is_rewritten(function.__code__):
                self._originals.setdefault(function, function.__code__)
        for function, code in self._originals.items():
            if code.co_filename in files:
                self._replaced.update(map(id, nested_code(code)))
                function.__code__ = self._rewrite(function, code, self._lines[code.co_filename])
        self._frames, self._wanted_everywhere, self.scouting, self.shortcuts.taken = [], [], False, False

    def undo(self) -> None:
        for function, code in self._originals.items():
            function.__code__ = code


REWRITTEN = "<rewritten>"
"""Ends the qualified name of all code that we compile."""


def _is_rewritten(code: CodeType) -> bool:
    return code.co_qualname.endswith(REWRITTEN)


def nested_code(code: CodeType) -> list[CodeType]:
    return [code, *(inner for c in code.co_consts if isinstance(c, CodeType) for inner in nested_code(c))]


def _encloses(outer: Any, inner: CodeType) -> bool:
    return outer.co_filename == inner.co_filename and any(code is inner for code in nested_code(outer))
