"""An assertion for test suites: that a model exports, and that the result matches it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from exporter.api import options
from exporter.api.export import export
from exporter.api.program import Program
from exporter.errors import ParityError
from exporter.model.eval_mode import in_mode
from exporter.model.unwrap import Model
from exporter.parity import Effort
from exporter.runtime import check_providers


class ParityAssertionError(ParityError, AssertionError):
    """A ParityError that test runners count as a failure rather than as an error."""


def assert_parity(
    model: Model,
    args: object = None,
    *,
    providers: Sequence[str] | None = None,
    tolerance: float | None = None,
    derive: bool = True,
    **export_options: Any,
) -> Program:
    """Exports in memory, and fails unless the result matches the model.

    It tries more inputs than `export` does: each dynamic axis on its own, larger and at sizes 1 and 0, and values of
    other signs and magnitudes. With `derive=False` it tries only `args` and `examples`.
    """
    __tracebackhide__ = True
    options.check_tolerance(tolerance)
    program = export(model, args, verify=False, providers=providers, **export_options)
    with in_mode(program.model.root, program.mode), program.staged() as draft:
        effort = Effort.EMPTY if derive else Effort.GIVEN
        program.parity = program.compare(draft.model, check_providers(providers or program.provider), effort, tolerance)
    program.parity.raise_if_failed(program, ParityAssertionError)
    return program
