"""The lines of the model that have to be rewritten."""

from __future__ import annotations

import collections
import inspect
from types import CodeType, FrameType

from exporter.python import frames
from exporter.python.bytecode import nested_code


class MarkedLines:
    """The lines at which a trace met a condition, a varying loop or a builtin that wants a plain number."""

    def __init__(self) -> None:
        self.by_file: dict[str, set[int]] = collections.defaultdict(set)
        self.frames: list[FrameType] = []
        """The frames, since the last rewriting, whose functions hold a newly marked line."""
        self.escaped: list[CodeType] = []
        """Code that still ran after its function was rewritten, so other function objects must have it too."""
        self.replaced: set[int] = set()
        """The ids of the code objects that have a rewritten version."""
        self.recompiled: dict[int, CodeType] = {}
        """By id, the rewritten versions that were made from source."""
        self._searched: set[int] = set()

    def mark(self, stop: FrameType | None, *, outwards: bool, is_dry_run: bool, start: FrameType | None = None) -> bool:
        """Marks the innermost running line, or with `outwards` the innermost unmarked one. True if that is new."""
        is_new = False
        for frame in frames.stack(stop, start):
            code, lines = frame.f_code, self.by_file[frame.f_code.co_filename]
            if frame.f_lineno not in lines:
                is_new = True
                lines.add(frame.f_lineno)
                self.frames += [outer for outer in frames.stack(None, frame) if encloses(outer.f_code, code)]
            elif id(code) in self.replaced and id(code) not in self._searched and not is_dry_run:
                is_new = True
                self._searched.add(id(code))
                self.escaped.append(code)
            is_expression = code.co_name.startswith("<")  # a lambda or comprehension is rewritten with its function
            is_generator = code.co_flags & inspect.CO_GENERATOR  # the loop that consumes it has to be rewritten too
            if not is_expression and not is_generator and (is_new or not outwards):
                break
        return is_new


def encloses(outer: CodeType, inner: CodeType) -> bool:
    return outer.co_filename == inner.co_filename and any(code is inner for code in nested_code(outer))
