"""Decides whether a difference is a fault, and finds the stage and the operator that caused it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from exporter.ir.graph import Control, Graph
from exporter.model.flat_model import Context
from exporter.parity.compare import GROSS, compare, compare_all, compare_tiny
from exporter.parity.draws import fresh_seed
from exporter.parity.locate import Build, follow, measure_nodes, replay
from exporter.parity.quantized import LevelInquiry, is_quantized, rounds_inside
from exporter.parity.reference import Reference, Setting, Tensors
from exporter.parity.report import Difference, Fault, NodeError
from exporter.parity.rounding import COARSE, FINE, SLACK, Shake, Shaken, Widened, explains
from exporter.runtime import RunError

SHAKES = 4
FEWEST_REDRAWS, MOST_REDRAWS = 8, 64
SPREAD_SLACK = 30
"""How many times further from PyTorch's result a random file may be than PyTorch's other results are."""
_NESTING = (Control.IF.value, Control.LOOP.value)
UNREPEATABLE = Fault(
    "model",
    "The model does not repeat itself: two runs on one input differ. It depends on a clock, a counter, or random "
    "numbers other than PyTorch's, which a file would freeze. Pass such values as inputs, or draw them with torch.",
)


@dataclasses.dataclass
class Diagnosis:
    """An inquiry into one input, for which the model under `settings` gave `want`, the outputs of these `names`.

    `unoptimised` runs the file on it with the runtime's optimiser off.
    """

    reference: Reference
    settings: Sequence[Setting]
    tensors: Tensors
    names: list[str]
    want: Tensors
    unoptimised: Callable[[], Tensors]
    build: Build | None
    provider: str
    tolerance: float | None
    examines_tiny: bool = False
    has_repeated: bool = True

    @functools.cached_property
    def nodes(self) -> list[NodeError]:
        return measure_nodes(self.build, self.tensors, self.provider) if self.build else []

    @functools.cached_property
    def nodes_in_file(self) -> list[NodeError] | None:
        return follow(self.build, self.tensors, self.provider) if self.build else None

    def excuse(self, got: Tensors, differences: list[Difference], *, derived: bool) -> str | None:
        """How rounding accounts for the difference, or None if it does not."""
        wrong = {index: each for index, each in enumerate(differences) if not each.ok}
        if len(got) != len(self.want) or any(got[i].dtype != self.want[i].dtype.to_real() for i in wrong):
            return None
        # Asked both before and after: a clock that ticks in between would pass for the effect of shaking.
        excuse = self._rounding_excuse(wrong, got, derived) if self.repeats() else None
        return excuse if excuse and self.repeats() else None

    def _rounding_excuse(self, wrong: dict[int, Difference], got: Tensors, derived: bool) -> str | None:
        worst = max(wrong.values(), key=lambda each: each.error)
        if self.build and is_quantized(self.build.graph):
            levels = self._levels(self.build.graph)
            if not levels.is_faithful or self._has_faulty_node(self.build.graph):
                return None
            if levels.is_within_a_level(got):
                return f"{worst}, since {levels.reason}"
        as_much = f"{worst}, but rounding moves PyTorch's own result as much"
        if self._shaking_explains(wrong, got, FINE):
            return None if worst.error > GROSS and self.has_gross_fault() else as_much
        if _faults(self.nodes):
            return None
        if (self.build or worst.error > GROSS) and self._shaking_explains(wrong, got, COARSE):
            return as_much
        if self.build is None or self.nodes_in_file is None or _faults(self.nodes_in_file):
            return None
        if not self._agrees(self._replay(self.build.graph)) or self._optimiser_is_at_fault():
            return None
        if tie := next((node for node in self.nodes_in_file if node.status == "tie"), None):
            return f"{worst}, since {tie.op} at {tie.origin} {tie.note}"
        if derived or worst.error <= GROSS:
            return f"{worst}, although each operator is within the tolerance"
        return None

    def _levels(self, graph: Graph) -> LevelInquiry:
        return LevelInquiry(graph, self.tensors, self.settings, self._rerun, self.tolerance)

    def _has_faulty_node(self, graph: Graph) -> bool:
        """A branch or a loop that rounds to levels is no one operator, so those in it are measured one by one."""
        nested = {node.origin for node in graph.block.nodes if rounds_inside(node)}
        if self.nodes_in_file is None or any(
            each.origin not in nested or each.op not in _NESTING for each in _faults(self.nodes_in_file)
        ):
            return True
        return bool(nested and _faults(self.nodes))

    def _is_faithful(self, graph: Graph) -> bool:
        return self._agrees(self._replay(graph)) or (is_quantized(graph) and self._levels(graph).is_faithful)

    def repeats(self) -> bool:
        """Whether the model has given the same result each time, one more time included."""
        self.has_repeated = self.has_repeated and self._agrees(self._rerun())
        return self.has_repeated

    def is_noise(self, differences: list[Difference]) -> bool:
        """Whether tiny outputs that differ are no more than what rounding leaves of a cancellation or of a tail."""
        wrong = {index: each for index, each in enumerate(differences) if not each.ok}
        for seed in range(SHAKES):
            shake = Shake(COARSE, seed)
            if shaken := self._rerun(Shaken(shake, near_zero=True), tensors=shake(self.tensors, summed=False)):
                own = {index: compare("", self.want[index], shaken[index]).absolute for index in wrong}
                wrong = {index: each for index, each in wrong.items() if each.absolute > SLACK[COARSE] * own[index]}
            if not wrong:
                return self.repeats()
        return False

    def within_spread(self, got: Tensors, differences: list[Difference]) -> list[Difference]:
        """The differing outputs that vary with PyTorch's seed, and by about as much as the file is off."""
        if len(got) != len(self.want):
            return []
        wrong = [
            i for i, each in enumerate(differences) if not each.ok and got[i].dtype == self.want[i].dtype.to_real()
        ]
        spread = dict.fromkeys(wrong, 0.0)
        for count in range(MOST_REDRAWS):
            if count >= FEWEST_REDRAWS and all(spread.values()):
                break
            again = self._rerun(fresh_seed()) or self.want
            spread = {i: max(each, compare("", self.want[i], again[i]).absolute) for i, each in spread.items()}
        return [differences[i] for i in wrong if differences[i].absolute <= SPREAD_SLACK * spread[i]]

    def has_gross_fault(self) -> bool:
        return any((node.error or 0) > GROSS for node in _faults(self.nodes))

    def fault(self, runs: bool) -> Fault:
        """The first stage at which the results go wrong. `runs` says that the file gave results at all."""
        if runs and not self.repeats():
            return UNREPEATABLE
        if self.build and not self._is_faithful(self.build.graph):
            if not self._is_faithful(self.build.traced):
                return self._capture_fault(self.build.traced)
            return Fault("passes", "The graph is right until it is optimised. Export with optimize=False.")
        if faults := _faults(self.nodes) or _faults(self.nodes_in_file or []):
            node = next((each for each in faults if (each.error or 0) > GROSS), faults[0])
            inside = f" in `{node.origin.module}`" if node.origin.module else ""
            message = f"The first operator that diverges is {node.op} at {node.origin}{inside}: {node.note}"
            return Fault("operator", message, node.op, node.origin)
        if self._optimiser_is_at_fault():
            remedy = "Set graph_optimization_level to ORT_DISABLE_ALL, or use another version of it."
            return Fault("runtime", f"The file is right, but ONNX Runtime's optimiser breaks it. {remedy}")
        if runs and self.nodes_in_file:
            node = max(self.nodes_in_file, key=lambda each: each.error or 0)
            message = f"Errors within the tolerance add up; the largest is that of {node.op} at {node.origin}."
            return Fault("operator", message, node.op, node.origin)
        if self.build:
            return Fault("lowering", "Each operator is right alone; the sizes or control flow between them are not.")
        return Fault("file", "It is wrong with ONNX Runtime's optimiser off, too.")

    def _capture_fault(self, traced: Graph) -> Fault:
        message = (
            "The recorded graph differs from the model even in PyTorch, so the model does something that tracing "
            "cannot see, such as testing `type()` or `is`, calling another library, or drawing Python's random numbers."
        )
        for value, want, got in zip(traced.block.results, self.want, self._replay(traced) or []):
            if value.node and not compare("", want, got, self.tolerance).ok:
                message += f" The wrong result comes from {value.node.origin}."
                return Fault("capture", message, str(value.node.op), value.node.origin)
        return Fault("capture", message)

    def _optimiser_is_at_fault(self) -> bool:
        try:
            return self._agrees(self.unoptimised())
        except RunError:
            return False

    @functools.cached_property
    def _bears_shaking(self) -> bool:
        """The control: with errors of size 0 the result must stay, or else it is the interception that moves it."""
        return self._agrees(self._rerun(Shaken(Shake(0, 0))))

    def _shaking_explains(self, wrong: dict[int, Difference], got: Tensors, level: float) -> bool:
        if not self._bears_shaking:
            return False
        modes: list[Context] = [Shaken(Shake(level, seed)) for seed in range(SHAKES)]
        if level == FINE:
            modes.append(Widened())
        for mode in modes:
            if (shaken := self._rerun(mode)) is None:
                continue
            wrong = {i: each for i, each in wrong.items() if not explains(each, self.want[i], got[i], shaken[i], level)}
            if not wrong:
                return True
        return False

    def _rerun(self, *contexts: Context, tensors: Tensors | None = None) -> Tensors | None:
        answer = self.reference.rerun(tensors or self.tensors, *(setting() for setting in self.settings), *contexts)
        if answer is None or not answer.outputs.keys() >= set(self.names):
            return None
        return [answer.outputs[name] for name in self.names]

    def _replay(self, graph: Graph) -> Tensors | None:
        return replay(graph, self.tensors, settings=self.settings)

    def _agrees(self, outputs: Tensors | None) -> bool:
        if outputs is None:
            return False
        differences = compare_all(self.names, self.want, outputs, self.tolerance)
        if self.examines_tiny:
            differences = [compare_tiny(*each) for each in zip(differences, self.want)]
        return all(each.ok for each in differences)


def _faults(nodes: list[NodeError]) -> list[NodeError]:
    return [node for node in nodes if node.status == "fault"]
