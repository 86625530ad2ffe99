"""The `onnx-exporter` command. Each subcommand is the `run` of the module with its name."""

from __future__ import annotations

import contextlib
import importlib
import sys
import traceback
from collections.abc import Sequence

from exporter.cli.arguments import build_parser
from exporter.errors import ExportError, ParityError, UsageError

_BAD_USAGE = (UsageError, FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    from exporter.cli.terminal import Terminal

    terminal = Terminal(as_json=arguments.json)
    try:
        # Whatever the user's model prints must not end up in our JSON.
        with contextlib.redirect_stdout(sys.stderr), terminal.working():
            result = importlib.import_module(f"exporter.cli.{arguments.command}").run(arguments, terminal)
    except KeyboardInterrupt:
        terminal.fail("Interrupted.", {})
        return _INTERRUPTED
    except Exception as error:
        if arguments.traceback:
            traceback.print_exc()
        report = error.report if isinstance(error, ParityError) else None
        terminal.fail(_explain(error), {} if report is None else {"parity": report.to_dict()})
        return 2 if isinstance(error, _BAD_USAGE) else 1
    terminal.show(result)
    return 0 if result.ok else 1


def _explain(error: Exception) -> str:
    if isinstance(error, ExportError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}\nAdd --traceback to see where it was raised."
