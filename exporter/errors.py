"""The errors that users catch."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from exporter.api.program import Program
    from exporter.parity import ParityReport


class ExportError(Exception):
    """Base of all our errors."""


class UsageError(ExportError):
    """An argument, flag or file is missing, malformed or ambiguous."""


class UnsupportedError(ExportError):
    """The model does something that cannot be written as ONNX."""


class ParityError(ExportError):
    """The file and the PyTorch model disagree."""

    report: ParityReport | None = None
    program: Program | None = None


class InternalError(ExportError):
    """A bug in the exporter, not in the model or the arguments."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"Internal error: {self.problem}. This is a bug in onnx-exporter; please report it with the traceback."


@contextlib.contextmanager
def internal_errors(stage: str) -> Iterator[None]:
    """Reports any exception that is not one of the errors above as a bug of ours, met while `stage` was going on."""
    try:
        yield
    except (ExportError, MemoryError, Warning):  # a warning is raised only where the user asked for that
        raise
    except Exception as error:
        raise InternalError(f"{type(error).__name__} while {stage}: {error}") from error


class ExportWarning(UserWarning):
    """The export went through, but not quite as it was asked for."""


def suggest(name: object, known: Iterable[object]) -> str:
    """The end of a message about a name that is not among `known`."""
    names = [str(each) for each in known]
    if close := difflib.get_close_matches(str(name), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names[:20]) or '(none)'}{', ...' * (len(names) > 20)}."
