"""Results go to standard output; progress, warnings and errors to standard error."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text


class Row(NamedTuple):
    """One line of a command's summary."""

    label: str
    text: str
    style: str = ""


class Result(NamedTuple):
    """What a command found: as data for `--json`, and as rows for people."""

    data: Mapping[str, object]
    rows: Sequence[Row]
    ok: bool = True


class Terminal:
    """All that a command prints."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.warnings: list[str] = []
        self._out = Console(file=sys.stdout)
        self._err = Console(file=sys.stderr, soft_wrap=True)
        self._status = self._err.status("", spinner="dots" if self._err.encoding.startswith("utf") else "line")

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        # With a handler in place, libraries that call `logging.basicConfig` on import change nothing.
        handler = logging.StreamHandler(sys.stderr)
        logging.getLogger().addHandler(handler)
        self.progress("starting")
        try:
            with warnings.catch_warnings(), self._showing_retraces():
                warnings.showwarning = lambda message, *_: self.warn(str(message))
                yield
        finally:
            self.stop_progress()
            logging.getLogger().removeHandler(handler)

    @contextlib.contextmanager
    def _showing_retraces(self) -> Iterator[None]:
        def show(record: logging.LogRecord) -> bool:
            self.progress(record.getMessage())
            return False

        logger = logging.getLogger("exporter")
        level = logger.level
        logger.setLevel(logging.INFO)
        logger.addFilter(show)
        try:
            yield
        finally:
            logger.removeFilter(show)
            logger.setLevel(level)

    def progress(self, stage: str) -> None:
        if self._err.is_terminal:
            self._status.update(Text(printable(stage, self._err.encoding)))
            self._status.start()

    def stop_progress(self) -> None:
        self._status.stop()

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self._err.print(Text.assemble(("warning: ", "bold yellow"), printable(message, self._err.encoding)))

    def fail(self, message: str, details: Mapping[str, object]) -> None:
        self._err.print(Text.assemble(("error: ", "bold red"), printable(message, self._err.encoding)))
        if self.as_json:
            self._print_json({"ok": False, "error": message, **details})

    def show(self, result: Result) -> None:
        if self.as_json:
            self._print_json({"ok": result.ok, **result.data})
        elif self._out.is_terminal:
            grid = Table.grid(padding=(0, 2))
            grid.add_column(style="bold", no_wrap=True)
            grid.add_column(overflow="fold")
            for row in result.rows:
                grid.add_row(Text(row.label), Text(printable(row.text, self._out.encoding), row.style))
            self._out.print(grid)
        else:  # unwrapped, for grep and logs
            width = max((len(row.label) for row in result.rows), default=0) + 2
            for row in result.rows:
                line = row.label.ljust(width) + row.text.replace("\n", "\n" + " " * width)
                self._out.out(printable(line, self._out.encoding).rstrip())

    def _print_json(self, data: Mapping[str, object]) -> None:
        self._out.out(json.dumps({**data, "warnings": self.warnings}, indent=2), highlight=False)


def printable(text: str, encoding: str = "utf-8") -> str:
    """The text with control characters spelled out, so that none is obeyed, and also those that the encoding lacks."""
    shown = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def labelled(label: str, lines: Sequence[str], most: int | None = None) -> list[Row]:
    """A row for each line, the first with the label. Past `most` lines, the rest are only counted."""
    if most is not None and len(lines) > most + 1:
        lines = [*lines[:most], f"and {len(lines) - most} more"]
    return [Row("" if index else label, line) for index, line in enumerate(lines)]


def byte_size(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
