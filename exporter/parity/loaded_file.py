"""The file under test, loaded on each provider when it is first needed."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import onnx
import torch

from exporter.onnx_file import saving
from exporter.parity.draws import fix_draws
from exporter.runtime import Run, Session
from exporter.runtime.interface import Feeds


class LoadedFile:
    """Can load and run the file in another thread, while this one runs the model. `stack` ends what it starts."""

    def __init__(
        self, source: Path | bytes, stack: contextlib.ExitStack, sessions: Sequence[Session] = (), brief: bool = True
    ) -> None:
        self.source, self._brief = source, brief
        self._stack = stack
        self._sessions = {session.provider: session for session in sessions}
        self._loading: dict[str, Future[Session]] = {}
        stack.callback(self._sessions.clear)  # on Windows, a file that a session has mapped cannot be moved
        stack.callback(self._loading.clear)
        self._thread = stack.enter_context(ThreadPoolExecutor(1))
        self._started: dict[str, Future[Run]] = {}

    def session(self, provider: str) -> Session:
        if provider not in self._sessions:
            loading = self._loading.get(provider)
            self._sessions[provider] = loading.result() if loading else self._load(provider)
        return self._sessions[provider]

    def start_loading(self, provider: str) -> None:
        if provider not in self._sessions:
            self._loading[provider] = self._thread.submit(self._load, provider)

    def _load(self, provider: str) -> Session:
        return Session(self.source, provider, brief=self._brief)

    @contextlib.contextmanager
    def running_ahead(self, feeds: Feeds, provider: str) -> Iterator[None]:
        """Starts the run that the next call of `run` on this provider will ask for, and stops it if none does."""
        self._started[provider] = starting = self._thread.submit(lambda: self.session(provider).start(feeds))
        try:
            yield
        finally:
            self._started.pop(provider, None)
            if starting.exception() is None:
                starting.result().stop()

    def run(self, feeds: Feeds, provider: str, seconds: float) -> list[torch.Tensor]:
        if starting := self._started.pop(provider, None):
            return starting.result().outputs(seconds)
        return self.session(provider).run(feeds, seconds)

    def run_unoptimised(self, feeds: Feeds, provider: str, seconds: float) -> list[torch.Tensor]:
        return Session(self.source, provider, optimize=False, brief=True).run(feeds, seconds)

    @functools.cached_property
    def with_fixed_draws(self) -> LoadedFile:
        """The same file, with its random numbers taken from the tables."""
        if isinstance(self.source, bytes):
            model = onnx.load_model_from_string(self.source)
        else:
            model = onnx.load(self.source, format="protobuf")
        fix_draws(model)
        return LoadedFile(self._stack.enter_context(saving.staged(*saving.split(model), None)).model, self._stack)


def has_spare_cores() -> bool:
    """Whether PyTorch and a runtime can compute at once without getting in each other's way."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return 2 * torch.get_num_threads() <= cores
