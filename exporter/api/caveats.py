"""The ways in which a file does less than its declared axes promise: warnings by default, an error with `strict`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from exporter.api.program import Program
from exporter.errors import UnsupportedError
from exporter.ir.graph import Condition, Control, Graph
from exporter.parity import Trial
from shape_inference import Expr, Facts, algebra

_MOST_LISTED = 5
_REMEDY = "Write those lines so that tensors do the work, or keep your inputs within these limits."


def caveats(program: Program) -> Iterator[str]:
    """What someone who never prints the summary still has to know."""
    trials = [] if program.parity is None else program.parity.trials
    if program.parity is not None and program.parity.caveat:
        yield program.parity.caveat
    if unfed := program.model.unfed:
        yield f"Quantised weights and their scales, as in `{unfed[0]}`, are stored in the file and are not its inputs."
    for pin in _conditions(program.ir, "pinned"):
        yield f"A dynamic axis is fixed in the file, since {pin.origin} needs {pin.text}: {pin.detail}."
    refused = [trial for trial in trials if trial.verdict == "check"]
    harmless = _checks_against_empty_inputs(program.ir)
    checks = [check for check in _conditions(program.ir, "check") if refused or check.text not in harmless]
    if checks or refused:
        yield f"{_describe(checks, refused)} With strict=True (--strict) this is an error."
    given = trials[: len(program.model.examples)]
    for verdict, among in (("rounding", given), ("random", given), ("limit", trials)):
        if trial := next((each for each in among if each.verdict == verdict), None):
            yield f"Parity: {trial}"


def require_no_checks(graph: Graph) -> None:
    """Raises unless the file takes every input within the declared axes that the model does."""
    if limits := [*_conditions(graph, "pinned"), *_conditions(graph, "check")]:
        raise UnsupportedError(f"{_describe(limits, [])} Without strict=True (--strict) such a file is written.")


def _conditions(graph: Graph, outcome: str) -> list[Condition]:
    return list(dict.fromkeys(condition for condition in graph.conditions if condition.outcome == outcome))


def _checks_against_empty_inputs(graph: Graph) -> set[str]:
    """The conditions of the checks that pass whenever no dynamic axis is 0."""
    conditions = [node.args[0] for node in graph.block.walk() if node.op is Control.CHECK]
    facts = Facts()
    if conditions:
        for symbol, *_ in graph.block.binds:
            facts = facts.given(algebra.le(1, symbol))
    return {str(condition) for condition in conditions if isinstance(condition, Expr) and facts.settle(condition)}


def _describe(limits: Sequence[Condition], refused: Sequence[Trial]) -> str:
    lines = ["The file refuses some inputs that the model takes."]
    lines += [f"  At {each.origin} it needs {each.text}: {each.detail}" for each in limits[:_MOST_LISTED]]
    if len(limits) > _MOST_LISTED:
        lines.append(f"  There are {len(limits) - _MOST_LISTED} more such limits.")
    lines += [f"  It refused {trial.label}." for trial in refused[:_MOST_LISTED]]
    return "\n".join([*lines, _REMEDY])
