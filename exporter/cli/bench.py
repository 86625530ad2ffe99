"""`onnx-exporter bench`."""

from __future__ import annotations

import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from exporter.cli.loading import files_of, flatten, load_bundle, names_in_file, require_runnable, without_extras
from exporter.cli.terminal import Result, Row, Terminal
from exporter.model.flat_model import FlatModel
from exporter.onnx_file.summary import read_summary
from exporter.runtime import RUNTIMES, Session, available_providers, check_providers

_WARM_UP_RUNS = 2
_FEWEST_RUNS = 5


class Timing(NamedTuple):
    """The medians of both sides, each over at least `runs` runs."""

    onnx_ms: float
    pytorch_ms: float
    speedup: float
    runs: int


def run(arguments: Namespace, terminal: Terminal) -> Result:
    arguments.onnx.stat()  # before the model, which may take long to load
    usual = [provider for provider in available_providers() if provider != "openvino"]  # it cannot load every file
    providers = check_providers(arguments.provider or usual or "cpu")
    bundle, description = load_bundle(arguments, terminal)
    bundle = without_extras(bundle, lambda name: (arguments.onnx / name).is_file())
    files = files_of(bundle, arguments.onnx, arguments.onnx.is_dir())
    threads = torch.get_num_threads()
    rows = [Row("model", description), Row("threads", str(threads))]
    timings = []
    for component in bundle.components:
        file, flat = files[component.file_name], flatten(component)
        feeds = dict(zip(names_in_file(flat, read_summary(file)), flat.examples[0]))
        require_runnable(flat)
        shapes = {name: list(tensor.shape) for name, tensor in feeds.items()}
        listed = [f"{name}{shape}" for name, shape in shapes.items()]
        shown = [*listed[:3], "..."] if len(listed) > 3 else listed
        rows.append(Row("file", f"{file} at {', '.join(shown)}"))
        for provider in providers:
            terminal.progress(f"timing {file.name} on {provider}")
            timing = _time(flat, file, feeds, provider, arguments.seconds)
            timings.append({"file": str(file), "provider": provider, "shapes": shapes, **timing._asdict()})
            rows.append(Row(provider, _describe(timing, RUNTIMES[provider].name)))
    return Result({"model": description, "threads": threads, "timings": timings}, rows)


def _describe(timing: Timing, runtime: str) -> str:
    ratio = timing.speedup
    verdict = f"{ratio:.2f}x faster" if ratio >= 1 else f"{1 / ratio:.2f}x slower"
    return (
        f"{runtime} {timing.onnx_ms:.4g} ms, PyTorch {timing.pytorch_ms:.4g} ms: {verdict} "
        f"(medians of at least {timing.runs} runs)"
    )


def _time(flat: FlatModel, file: Path, feeds: dict[str, torch.Tensor], provider: str, seconds: float) -> Timing:
    """Inputs and outputs stay on the device for both."""
    session = Session(file, provider)
    session.run(feeds)  # fails with a clear message, which the bound run would not
    onnx = session.bind(feeds)
    device = session.runtime.device
    flat.root.to(device)
    args, kwargs = flat.signature.arguments([tensor.to(device, copy=True) for tensor in feeds.values()])

    def eager() -> None:
        flat.function(*args, **kwargs)
        if device == "cuda":
            torch.cuda.synchronize()

    with torch.no_grad():
        onnx_times, eager_times = _durations(onnx, seconds / 2), _durations(eager, seconds / 2)
    onnx_ms, eager_ms = 1e3 * statistics.median(onnx_times), 1e3 * statistics.median(eager_times)
    runs = min(len(onnx_times), len(eager_times))
    return Timing(onnx_ms, eager_ms, eager_ms / onnx_ms, runs)


def _durations(call: Callable[[], None], seconds: float) -> list[float]:
    """One side at a time: each keeps its threads spinning after a run, which would slow the other."""
    for _ in range(_WARM_UP_RUNS):
        call()
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline or len(durations) < _FEWEST_RUNS:
        call()
        durations.append(time.perf_counter() - started)
    return durations
