"""The tracer that runs in this thread, and the signals that unwind the model's stack to run part of it again."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer


class _Active(threading.local):
    tracer: Tracer | None = None


active = _Active()


def current() -> Tracer:
    assert active.tracer is not None
    return active.tracer


class Restart(BaseException):
    """Something was learnt that needs the whole trace run again. A model's `except Exception` lets it pass."""


class Widen(BaseException):
    """A region could not merge its sides, so the region around it runs again and takes over its decisions."""
