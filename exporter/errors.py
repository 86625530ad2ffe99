"""The errors that users catch."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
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


class ExportWarning(UserWarning):
    """The export went through, but not quite as it was asked for."""


def suggest(name: object, known: Iterable[object]) -> str:
    """The end of a message about a name that is not among `known`."""
    names = [str(each) for each in known]
    if close := difflib.get_close_matches(str(name), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names[:20]) or '(none)'}{', ...' * (len(names) > 20)}."
