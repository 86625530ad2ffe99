"""Which of Python's audit events act on the world outside the process's own memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

WRITES_A_FILE = "writes a file"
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
_HEARD = frozenset({"open", *_EFFECTS})
"""Any other is harmless. Python raises one for each `id()`, so there is only one hook, which passes over them fast."""
_listeners: list[Callable[[str], None]] = []


def listen(listener: Callable[[str], None]) -> None:
    """Tells the listener of each effect before it happens, for good: Python cannot remove an audit hook."""
    if not _listeners:
        sys.addaudithook(_audit)
    if listener not in _listeners:
        _listeners.append(listener)


def _audit(event: str, args: tuple[object, ...]) -> None:
    if event in _HEARD and (effect := _effect_of(event, args)):
        for listener in _listeners:
            listener(effect)


def _effect_of(event: str, args: tuple[object, ...]) -> str | None:
    """What the code that raised an audit event is about to do, or None if that is harmless."""
    if event == "open":
        return WRITES_A_FILE if isinstance(flags := args[2], int) and flags & _WRITING else None
    return _EFFECTS.get(event)
