"""Decides whether a difference is a fault, and finds the stage and the operator that caused it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from exporter.parity.compare import compare, compare_all
from exporter.parity.locate import Build, follow, measure_nodes, replay
from exporter.parity.reference import Overdue, other_draws
from exporter.parity.report import Difference, Fault, NodeError, Verdict
from exporter.parity.rounding import COARSE, FINE, Shake, Shaken, Widened, explains
from exporter.runtime import RunError

Tensors = list[torch.Tensor]
GROSS = 1e-2
"""An error that rounding explains is taken as settled below this; above it, each operator is examined too."""
SHAKES = 4
REDRAWS = 4


@dataclasses.dataclass
class Diagnosis:
    """`eager` runs the model on the input in question inside a given context; `unoptimised` runs the file on it."""

    tensors: Sequence[torch.Tensor]
    want: Tensors
    eager: Callable[[Any], Tensors]
    unoptimised: Callable[[], Tensors]
    build: Build | None
    provider: str
    tolerance: float | None

    @functools.cached_property
    def nodes(self) -> list[NodeError]:
        return measure_nodes(self.build, self.tensors, self.provider) if self.build else []

    @functools.cached_property
    def nodes_in_file(self) -> list[NodeError] | None:
        return follow(self.build, self.tensors, self.provider) if self.build else None

    def excuse(
        self, got: Tensors, differences: list[Difference], *, derived: bool, examined: bool
    ) -> tuple[Verdict, str] | None:
        """Why the difference is no fault, if it is none. `examined`: the operators were right on another input."""
        wrong = {index: each for index, each in enumerate(differences) if not each.ok}
        if len(got) != len(self.want) or any(got[i].dtype != self.want[i].dtype.to_real() for i in wrong):
            return None
        worst = max(wrong.values(), key=lambda each: each.error)
        random = self.random_outputs(set(wrong))
        wrong = {index: each for index, each in wrong.items() if index not in random}
        if not wrong:
            names = ", ".join(f"`{differences[index].name}`" for index in sorted(random))
            faulty = not examined and self.has_gross_fault()
            return None if faulty else ("random", f"{names} cannot be compared, as the model draws random numbers")
        rounding: tuple[Verdict, str] = ("rounding", f"{worst}, but rounding moves PyTorch's own result as much")
        if self.rounding_explains(wrong, got, FINE):
            return None if worst.error > GROSS and self.has_gross_fault() else rounding
        if any(node.status == "fault" for node in self.nodes):
            return None
        if (self.build or worst.error > GROSS) and self.rounding_explains(wrong, got, COARSE):
            return rounding
        if self.nodes_in_file is None or any(node.status == "fault" for node in self.nodes_in_file):
            return None
        causes = {node.status: f"{worst}, since {node.op} at {node.origin} {node.note}" for node in self.nodes_in_file}
        if "random" in causes:
            return "random", causes["random"]
        if not self.build or not self.agrees(replay(self.build.graph, self.tensors)) or self.optimiser_is_at_fault():
            return None
        if "tie" in causes:
            return "rounding", causes["tie"]
        if derived or worst.error <= GROSS:
            return "rounding", f"{worst}, although each operator is within the tolerance"
        return None

    def optimiser_is_at_fault(self) -> bool:
        with contextlib.suppress(RunError):
            return self.agrees(self.unoptimised())
        return False

    def has_gross_fault(self) -> bool:
        return any(node.status == "fault" and (node.error or 0) > GROSS for node in self.nodes)

    def rerun(self, context: Any) -> Tensors | None:
        with contextlib.suppress(Exception, Overdue):
            outputs = self.eager(context)
            return outputs if len(outputs) == len(self.want) else None
        return None

    def random_outputs(self, suspects: set[int]) -> set[int]:
        found: set[int] = set()
        for count in range(1, REDRAWS + 1):
            again = self.rerun(other_draws(count, self.tensors)) or self.want
            changed = {i for i, pair in enumerate(zip(self.want, again)) if not compare("", *pair, tolerance=0).ok}
            found |= changed & suspects
            discrete = any(not self.want[index].is_floating_point() for index in suspects - found)
            if not discrete:  # a second draw would hardly give the same floats by chance
                break
        # A clock or a generator of the model's own differs between runs too, but the file has it frozen.
        return found if found and self.agrees(self.rerun(contextlib.nullcontext())) else set()

    def rounding_explains(self, wrong: dict[int, Difference], got: Tensors, level: float) -> bool:
        modes = [Shaken(Shake(level, seed)) for seed in range(SHAKES)]
        for mode in [*modes, Widened()] if level == FINE else modes:
            if (shaken := self.rerun(mode)) is None:
                continue
            wrong = {i: each for i, each in wrong.items() if not explains(each, self.want[i], got[i], shaken[i], level)}
            if not wrong:
                return True
        return False

    def agrees(self, outputs: Tensors | None) -> bool:
        names = [""] * len(self.want)
        return outputs is not None and all(each.ok for each in compare_all(names, self.want, outputs, self.tolerance))

    def fault(self, runs: bool) -> Fault:
        if self.build and not self.agrees(replay(self.build.graph, self.tensors)):
            if not self.agrees(replay(self.build.traced, self.tensors)):
                return self.capture_fault(self.build)
            return Fault("passes", "The graph is right until it is optimised. Export with optimize=False.")
        faults = [node for node in self.nodes if node.status == "fault"]
        if faults := faults or [node for node in self.nodes_in_file or () if node.status == "fault"]:
            node = next((each for each in faults if (each.error or 0) > GROSS), faults[0])
            inside = f" in `{node.origin.module}`" if node.origin.module else ""
            message = f"The first operator that diverges is {node.op} at {node.origin}{inside}: {node.note}"
            return Fault("operator", message, node.op, node.origin)
        if self.optimiser_is_at_fault():
            remedy = "Set graph_optimization_level to ORT_DISABLE_ALL, or use another version of it."
            return Fault("runtime", f"The file is right, but ONNX Runtime's optimiser breaks it. {remedy}")
        if runs and self.nodes_in_file:
            node = max(self.nodes_in_file, key=lambda each: each.error or 0)
            message = f"Errors within the tolerance add up; the largest is that of {node.op} at {node.origin}."
            return Fault("operator", message, node.op, node.origin)
        if self.build:
            return Fault("lowering", "Each operator is right alone; the sizes or control flow between them are not.")
        return Fault("file", "It is wrong with ONNX Runtime's optimiser off, too.")

    def capture_fault(self, build: Build) -> Fault:
        message = (
            "The recorded graph differs from the model even in PyTorch, so the model does something that tracing "
            "cannot see, such as testing `type()` or `is`, calling another library, or drawing Python's random numbers."
        )
        results = replay(build.traced, self.tensors) or []
        for value, want, got in zip(build.traced.block.results, self.want, results):
            if value.node and not compare("", want, got, self.tolerance).ok:
                message += f" The wrong result comes from {value.node.origin}."
                return Fault("capture", message, str(value.node.op), value.node.origin)
        return Fault("capture", message)
