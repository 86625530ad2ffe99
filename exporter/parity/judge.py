"""The verdict on one input: runs the file, holds it against PyTorch's answer, and has any difference diagnosed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from exporter.ir.graph import Control
from exporter.parity import unstable
from exporter.parity.compare import compare_all, compare_tiny
from exporter.parity.diagnose import Diagnosis
from exporter.parity.draws import FixedDraws
from exporter.parity.loaded_file import LoadedFile
from exporter.parity.locate import Build
from exporter.parity.quantized import is_quantized
from exporter.parity.reference import Answer, Reference, Setting, Tensors, without_fast_path
from exporter.parity.report import Difference, Fault, Trial, Verdict
from exporter.runtime import RunError, RunTimeout
from exporter.runtime.interface import Feeds

_FAST_PATH = "compared without nn.TransformerEncoder's fast path, which gives zeros at padded positions"
_SEEDED = Fault(
    "capture",
    "The model seeds its random numbers, so it always gives the same result, but the file draws its own. "
    "Keep those numbers in a buffer, or pass them as an input.",
)
_ENDLESS = (
    "The model ends on this input, but the file does not. A loop that waits for floats to stop changing may never see "
    "that under other rounding: give it a wider tolerance or a largest number of rounds."
)
_PATIENCE = (8, 200)
"""The seconds that a run with an open-ended loop is given, and how many times PyTorch's time on top of those."""
_PATIENCE_WITHOUT_WHILE = (600, 10_000)


@dataclasses.dataclass(frozen=True)
class Case:
    """An input to try. `extreme` is a size at which a runtime's loud failure is not held against the file."""

    label: str
    tensors: Tensors
    derived: bool = True
    extreme: bool = False


@dataclasses.dataclass(frozen=True)
class Finding:
    """What became of one input, before it is labelled as a `Trial`."""

    verdict: Verdict
    detail: str = ""
    differences: Sequence[Difference] = ()
    fault: Fault | None = None


@dataclasses.dataclass(frozen=True)
class Judge:
    """Holds one file against the model, which is run under `settings`. `build` is known for a file of ours."""

    reference: Reference
    file: LoadedFile
    build: Build | None
    tolerance: float | None
    settings: tuple[Setting, ...] = ()

    def trial(self, case: Case, answer: Answer, provider: str) -> tuple[Trial, Fault | None]:
        finding = self._find(case, answer, provider)
        shapes = {name: tuple(tensor.shape) for name, tensor in zip(self.reference.model.input_names, case.tensors)}
        trial = Trial(case.label, provider, shapes, finding.verdict, finding.detail, list(finding.differences))
        return trial, finding.fault

    def feeds(self, case: Case) -> Feeds:
        return self.reference.model.feeds(case.tensors)

    def _find(self, case: Case, answer: Answer, provider: str) -> Finding:
        try:
            got = self.file.run(self.feeds(case), provider, self._patience(answer))
        except RunError as error:
            return self._failure(error, case, answer, provider)
        declared = [output.name for output in self.file.session(provider).outputs]
        names = list(answer.outputs)
        if not self.build and set(declared) <= set(names):  # another exporter may have chosen and ordered them
            names = declared
        labels = declared if len(declared) == len(names) else names
        diagnosis = self._diagnosis(case, answer, names, provider)
        differences = compare_all(labels, diagnosis.want, got, self.tolerance)
        if all(each.ok for each in differences):
            return self._when_tiny(diagnosis, differences)
        if self.reference.has_fast_path() and without_fast_path not in self.settings:
            finding = self._under(without_fast_path)._afresh(case, provider)
            if finding is not None:
                return dataclasses.replace(finding, detail=finding.detail or _FAST_PATH)
        if answer.drew and not any(isinstance(setting, FixedDraws) for setting in self.settings):
            return self._when_random(case, diagnosis, got, differences)
        return self._when_different(case, diagnosis, got, differences)

    def _failure(self, error: RunError, case: Case, answer: Answer, provider: str) -> Finding:
        """A loud failure at an odd size is worth knowing of, but not worth losing the export for."""
        if isinstance(error, RunTimeout):
            return Finding("mismatch", str(error), fault=Fault("runtime", _ENDLESS))
        if error.failed_check:
            return Finding("check" if case.derived else "mismatch", str(error))
        if case.derived and (case.extreme or any(not tensor.numel() for tensor in case.tensors)):
            return Finding("limit", str(error))
        fault = self._diagnosis(case, answer, list(answer.outputs), provider).fault(runs=False) if self.build else None
        return Finding("mismatch", str(error), fault=fault)

    def _when_tiny(self, diagnosis: Diagnosis, differences: list[Difference]) -> Finding:
        """The tolerance lets any two values near 0 pass, so an output that is tiny throughout gets a second look."""
        closer = [compare_tiny(*each) for each in zip(differences, diagnosis.want)]
        if all(each.ok for each in closer) or diagnosis.is_noise(closer):
            return Finding("match", "", differences)
        return self._mismatch(dataclasses.replace(diagnosis, examines_tiny=True), closer)

    def _when_random(self, case: Case, diagnosis: Diagnosis, got: Tensors, differences: list[Difference]) -> Finding:
        draws = FixedDraws()
        judge = dataclasses.replace(self._under(draws), file=self.file.with_fixed_draws)
        answer = judge._rerun(case)
        seeded = draws.seeded  # read now, as the diagnosis makes seeded draws of its own
        if answer is not None and draws.are_shared_with(self.build.graph if self.build else None):
            finding = judge._find(case, answer, diagnosis.provider)
            if finding.verdict == "match":
                detail = "it matches when both get the same random numbers, but the file draws its own"
                return Finding("random", detail, finding.differences)
            if finding.verdict == "mismatch" and seeded:
                return dataclasses.replace(finding, fault=_SEEDED)
            return finding
        if seeded or not diagnosis.repeats():
            mismatch = self._mismatch(diagnosis, differences)
            return dataclasses.replace(mismatch, fault=_SEEDED) if seeded else mismatch
        random = diagnosis.within_spread(got, differences)
        others = [dataclasses.replace(each, error=0.0, problem="") if each in random else each for each in differences]
        if not all(each.ok for each in others):
            return self._when_different(case, diagnosis, got, others)
        if diagnosis.has_gross_fault():
            return self._mismatch(diagnosis, differences)
        names = ", ".join(f"`{each.name}`" for each in random)
        return Finding("random", f"only the spread of {names} was compared, as the draws cannot be shared", differences)

    def _when_different(self, case: Case, diagnosis: Diagnosis, got: Tensors, differences: list[Difference]) -> Finding:
        reference = self.reference
        meets_nan = reference.meets_nan(case.tensors)
        if case.derived and meets_nan and not any(map(reference.meets_nan, reference.model.examples)):
            return Finding("skipped", "it leads to NaN in PyTorch, which the given inputs do not", differences)
        if (excuse := diagnosis.excuse(got, differences, derived=case.derived)) is not None:
            return Finding("rounding", excuse, differences, self._instability(case, diagnosis.want, got, differences))
        remarks = ["PyTorch itself meets NaN for this input, so try a more realistic one"] if meets_nan else []
        return self._mismatch(diagnosis, differences, *remarks)

    def _instability(self, case: Case, want: Tensors, got: Tensors, differences: list[Difference]) -> Fault | None:
        """Why the file has another answer altogether for an input that the user chose, if it has."""
        if case.derived or self.build is None or is_quantized(self.build.graph):
            return None
        if unstable.has_arbitrary_signs(self.build.graph):
            return None
        if unstable.is_placeholder(case.tensors[: len(case.tensors) - len(self.reference.model.weights.initial)]):
            return None
        for difference, *outputs in zip(differences, want, got):
            if unstable.is_other_answer(difference, *outputs):
                return unstable.describe(self.build.graph, case.tensors, self.settings, difference, case.label)
        return None

    def _mismatch(self, diagnosis: Diagnosis, differences: list[Difference], *remarks: str) -> Finding:
        reasons = [str(each) for each in differences if not each.ok][:3]
        return Finding("mismatch", "; ".join([*reasons, *remarks]), differences, diagnosis.fault(runs=True))

    def _under(self, setting: Setting) -> Judge:
        return dataclasses.replace(self, settings=(*self.settings, setting))

    def _rerun(self, case: Case) -> Answer | None:
        return self.reference.rerun(case.tensors, *(setting() for setting in self.settings))

    def _afresh(self, case: Case, provider: str) -> Finding | None:
        answer = self._rerun(case)
        return None if answer is None else self._find(case, answer, provider)

    def _patience(self, answer: Answer) -> float:
        spare, slowdown = _PATIENCE if self._may_not_end else _PATIENCE_WITHOUT_WHILE
        return spare + slowdown * answer.seconds

    @functools.cached_property
    def _may_not_end(self) -> bool:
        if self.build is None:
            return True
        return any(node.op is Control.LOOP and node.args[0] is None for node in self.build.graph.block.walk())

    def _diagnosis(self, case: Case, answer: Answer, names: list[str], provider: str) -> Diagnosis:
        unoptimised = functools.partial(self.file.run_unoptimised, self.feeds(case), provider, self._patience(answer))
        want = [answer.outputs[name] for name in names]
        return Diagnosis(
            self.reference, self.settings, case.tensors, names, want, unoptimised, self.build, provider, self.tolerance
        )
