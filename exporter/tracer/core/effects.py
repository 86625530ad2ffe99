"""Keeps code that the example would not run from acting on the world."""

from __future__ import annotations

import io
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import NoReturn, TextIO

import torch

from exporter.errors import UnsupportedError
from exporter.python import frames
from exporter.tracer.core.context import active, current

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_EVENTS = {
    "changes files": "os.chmod os.chown os.link os.mkdir os.remove os.rename os.rmdir os.symlink os.truncate os.utime "
    "sqlite3.connect",
    "starts or stops a process": "os.exec os.fork os.forkpty os.kill os.killpg os.posix_spawn os.spawn os.startfile "
    "os.system signal.pthread_kill subprocess.Popen",
    "changes the process": "os.chdir os.putenv os.unsetenv resource.setrlimit",
    "uses the network": "socket.bind socket.connect socket.getaddrinfo socket.sendmsg socket.sendto",
    "waits for a person": "builtins.breakpoint builtins.input pdb.Pdb",
}
_EFFECTS = {event: effect for effect, events in _EVENTS.items() for event in events.split()}


def is_hypothetical() -> bool:
    """Whether this thread is tracing code that the example would not run."""
    return active.context is not None and active.context.is_hypothetical


def refuse(effect: str) -> NoReturn:
    ctx = current()
    ctx.failures.throw(UnsupportedError(f"{ctx.origin} {effect}, which is done only for inputs that really get there."))


def audit(event: str, args: tuple[object, ...]) -> None:
    """An audit hook. Python calls it for the rest of the process, so it returns at once for anything else."""
    if (event in _EFFECTS or event == "open") and must_not_act():
        if event != "open":
            refuse(_EFFECTS[event])
        if isinstance(flags := args[2], int) and flags & _WRITING:
            refuse("writes a file")


def must_not_act() -> bool:
    """An import is let through: it may write its bytecode cache or ask about the machine, and must not stop halfway."""
    if not is_hypothetical():
        return False
    importlib = vars(sys.modules["importlib._bootstrap"])
    return not any(frame.f_globals is importlib for frame in frames.callers(current().recorder.root_frame))


UNAUDITED: dict[Callable[..., object], Callable[..., object]] = {
    torch.save: lambda *_, **__: refuse("writes a file"),
    threading.Thread.start: lambda _: refuse("starts a thread"),
    logging.Logger.handle: lambda *_: None,
}
"""Functions that have an effect but no audit event, each with what is done instead."""


def refuse_unaudited(function: object) -> None:
    """For a compiled function that rewritten code is about to call, and that has an effect but no audit event."""
    if not is_hypothetical():
        return
    if function in (os._exit, os.abort):
        raise SystemExit(1)
    owner = getattr(function, "__self__", None)
    is_file = isinstance(owner, io.IOBase) and not isinstance(owner, io.StringIO | io.BytesIO) and owner.writable()
    if is_file or function is os.write:
        refuse("writes a file")


class MutedStream:
    """Stands for `sys.stdout` or `sys.stderr`, and drops what hypothetical code writes."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return len(text) if is_hypothetical() else self.stream.write(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)
