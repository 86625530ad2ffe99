"""Single measurements, each in a process of its own."""

from __future__ import annotations

import gc
import multiprocessing
import os
import re
import resource
import statistics
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch

from exporter.runtime import RUNTIMES
from models.benchmark import Inputs, Workload

Clock = Callable[[], float]
Figures = dict[str, Any]
MOST_REPEATS = 3
REPEAT_SECONDS = 4
FEWEST_ROUNDS = 5
ROUND_SECONDS = 4


def isolated(function: Callable[[], Figures], log: Path | None = None, seconds: float | None = None) -> Figures:
    """Calls it in a fork, which starts with the imports and the model of this process and can leave nothing behind."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child() -> None:
        for stream in (sys.stdout, sys.stderr) if log else ():
            os.dup2(os.open(str(log), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644), stream.fileno())
        try:
            sender.send(function())
        except Exception as error:
            traceback.print_exc()
            sender.send({"failed": type(error).__name__})

    process = context.Process(target=child)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(seconds) else {"failed": f"over {seconds} s"}
    except EOFError:
        return {"failed": "crashed"}
    finally:
        process.kill()
        process.join()


def cost(function: Callable[[], Any], clock: Clock) -> Figures:
    """Its time, and how far it raises the peak of resident memory."""
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, clock()
    function()
    seconds = clock() - started
    return {"seconds": seconds, "megabytes": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6}


def median_of(measure: Callable[[], Figures], seconds: float = REPEAT_SECONDS) -> Figures:
    """Of three runs, or of as many as start within some seconds."""
    gc.collect()
    runs: list[Figures] = []
    while len(runs) < MOST_REPEATS and sum(run["seconds"] for run in runs) < seconds:
        runs.append(measure())
        if "failed" in runs[-1]:
            return runs[-1]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def count_nodes(path: Path) -> Figures:
    def count(graph: onnx.GraphProto) -> int:
        return len(graph.node) + sum(count(a.g) for node in graph.node for a in node.attribute if a.HasField("g"))

    return {"nodes": count(onnx.load(path, load_external_data=False).graph)}


def load(path: Path, provider: str = "cpu") -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options, [RUNTIMES[provider].alias])
    if RUNTIMES[provider].alias not in session.get_providers():
        raise RuntimeError(f"ONNX Runtime cannot use {provider}")
    return session


def _bound(session: ort.InferenceSession, inputs: Inputs, provider: str) -> Callable[[], Any]:
    """A run whose inputs and outputs stay on the device."""
    binding = session.io_binding()
    for port in session.get_inputs():
        name = re.sub(r"layers\.(\d+\.(?:key|value))s", r"\1", port.name)  # as transformers names a cache
        binding.bind_ortvalue_input(port.name, ort.OrtValue.ortvalue_from_numpy(inputs[name].numpy(), provider))
    outputs = [port.name for port in session.get_outputs()]

    def run() -> Any:
        for name in outputs:
            binding.bind_output(name, provider)
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return binding

    return run


def race(workload: Workload, inputs: Inputs, files: dict[str, Path], provider: str, clock: Clock) -> Figures:
    """The files take turns, so that a slow moment of the machine hits them alike. Each is held against PyTorch too."""
    with torch.no_grad():
        result = workload.model(*inputs.values())
    want = (result[0] if isinstance(result, tuple) else result).float().numpy()
    figures: Figures = {}
    runs = {}
    for tool, path in files.items():
        try:
            run = _bound(load(path, provider), inputs, provider)
            got = run().copy_outputs_to_cpu()[0]
            figures[tool], runs[tool] = {"error": float(np.abs(got - want).max() / np.abs(want).max())}, run
        except Exception as error:  # ONNX Runtime's share no base class
            traceback.print_exc()
            figures[tool] = {"failed": type(error).__name__}
    times: dict[str, list[float]] = {tool: [] for tool in runs}
    rounds, deadline = 0, clock() + ROUND_SECONDS
    while runs and (rounds < FEWEST_ROUNDS or clock() < deadline):
        rounds += 1
        for tool, run in runs.items():
            started = clock()
            run()
            times[tool].append(clock() - started)
    return figures | {tool: figures[tool] | {"run": statistics.median(times[tool])} for tool in runs}
