"""What a target says of its consumer."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from exporter import passes
from exporter.ir.graph import Graph
from exporter.opsets import OPSETS
from exporter.passes.rewriter import Rule
from symbolic.dialect import Dialect


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Target:
    """Everything that an export knows of one consumer of ONNX files."""

    name: str
    """As the user gives it: the name of its file, with hyphens for underscores."""
    dialect: Dialect
    """Its operators and dtypes, the workarounds for its faults, and its own op rules."""
    opsets: range = OPSETS
    """Those that the user may ask for."""
    default_opsets: tuple[int, ...] = (20, 21)
    """Otherwise the file gets the first of these at which the consumer has all of the model's operators and types."""
    prefers_next_opset: Callable[[Graph], bool] = lambda graph: False
    """Whether a graph, as optimised for one of those, would run better at the next."""
    fusions: tuple[Rule, ...] = passes.FUSIONS
    """Passes that run together with the general ones, from `fused_opset` on."""
    fused_opset: int = passes.FUSED_OPSET
    late_passes: tuple[Rule, ...] = ()
    """Passes for a second sweep, which knows who still reads a value once the patterns are gone."""
    required_passes: tuple[Callable[[Graph], Graph], ...] = ()
    """Passes without which the consumer could not take the file. They come last, with `optimize=False` too."""
    provider: str = "cpu"
    """Where its files are verified and run, unless the user says otherwise."""
    without_provider: str = ""
    """The note for when that provider cannot be used, so that the CPU is used instead. If empty, it is an error."""

    def prepare(self, graph: Graph, opset: int, optimize: bool) -> Graph:
        """The traced graph as it is to be lowered."""
        graph = self.optimize(graph, opset) if optimize else graph
        for required in self.required_passes:
            graph = required(graph)
        return graph

    def optimize(self, graph: Graph, opset: int) -> Graph:
        fusions = self.fusions if opset >= self.fused_opset else ()
        return passes.optimize(graph, sweeps=[passes.GENERAL + fusions, self.late_passes])
