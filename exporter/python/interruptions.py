"""Tells when a thread runs code that its own functions did not call for: an import, a signal handler, the collector."""

from __future__ import annotations

import contextlib
import gc
import signal
import sys
from collections.abc import Iterator
from types import FrameType

from exporter.python import frames

_IMPORTLIB = vars(sys.modules["importlib._bootstrap"])
IMPORT = _IMPORTLIB["_find_and_load"]
"""The function through which every first import goes."""


def is_importing(stop: FrameType | None) -> bool:
    return any(frame.f_globals is _IMPORTLIB for frame in frames.foreign_callers(stop))


class Interruptions:
    """What such code changes is not the model's to take back."""

    def __init__(self) -> None:
        handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
        self._handlers = [code for handler in handlers if (code := getattr(handler, "__code__", None))]
        self._is_collecting = False

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Other callbacks of the collector run between these two."""
        gc.callbacks[:] = [self._before_collection, *gc.callbacks, self._after_collection]
        try:
            yield
        finally:
            gc.callbacks.remove(self._before_collection)
            gc.callbacks.remove(self._after_collection)

    def _before_collection(self, *_: object) -> None:
        self._is_collecting = True

    def _after_collection(self, phase: str, _: object) -> None:
        self._is_collecting = phase == "start"

    def is_running(self, stop: FrameType | None) -> bool:
        if self._is_collecting or is_importing(stop):
            return True
        return any(frame.f_code is code for code in self._handlers for frame in frames.foreign_callers(stop))
