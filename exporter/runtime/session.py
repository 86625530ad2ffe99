"""The providers that users can name, and a model loaded on one of them."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from typing import cast

import torch

from exporter.errors import UsageError, suggest
from exporter.runtime.interface import Feed, Feeds, LoadedModel, Runtime, RunTimeout
from exporter.runtime.onnx_runtime import CpuRuntime, CudaRuntime
from exporter.runtime.openvino_runtime import OpenVinoRuntime
from symbolic.complex_pairs import as_stored

RUNTIMES: dict[str, Runtime] = {"cpu": CpuRuntime(), "cuda": CudaRuntime(), "openvino": OpenVinoRuntime()}
_WAIT_SECONDS = 0.1  # on Windows, Ctrl-C does not end a wait


def is_available(provider: str) -> bool:
    return provider in RUNTIMES and RUNTIMES[provider].why_unavailable() is None


def available_providers() -> list[str]:
    return list(filter(is_available, RUNTIMES))


def check_providers(providers: str | Sequence[str]) -> list[str]:
    """Our short names for these providers, which must all be usable."""
    aliases = {runtime.alias.lower(): provider for provider, runtime in RUNTIMES.items()}
    given = [str(name).lower() for name in ([providers] if isinstance(providers, str) else providers)]
    names = list(dict.fromkeys(aliases.get(name, name) for name in given))
    if not names:
        raise UsageError(f"providers is empty. {suggest('', RUNTIMES)}")
    for name in names:
        if name not in RUNTIMES:
            raise UsageError(f"There is no provider {name!r}. {suggest(name, RUNTIMES)}")
        if problem := RUNTIMES[name].why_unavailable():
            raise UsageError(problem)
    return names


class Run:
    """A run in a thread of its own, since a thread that is inside a runtime sees no signal and no clock."""

    def __init__(self, model: LoadedModel, feeds: Feeds) -> None:
        self._model = model
        self._thread = futures.ThreadPoolExecutor(1)
        self._outcome = self._thread.submit(model.run, feeds)

    def outputs(self, seconds: float | None = None) -> list[torch.Tensor]:
        """Waits for the outputs, for at most so many seconds from now. However the wait ends, the run has too."""
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        try:
            while not self._ends_soon():
                if time.monotonic() > deadline:
                    raise RunTimeout(f"The run had not ended after {seconds:.0f} seconds, and was given up.")
            return self._outcome.result()
        finally:
            self.stop()

    def stop(self) -> None:
        while not self._outcome.done():  # the first request may come before the run has begun
            self._model.stop()
            self._ends_soon()
        self._thread.shutdown()

    def _ends_soon(self) -> bool:
        return bool(futures.wait([self._outcome], _WAIT_SECONDS).done)


class Session:
    """A model loaded on one provider, taking and returning tensors. Feeds that the model does not take are ignored.

    Without `optimize` the runtime runs the nodes as they are written. `brief` is for a few runs only: it skips
    preparations, such as reading and repacking the weights, that pay off over many. The file must then stay as it is.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        provider: str = "cpu",
        *,
        optimize: bool = True,
        brief: bool = False,
    ) -> None:
        [self.provider] = check_providers(provider)
        self.runtime = RUNTIMES[self.provider]
        source = model if isinstance(model, bytes) else Path(model)
        self.loaded = self.runtime.load(source, optimize=optimize, brief=brief)
        self.inputs = self.loaded.inputs
        self.outputs = self.loaded.outputs

    def run(self, feeds: Feeds, seconds: float | None = None) -> list[torch.Tensor]:
        """The outputs, on the CPU. A sequence counts as its tensors. Ctrl-C stops the run, and so does the limit."""
        return self.start(feeds).outputs(seconds)

    def start(self, feeds: Feeds) -> Run:
        """Begins a run and returns at once. The caller must wait for its outputs or stop it."""
        return Run(self.loaded, self._as_file_inputs(feeds))

    def bind(self, feeds: Feeds) -> Callable[[], None]:
        """A run to be timed: its inputs are already on the device, and its outputs stay there."""
        return self.loaded.bind(self._as_file_inputs(feeds))

    def _as_file_inputs(self, feeds: Feeds) -> Feeds:
        names = [each.name for each in self.inputs if each.name in feeds]
        return {name: _as_file_input(feeds[name]) for name in names}


def _as_file_input(feed: Feed) -> Feed:
    if not isinstance(feed, torch.Tensor):
        return [cast(torch.Tensor, _as_file_input(each)) for each in feed]
    return as_stored(feed.detach().cpu()).resolve_neg().contiguous()
