"""What is measured, on which models and with which tools."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks import measure
from benchmarks.measure import Clock, Figures, isolated, median_of
from benchmarks.tools import TOOLS
from models.benchmark import MODELS, Workload, chain

EXPORTERS = ("floor", "ours", "ours, verified", "legacy", "dynamo")
FILES = ("ours", "ours, external data", "ours, onnxruntime-cpu", "legacy", "dynamo")
AT_OPSET_23 = ("ours, opset 23", "dynamo, opset 23")
MORE_FILES = {
    "bert-base": (*AT_OPSET_23, "transformers"),
    "llama-135m": AT_OPSET_23,
    "llama-135m-cache": (*AT_OPSET_23, "transformers", "genai"),
}
CUDA_MODELS = ("bert-base", "llama-135m")
CUDA_FILES = ("ours, onnxruntime-cuda", "dynamo", "dynamo, opset 23")
CUDA_SIZES = ((1, 16), (1, 17), (8, 509), (8, 512))
"""Some attention kernels take only lengths that divide by 4."""
TOKENS, CONTEXT = 512, 2048
CHAINS = {400: ("ours", "legacy", "dynamo"), 4_000: ("ours", "legacy", "dynamo"), 40_000: ("ours",)}
LONGEST_SECONDS = 240
_VERSIONS = ("torch", "onnxruntime", "onnxscript", "transformers", "onnxruntime-genai")


def setting(cpu_time: bool, quick: bool) -> dict[str, Any]:
    versions = []
    for name in _VERSIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{processor[1] if processor else os.uname().machine}, {os.cpu_count()} cores"
    return {"machine": machine, "versions": versions, "cpu_time": cpu_time, "quick": quick}


@dataclasses.dataclass
class Bench:
    scratch: Path
    log: Path
    clock: Clock
    pattern: str
    quick: bool

    def run(self, parts: Collection[str], models: list[str]) -> Iterator[tuple[str, str, Figures]]:
        """Each part, a subject of it such as a model, and the figures by tool."""
        self._warm_up()
        jobs: list[tuple[Any, ...]] = []
        if "export" in parts or "files" in parts:
            jobs += [(self._model, name, parts) for name in models]
        jobs += [(self._small, name) for name in models if "small" in parts]
        jobs += [(self._scaling, ops) for ops in CHAINS if "scaling" in parts]
        jobs += [(self._commands, "resnet50")] * ("commands" in parts)
        jobs += [(self.half, name, "cuda") for name in models if "cuda" in parts and name in CUDA_MODELS]
        started = time.monotonic()
        for job, subject, *rest in jobs:
            print(f"{time.monotonic() - started:4.0f} s  {job.__name__.strip('_')} {subject}", file=sys.stderr)
            torch.manual_seed(0)
            # Each model gets a fresh heap, since memory freed by an earlier one would hide what an export takes.
            found = isolated(lambda: {"rows": list(job(subject, *rest))})  # noqa: B023
            yield from found.get("rows", ())
            shutil.rmtree(self.scratch)
            self.scratch.mkdir()

    def _warm_up(self) -> None:
        """Lazy imports are not counted against any tool."""
        with self.log.open("w") as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            warnings.simplefilter("ignore")
            for tool in self._chosen(("ours", "ours, verified", "legacy", "dynamo")):
                TOOLS[tool](chain(4), self._path(tool))

    def _chosen(self, tools: Iterable[str]) -> list[str]:
        absent = {"genai"} if importlib.util.find_spec("onnxruntime_genai") is None else set()
        return [tool for tool in tools if re.search(self.pattern, tool) and tool not in absent]

    def _path(self, tool: str) -> Path:
        (self.scratch / tool).mkdir(exist_ok=True)
        return self.scratch / tool / "model.onnx"

    def _export(self, workload: Workload, tool: str) -> Figures:
        shutil.rmtree(self.scratch / tool, ignore_errors=True)
        path = self._path(tool)
        return self._isolated(measure.cost, lambda: TOOLS[tool](workload, path), self.clock)

    def _isolated(self, function: Any, *args: Any) -> Figures:
        return isolated(lambda: function(*args), self.log, LONGEST_SECONDS)

    def _exports(self, workload: Workload, tools: Iterable[str], **options: float) -> Figures:
        return {tool: median_of(lambda: self._export(workload, tool), **options) for tool in self._chosen(tools)}  # noqa: B023

    def _model(self, name: str, parts: Collection[str]) -> Iterator[tuple[str, str, Figures]]:
        workload, exported = MODELS[name](self.quick), {}
        if "export" in parts:
            yield "export", name, (exported := self._exports(workload, EXPORTERS))
        if "files" in parts:
            tools = self._chosen((*FILES, *MORE_FILES.get(name, ())))
            outcomes = {tool: exported.get(tool) or self._export(workload, tool) for tool in tools}
            files = {tool: self._path(tool) for tool in tools if "failed" not in outcomes[tool]}
            inputs = workload.inputs(1, CONTEXT if name.endswith("cache") else TOKENS)
            timed = {tool: path for tool, path in files.items() if tool != "ours, external data"}
            figures = self._isolated(measure.race, workload, inputs, timed, "cpu", self.clock)
            for tool, path in files.items():
                outcomes[tool] = self._loading(path) | self._isolated(measure.count_nodes, path) | figures.get(tool, {})
            yield "files", name, outcomes

    def _loading(self, path: Path) -> Figures:
        found = median_of(lambda: self._isolated(measure.cost, lambda: measure.load(path), self.clock), seconds=1)
        return found if "failed" in found else {"load": found["seconds"]}

    def _small(self, name: str) -> Iterator[tuple[str, str, Figures]]:
        yield "small", name, self._exports(MODELS[name](small=True), EXPORTERS[1:], seconds=1)

    def _scaling(self, ops: int) -> Iterator[tuple[str, str, Figures]]:
        size = ops // 100 if self.quick else ops
        yield "scaling", str(size), self._exports(chain(size), CHAINS[ops], seconds=2)

    def _commands(self, name: str) -> Iterator[tuple[str, str, Figures]]:
        model = [f"torchvision.models:{name}", "--input", "x:batch,3,224,224"]
        path = str(self._path("commands"))
        commands = {
            "--help": ["--help"],
            "convert --no-verify": ["convert", *model, "-o", path, "--no-verify"],
            "convert": ["convert", *model, "-o", path],
            "check": ["check", *model, "--onnx", path],
            "inspect": ["inspect", path],
        }
        whole = {label: ["-m", "exporter", *arguments] for label, arguments in commands.items()}
        whole["importing torchvision alone"] = ["-c", "import torchvision"]
        yield "commands", name, {label: median_of(lambda: self._process(each), 1) for label, each in whole.items()}  # noqa: B023

    def _process(self, arguments: list[str]) -> Figures:
        with self.log.open("a") as log:
            clock = (lambda: sum(os.times()[2:4])) if self.clock is time.process_time else self.clock
            started = clock()
            status = subprocess.run([sys.executable, *arguments], stdout=log, stderr=log, check=False).returncode
        return {"failed": f"status {status}"} if status else {"seconds": clock() - started}

    def half(self, name: str, provider: str) -> Iterator[tuple[str, str, Figures]]:
        """In float16. The exports happen on the CPU, so that only ONNX Runtime needs the GPU."""
        workload = MODELS[name](self.quick)
        workload.model.half()
        outcomes = {tool: self._export(workload, tool) for tool in self._chosen(CUDA_FILES)}
        files = {tool: self._path(tool) for tool, outcome in outcomes.items() if "failed" not in outcome}
        workload.model.float()
        for batch, tokens in CUDA_SIZES:
            figures = self._isolated(
                measure.race, workload, workload.inputs(batch, tokens), files, provider, self.clock
            )
            yield provider, f"{name} at {batch}x{tokens}", {tool: figures.get(tool, figures) for tool in files}
