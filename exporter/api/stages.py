"""The stages of an export: their times, and the progress that the caller is told of."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from exporter.errors import internal_errors

Progress = Callable[[str], None]


class _Cancelled(BaseException):
    """Unwinds a stage whose listener has raised. It is no `Exception`, so that it is not taken for the model's."""


class Stages:
    """Announces and times each stage. An exception in one that is none of our errors is a bug of ours."""

    def __init__(self, progress: Progress | None) -> None:
        self.seconds: dict[str, float] = {}
        self._progress = progress or (lambda _: None)
        self._name = ""
        self._listeners_error: Exception | None = None

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        self._name = name
        self._progress(name)
        started = time.perf_counter()
        try:
            with internal_errors(name):
                yield
        finally:
            if self._listeners_error is not None:  # even if a bare `except` in the model has swallowed `_Cancelled`
                raise self._listeners_error from None
        self.seconds[name] = time.perf_counter() - started

    def report(self, detail: str) -> None:
        """Says how far the running stage has got."""
        try:
            self._progress(f"{self._name}: {detail}")
        except Exception as error:
            self._listeners_error = error
            raise _Cancelled from None
