"""Keeps the model from acting on the world because of an input that we made up."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from types import FrameType

import torch

from exporter.python import frames
from exporter.python.effects import WRITES_A_FILE, listen
from exporter.python.interruptions import is_importing
from exporter.tracer.patches import Patches


class NewEffect(BaseException):
    """Stops the model before a side effect. It is no Exception, so that the model's own handlers let it through."""


class _Listener(threading.local):
    tell: Callable[[str], None] | None = None


_listener = _Listener()


class SideEffects:
    """The side effects that a model has for the user's own inputs. It may repeat those, such as writing its log."""

    def __init__(self) -> None:
        self._usual: set[Hashable] = set()

    @contextlib.contextmanager
    def watched(self, allow_new: bool) -> Iterator[None]:
        """The context for one run of the model in this thread."""
        listen(_announce)
        patches, outer = Patches(), _listener.tell
        try:
            patches.wrap(torch.save, _announced_save, lambda: _listener.tell is not None)
            users_frame = frames.innermost(None)  # nothing above it belongs to the run
            _listener.tell = functools.partial(self._before, allow_new, users_frame)
            yield
        finally:
            _listener.tell = outer
            patches.undo()

    def _before(self, allow_new: bool, root: FrameType | None, effect: str) -> None:
        if is_importing(root):
            return
        origin = frames.origin(root, {})
        if allow_new:
            self._usual.add(origin)
        elif origin not in self._usual:
            raise NewEffect(f"{origin} {effect}")


def _announced_save(save: Callable[..., object], *args: object, **kwargs: object) -> object:
    """`torch.save` opens its file in C++, which raises no audit event."""
    _announce(WRITES_A_FILE)
    return save(*args, **kwargs)


def _announce(effect: str) -> None:
    if _listener.tell:
        _listener.tell(effect)
