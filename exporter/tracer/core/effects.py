"""Keeps code that the example would not run from acting on the world."""

from __future__ import annotations

import io
import logging
import os
import threading
from collections.abc import Callable
from typing import NoReturn, TextIO

import torch

from exporter.errors import UnsupportedError
from exporter.python.interruptions import is_importing
from exporter.tracer.core.context import active, current


def is_hypothetical() -> bool:
    """Whether this thread is tracing code that the example would not run."""
    return active.context is not None and active.context.is_hypothetical


def refuse(effect: str) -> NoReturn:
    ctx = current()
    ctx.failures.throw(UnsupportedError(f"{ctx.origin} {effect}, which is done only for inputs that really get there."))


def refuse_if_hypothetical(effect: str) -> None:
    if must_not_act():
        refuse(effect)


def must_not_act() -> bool:
    """An import may write its bytecode cache or ask about the machine, and must not be stopped halfway."""
    return is_hypothetical() and not is_importing(current().recorder.root_frame)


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
