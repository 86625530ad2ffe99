"""Runs a file and its model on the given inputs and on inputs derived from them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from exporter.errors import ExportError, UsageError
from exporter.ir.graph import Graph
from exporter.model.dynamic_axes import sizes_of
from exporter.model.flat_model import FlatModel
from exporter.model.signature import output_name
from exporter.parity.compare import compare_all
from exporter.parity.diagnose import Diagnosis, Tensors
from exporter.parity.locate import Build
from exporter.parity.reference import NanWatch, Overdue, full_precision, python_draws, time_limit, without_fast_path
from exporter.parity.report import ParityReport, Trial, Verdict
from exporter.parity.sizes import Effort, Planner, Probe
from exporter.parity.values import derive
from exporter.runtime import RunError, Session
from shape_inference import Shape, evaluate

MOST_WITNESSES = 8
MOST_GROWTH = 16
CHEAP_WORK = 10**8
"""Weights and input elements times growth: below this an input is cheap, however much larger than the example."""


@full_precision()
def verify(
    model: FlatModel,
    file: Path | bytes,
    shapes: Sequence[Shape | None],
    *,
    build: Build | None = None,
    providers: Sequence[str] = ("cpu",),
    effort: Effort = Effort.QUICK,
    tolerance: float | None = None,
    sessions: Sequence[Session] = (),
) -> ParityReport:
    """Stops at the first mismatch. `sessions` are those that the caller has already opened on the file."""
    comparison = Comparison(model, file, build, effort, tolerance, {each.provider: each for each in sessions})
    for number, example in enumerate(model.examples):
        comparison.given(f"examples[{number - 1}]" if number else "the example", example, providers)
        if not comparison.report.ok:
            return comparison.report
    if effort > Effort.GIVEN:
        comparison.derived(shapes, providers)
    return comparison.report


@dataclasses.dataclass
class Comparison:
    model: FlatModel
    file: Path | bytes
    build: Build | None
    effort: Effort
    tolerance: float | None
    sessions: dict[str, Session]
    report: ParityReport = dataclasses.field(default_factory=ParityReport)
    seconds: float = 0.0
    """The longest that PyTorch took for a given input."""

    def given(self, label: str, tensors: Tensors, providers: Sequence[str]) -> None:
        started = time.perf_counter()
        try:
            want = self.eager(tensors)
        except ExportError:
            raise
        except Exception as error:
            raise UsageError(f"The model itself fails on {label}: {type(error).__name__}: {error}") from error
        self.seconds = max(self.seconds, time.perf_counter() - started)
        self.report.trials += [self.judge(label, tensors, want, provider, None) for provider in providers]

    def derived(self, shapes: Sequence[Shape | None], providers: Sequence[str]) -> None:
        model, graph = self.model, self.build.graph if self.build else None
        planner = Planner(shapes, sizes_of(model.input_names, shapes, model.examples[0]))
        planner.compared += [sizes_of(model.input_names, shapes, example) for example in model.examples[1:]]
        witnesses = graph.witnesses[:MOST_WITNESSES] if graph else []
        tried: dict[Any, bool] = {}
        for goal in planner.goals(self.effort, witnesses, graph is not None and branches_on_values(graph)):
            fallback: list[Trial] = []
            for probe in goal:
                key = (*probe.sizes.values(), probe.values, probe.added_axes)
                if key not in tried:
                    trials = self.probe(probe, shapes, providers, planner.growth(probe.sizes))
                    tried[key] = any(trial.verdict not in ("skipped", "check") for trial in trials)
                    if tried[key] or not any(trial.verdict == "check" for trial in fallback):
                        fallback = trials + [trial for trial in fallback if trial.verdict == "check"]
                if tried[key]:
                    planner.compared.append(probe.sizes)
                    break
            self.report.trials += fallback
            if not self.report.ok:
                return
        self.report.unvaried = [axis.name for axis in planner.unvaried()]

    def probe(
        self, probe: Probe, shapes: Sequence[Shape | None], providers: Sequence[str], growth: float
    ) -> list[Trial]:
        example = self.model.examples[0]
        label = ", ".join([*(f"{axis}={size}" for axis, size in probe.sizes.items()), f"{probe.values} values"])
        concrete = [shape_for(probe, *each) for each in zip(shapes, example)]

        def skipped(why: str) -> list[Trial]:
            return [Trial(label, providers[0], dict(zip(self.model.input_names, concrete)), "skipped", why)]

        if any(size < 0 for shape in concrete for size in shape):
            return skipped("an axis would have a negative size")
        if growth > MOST_GROWTH and growth * self.work > CHEAP_WORK:
            return skipped("too large to try; pass such an input in `examples`")
        generator = torch.Generator().manual_seed(len(self.report.trials))
        weights = self.model.weights.initial
        varied = zip(example[: len(example) - len(weights)], concrete)
        tensors = [derive(tensor, shape, probe.values, generator) for tensor, shape in varied] + weights
        try:
            want = self.eager(tensors, time_limit(2 + 20 * max(growth, 1) * self.seconds))
        except Overdue:
            return skipped("PyTorch did not finish")
        except Exception as error:
            return skipped(f"PyTorch refuses it: {type(error).__name__}: {str(error).partition(chr(10))[0]}")
        return [self.judge(label, tensors, want, provider, probe) for provider in providers]

    @functools.cached_property
    def work(self) -> int:
        return sum(tensor.numel() for tensor in (*self.model.root.parameters(), *self.model.examples[0]))

    def eager(self, tensors: Tensors, *contexts: Any) -> dict[str, torch.Tensor]:
        results = self.model.eager(tensors, python_draws(len(self.report.trials)), *contexts)
        return {output_name(path): tensor for path, tensor in results.items()}

    def judge(
        self, label: str, tensors: Tensors, results: dict[str, torch.Tensor], provider: str, probe: Probe | None
    ) -> Trial:
        feeds = dict(zip(self.model.input_names, tensors))
        trial = functools.partial(Trial, label, provider, {name: tuple(each.shape) for name, each in feeds.items()})
        names = list(results)
        try:
            if provider not in self.sessions:
                self.sessions[provider] = Session(self.file, provider, brief=True)
            got = self.sessions[provider].run(feeds)
        except RunError as error:
            if probe and (verdict := self.refusal(error, probe, tensors)):
                return trial(verdict, str(error))
            if not error.failed_check and self.report.fault is None and self.build:
                self.report.fault = self.diagnosis(feeds, results, names, provider).fault(runs=False)
            return trial("mismatch", str(error))
        declared = [output.name for output in self.sessions[provider].outputs]
        if not self.build and set(declared) <= set(names):  # another exporter may have chosen and ordered them
            names = declared
        labels = declared if len(declared) == len(names) else names
        detail, contexts = "", []
        differences = compare_all(labels, [results[name] for name in names], got, self.tolerance)
        if not all(each.ok for each in differences) and self.has_fast_path():
            detail = "compared without nn.TransformerEncoder's fast path, which gives zeros at padded positions"
            contexts = [without_fast_path]
            results = self.eager(tensors, without_fast_path())
            differences = compare_all(labels, [results[name] for name in names], got, self.tolerance)
        if all(each.ok for each in differences):
            return trial("match", detail, differences)
        meets_nan = self.meets_nan(tensors)
        if probe and meets_nan and not any(map(self.meets_nan, self.model.examples)):
            return trial("skipped", "it leads to NaN in PyTorch, which the given inputs do not", differences)
        diagnosis = self.diagnosis(feeds, results, names, provider, *contexts)
        examined = any(each.verdict == "random" for each in self.report.trials)
        if excuse := diagnosis.excuse(got, differences, derived=probe is not None, examined=examined):
            return trial(*excuse, differences)
        self.report.fault = self.report.fault or diagnosis.fault(runs=True)
        reasons = [str(each) for each in differences if not each.ok][:3]
        reasons += ["PyTorch itself meets NaN for this input, so try a more realistic one"] if meets_nan else []
        return trial("mismatch", "; ".join(reasons), differences)

    def refusal(self, error: RunError, probe: Probe, tensors: Tensors) -> Verdict | None:
        """A loud failure at an odd size is worth knowing of, but not worth losing the export for."""
        if error.failed_check:
            return "check"
        empty = any(not tensor.numel() for tensor in tensors)
        return "limit" if empty or (probe.extreme and self.effort == Effort.QUICK) else None

    def meets_nan(self, tensors: Tensors) -> bool:
        watch = NanWatch()
        with contextlib.suppress(NotImplementedError):  # `isnan` lacks a few dtypes
            self.eager(tensors, watch)
        return watch.seen

    def has_fast_path(self) -> bool:
        return any(isinstance(module, torch.nn.TransformerEncoder) for module in self.model.root.modules())

    def diagnosis(
        self,
        feeds: dict[str, torch.Tensor],
        results: dict[str, torch.Tensor],
        names: list[str],
        provider: str,
        *contexts: Any,
    ) -> Diagnosis:
        tensors = list(feeds.values())

        def eager(context: Any) -> Tensors:
            # A loop that waits for convergence never sees it once its results are shaken.
            limit = time_limit(2 + 100 * self.seconds)
            again = self.eager(tensors, limit, context, *(make() for make in contexts))
            return [again[name] for name in names]

        def unoptimised() -> Tensors:
            return Session(self.file, provider, optimize=False, brief=True).run(feeds)

        want = [results[name] for name in names]
        return Diagnosis(tensors, want, eager, unoptimised, self.build, provider, self.tolerance)


def branches_on_values(graph: Graph) -> bool:
    nodes = list(graph.block.walk())
    return any(node.blocks for node in nodes) and any(what == "item" for node in nodes for *_, what in node.binds)


def shape_for(probe: Probe, shape: Shape | None, example: torch.Tensor) -> tuple[int, ...]:
    if shape is not None:
        return tuple(evaluate(size, probe.sizes) for size in shape)
    return (2,) * probe.added_axes + tuple(example.shape[max(-probe.added_axes, 0) :])
