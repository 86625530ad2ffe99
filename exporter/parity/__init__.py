"""Compares a file with the eager model, and tells faults from rounding."""

from exporter.parity.locate import Build, measure_nodes
from exporter.parity.report import Difference, Fault, NodeError, ParityReport, Trial
from exporter.parity.sizes import Effort
from exporter.parity.verify import verify

__all__ = [
    "Build",
    "Difference",
    "Effort",
    "Fault",
    "NodeError",
    "ParityReport",
    "Trial",
    "measure_nodes",
    "verify",
]
