"""Runs a file and its model on the given inputs and on inputs derived from them."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import torch

from exporter.errors import UsageError, internal_errors
from exporter.model.dynamic_axes import sizes_of
from exporter.model.flat_model import FlatModel, ModelError
from exporter.parity.branches import Branches
from exporter.parity.compare import compare_all
from exporter.parity.comparisons import Coverage, Input
from exporter.parity.diagnose import UNREPEATABLE
from exporter.parity.empty_batches import EmptyBatches
from exporter.parity.judge import Case, Judge
from exporter.parity.loaded_file import LoadedFile, has_spare_cores
from exporter.parity.locate import Build
from exporter.parity.quantized import is_quantized
from exporter.parity.reference import (
    NO_ANSWER,
    Answer,
    Overdue,
    Reference,
    full_precision,
    time_limit,
)
from exporter.parity.report import ParityReport, Trial
from exporter.parity.side_effects import NewEffect
from exporter.parity.sizes import Effort, Planner, Probe, Sizes
from exporter.parity.values import derive
from exporter.python.preserve import python_generators, python_random_kept
from exporter.runtime import Session
from shape_inference import Expr, Shape, evaluate

MOST_GROWTH = 16
CHEAP_WORK = 10**8
"""Weights and input elements times growth: below this an input is cheap, however much larger than the example."""
LIGHT_WORK = 10**6
"""Weights and input elements: below this a run takes so little that threads gain nothing and more runs cost little."""
MOST_BRANCH_INPUTS = {"light": 64, "heavy": 8}
MOST_CROSSINGS = {"light": 16, "heavy": 4}
REPEATS = 3
_FRAGILE = "the file has a node that may end the process at size 0"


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
    tries_empty: bool = True,
) -> ParityReport:
    """Stops at the first mismatch. `sessions` are those that the caller has already opened on the file."""
    with internal_errors("verifying"), python_random_kept(), full_precision(), contextlib.ExitStack() as stack:
        brief = build is None or not is_quantized(
            build.graph
        )  # a brief session takes other kernels for integer weights
        judge = Judge(Reference(model), LoadedFile(file, stack, sessions, brief), build, tolerance)
        verification = Verification(judge, shapes, providers, effort, tries_empty)
        for trials in verification.trials():
            verification.report.trials += trials
            if not verification.report.ok:
                break
        return verification.report


class Verification:
    """Chooses the inputs, has each one judged, and keeps the report."""

    def __init__(
        self, judge: Judge, shapes: Sequence[Shape | None], providers: Sequence[str], effort: Effort, tries_empty: bool
    ) -> None:
        self.judge, self.shapes, self.providers, self.effort = judge, shapes, providers, effort
        self.tries_empty = tries_empty
        self.reference, self.model = judge.reference, judge.reference.model
        self.report = ParityReport()
        self.branches = Branches(judge.build.graph if judge.build else None)
        self.thresholds = self.branches.thresholds()
        self.coverage = Coverage(self.model.input_names, len(self.model.weights.initial))
        self.work = sum(tensor.numel() for tensor in (*self.model.root.parameters(), *self.model.examples[0]))
        self.weight = "light" if self.work < LIGHT_WORK else "heavy"
        sizes = [sizes_of(self.model.input_names, shapes, example) for example in self.model.examples]
        self.planner = Planner(shapes, sizes[0])
        self.planner.compared += sizes[1:]

    def trials(self) -> Iterator[list[Trial]]:
        """The trials of one input after another."""
        if self.weight == "heavy":
            self.judge.file.start_loading(self.providers[0])
        for number, example in enumerate(self.model.examples):
            yield self._given(Case(f"examples[{number - 1}]" if number else "the example", example, derived=False))
        if self.effort == Effort.GIVEN:
            return
        yield from self._at_other_sizes()
        self.report.unvaried = [axis.name for axis in self.planner.unvaried()]
        for label, tensors in itertools.islice(self.coverage.crossings(), MOST_CROSSINGS[self.weight]):
            yield self._derived(Case(label, tensors), growth=1, is_safe=False)
        self.report.one_sided = list(dict.fromkeys(str(each.origin) for each in self.coverage.one_sided()))

    def _given(self, case: Case) -> list[Trial]:
        generators = python_generators()
        with self._file_running_ahead(case, is_safe=self.judge.build is not None):
            try:
                answer = self.reference.run(case.tensors, thresholds=self.thresholds, is_given=True)
            except ModelError as error:
                raise UsageError(f"The model itself fails on {case.label}: {error}") from error.__cause__
            self.reference.seconds = max(self.reference.seconds, answer.seconds)
            trials = self._judged(case, answer)
        # The trace drew the very numbers that this run did, so only further runs can show whether they matter.
        if python_generators() != generators and not self._repeats(case, answer):
            self.report.fault = UNREPEATABLE
            return [Trial(case.label, self.providers[0], trials[0].shapes, "mismatch", "PyTorch differs from itself")]
        return trials

    def _repeats(self, case: Case, first: Answer) -> bool:
        for _ in range(REPEATS):
            again = self.reference.rerun(case.tensors)
            outputs = list(again.outputs.values()) if again else []
            differences = compare_all(list(first.outputs), list(first.outputs.values()), outputs, self.judge.tolerance)
            if not all(each.ok for each in differences):
                return False
        return True

    def _at_other_sizes(self) -> Iterator[list[Trial]]:
        """For each goal, the trials of the first probe that can be compared, and of one that a check refused."""
        was_compared: dict[Hashable, bool] = {}
        for goal in self._goals():
            latest: list[Trial] = []
            refused: list[Trial] = []
            for probe in goal:
                key = (*probe.sizes.values(), probe.values, probe.added_axes)
                if key not in was_compared:
                    latest = self._probe(probe)
                    was_compared[key] = any(trial.verdict not in ("skipped", "check") for trial in latest)
                    if not was_compared[key] and any(trial.verdict == "check" for trial in latest):
                        refused, latest = refused or latest, []
                if was_compared[key]:
                    self.planner.compared.append(probe.sizes)
                    break
            yield refused + latest

    def _goals(self) -> Iterator[Iterator[Probe]]:
        planner, most = self.planner, MOST_BRANCH_INPUTS[self.weight]
        yield from planner.goals(self.effort, self.branches.witnesses[:most], self.branches.reads_values)
        for sizes in itertools.islice(self.branches.other_sides(planner.example, planner.compared), most):
            if self.weight == "light" or planner.growth(sizes) <= 2:
                yield iter([Probe(sizes, "close", extreme=True)])

    def _probe(self, probe: Probe) -> list[Trial]:
        example, weights = self.model.examples[0], self.model.weights.initial
        label = ", ".join([*(f"{axis}={size}" for axis, size in probe.sizes.items()), f"{probe.values} values"])
        shapes = [probe.shape_of(*each) for each in zip(self.shapes, example)]
        growth = self.planner.growth(probe.sizes)
        if any(size < 0 for shape in shapes for size in shape):
            return self._skipped(label, shapes, "an axis would have a negative size")
        if not self.tries_empty and 0 in probe.sizes.values():
            return self._skipped(label, shapes, _FRAGILE)
        if growth > MOST_GROWTH and growth * self.work > CHEAP_WORK:
            return self._skipped(label, shapes, "too large to try; pass such an input in `examples`")
        generator = torch.Generator().manual_seed(len(self.report.trials))
        varied = zip(example[: len(example) - len(weights)], shapes)
        tensors = [derive(tensor, shape, probe.values, generator) for tensor, shape in varied] + weights
        case = Case(label, tensors, extreme=probe.extreme and self.effort == Effort.QUICK)
        return self._derived(case, growth, is_safe=self.weight == "heavy" and self._is_nowhere_empty(probe.sizes))

    def _derived(self, case: Case, growth: float, is_safe: bool) -> list[Trial]:
        shapes = [tuple(tensor.shape) for tensor in case.tensors]
        limit = time_limit(2 + 20 * max(growth, 1) * self.reference.seconds)
        empty_batches = EmptyBatches()
        with self._file_running_ahead(case, is_safe):
            try:
                with contextlib.nullcontext() if self.tries_empty else empty_batches:
                    answer = self.reference.run(case.tensors, limit, thresholds=self.thresholds)
            except Overdue:
                return self._skipped(case.label, shapes, "PyTorch did not finish")
            except NewEffect as effect:
                return self._skipped(case.label, shapes, f"not run to its end, since {effect}")
            except NO_ANSWER as error:
                return self._skipped(case.label, shapes, f"PyTorch refuses it: {str(error).splitlines()[0]}")
            if empty_batches.seen:
                return self._skipped(case.label, shapes, _FRAGILE)
            return self._judged(case, answer)

    def _judged(self, case: Case, answer: Answer) -> list[Trial]:
        self.coverage.add(Input(case.label, case.tensors), answer.comparisons)
        trials = []
        for provider in self.providers:
            trial, fault = self.judge.trial(case, answer, provider)
            if trial.verdict == "rounding":
                self.report.unstable = self.report.unstable or fault
            else:
                self.report.fault = self.report.fault or fault
            trials.append(trial)
        return trials

    def _skipped(self, label: str, shapes: Sequence[tuple[int, ...]], why: str) -> list[Trial]:
        return [Trial(label, self.providers[0], dict(zip(self.model.input_names, shapes)), "skipped", why)]

    def _file_running_ahead(self, case: Case, is_safe: bool) -> contextlib.AbstractContextManager[None]:
        """Runs the file beside the model, if the input `is_safe` for a runtime before PyTorch has accepted it."""
        shares_weights = bool(self.model.weights.initial)  # the model may write to those while the file reads them
        if is_safe and self.weight == "heavy" and not shares_weights and has_spare_cores():
            return self.judge.file.running_ahead(self.judge.feeds(case), self.providers[0])
        return contextlib.nullcontext()

    def _is_nowhere_empty(self, sizes: Sizes) -> bool:
        """Whether every tensor in the graph has elements. Windows larger than their image can crash a runtime."""
        if self.judge.build is None:
            return False
        try:
            return all(evaluate(size, sizes) > 0 for size in self._inner_sizes if size.symbols <= sizes.keys())
        except (ArithmeticError, ValueError):
            return False

    @functools.cached_property
    def _inner_sizes(self) -> set[Expr]:
        assert self.judge.build is not None
        block = self.judge.build.graph.block
        values = [*block.params, *(value for node in block.walk() for value in node.outputs)]
        return {size for value in values for size in value.shape or () if isinstance(size, Expr)}
