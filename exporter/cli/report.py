"""One self-contained HTML page. It is built as a tree, so that names and source lines can only be text."""

from __future__ import annotations

import linecache
import math
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from exporter.cli.describe import bound_lines, headline
from exporter.cli.outcome import Outcome
from exporter.cli.terminal import byte_size, printable
from exporter.ir.graph import Origin
from exporter.parity import NodeError, ParityReport

_OUTCOMES = {
    "pinned": "fixed a declared axis",
    "check": "the file fails otherwise",
    "branch": "became an If",
    "loop": "became a Loop",
    "precondition": "the model itself raises otherwise",
    "merged": "both answers give one graph",
}
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 900, 280, 56, 12, 36
_SMALLEST_POWER = -9


def write_report(path: Path, model: str, outcomes: Sequence[Outcome]) -> None:
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    title = ", ".join(Path(outcome.summary.path).name for outcome in outcomes)
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", title),
        _tag("style", style),
    )
    sections = [_tag("section", *_section(outcome)) for outcome in outcomes]
    page = _tag("html", head, _tag("body", _tag("p", model, kind="quiet"), *sections), lang="en")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("<!doctype html>\n" + ElementTree.tostring(page, "unicode", method="html"), encoding="utf-8")


def _section(outcome: Outcome) -> Iterator[Element]:
    summary, parity = outcome.summary, outcome.parity
    yield _tag("h1", Path(summary.path).name)
    yield _tag("p", headline(summary), kind="quiet")
    if parity is None:
        yield _tag("p", "Not verified.", kind="verdict open")
    else:
        verdict = f"In float32: {parity}" if outcome.shrinkage else str(parity)
        yield _tag("p", verdict, kind="verdict good" if parity.ok else "verdict bad")
    if outcome.shrinkage:
        yield _tag("p", outcome.shrinkage.describe(summary.bytes, byte_size), kind="verdict open")
    if not outcome.ok:
        yield from _divergence(outcome)
    yield from _errors_along_graph(outcome)

    ports = [("input", tensor) for tensor in summary.inputs] + [("output", tensor) for tensor in summary.outputs]
    rows = [(kind, tensor.name, tensor.type) for kind, tensor in ports]
    yield from _table("Signature", ("", "Name", "Type"), rows + [("bound", line, "") for line in bound_lines(summary)])
    conditions = [
        (each.where, each.text, f"{each.outcome}: {meaning}", each.detail)
        for name, meaning in _OUTCOMES.items()
        for each in dict.fromkeys(summary.conditions)
        if each.outcome == name
    ]
    yield from _table("Conditions", ("Where", "Python asked", "What became of it", ""), conditions)
    yield from _table("Runs", ("Input", "Provider", "Verdict", "Error", ""), _trials(parity))
    tensors = [(tensor.name, tensor.type, byte_size(tensor.bytes or 0)) for tensor in summary.largest_tensors]
    yield from _table("Largest tensors", ("Name", "Type", "Size"), tensors)
    yield _tag("h2", "Operators")
    yield _tag("p", ", ".join(f"{op} {count}" for op, count in summary.op_counts.items()))


def _trials(parity: ParityReport | None) -> Iterator[tuple[str, ...]]:
    if parity is None:
        return
    for trial in parity.trials:
        yield trial.label, trial.provider, trial.verdict, _number(trial.error), trial.detail


def _divergence(outcome: Outcome) -> Iterator[Element]:
    yield _tag("h2", "First divergence")
    fault = None if outcome.parity is None else outcome.parity.fault
    step = next((step for step in outcome.steps if step.status == "fault"), None)
    if fault and fault.origin:
        op, origin = fault.op, fault.origin
    elif step:
        op, origin = step.op, step.origin
    else:
        yield _tag("p", "No step could be singled out on the example; the runs below show the input that differs.")
        return
    yield _tag("p", _place(op, origin))
    numbers = range(max(origin.line - 3, 1), origin.line + 4)
    lines = {number: text for number in numbers if (text := linecache.getline(origin.file, number))}
    if lines:
        spans = (_tag("mark" if number == origin.line else "span", f"{number:>4}  {lines[number]}") for number in lines)
        yield _tag("pre", *spans)


def _errors_along_graph(outcome: Outcome) -> Iterator[Element]:
    measured = [step for step in outcome.steps if step.error is not None]
    yield _tag("h2", f"Error along the {'float32 ' if outcome.shrinkage else ''}graph")
    if not measured:
        yield _tag("p", "No step could be measured.", kind="quiet")
        return
    yield _plot(measured)
    worst = sorted((step for step in measured if step.error), key=lambda step: -(step.error or 0))[:5]
    rows = [(_place(step.op, step.origin), _number(step.error), step.note) for step in worst]
    yield from _table("Largest errors", ("Step", "Error", ""), rows)


def _plot(steps: Sequence[NodeError]) -> Element:
    """Errors on a log scale. The lowest line also holds exact results, and the highest everything beyond it."""

    def height(error: float) -> float:
        power = min(max(math.log10(error), _SMALLEST_POWER), 0) if error else _SMALLEST_POWER
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * power / _SMALLEST_POWER, 1)

    parts = []
    for power in range(_SMALLEST_POWER, 1):
        y = height(10.0**power)
        label = {_SMALLEST_POWER: f"\u2264 1e{power}", 0: "\u2265 1"}.get(power, f"1e{power}")
        parts += [_tag("line", x1=_LEFT, x2=_WIDTH, y1=y, y2=y), _tag("text", label, x=_LEFT - 8, y=y + 4)]
    for index, step in enumerate(steps):
        x = round(_LEFT + (_WIDTH - _LEFT) * (index + 0.5) / len(steps), 1)
        hint = _tag("title", f"{_place(step.op, step.origin)}: {_number(step.error)} {step.note}")
        parts.append(_tag("circle", hint, cx=x, cy=height(step.error or 0), r=3.5, kind=step.status))
    caption = f"{len(steps)} steps in the order in which they run on the example; point at one for its source line"
    parts.append(_tag("text", caption, x=_WIDTH, y=_HEIGHT - 8))
    return _tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")


def _place(op: str, origin: Origin) -> str:
    return op + (f" in {origin.module}" if origin.module else "") + (f" at {origin}" if origin.file else "")


def _number(error: float | None) -> str:
    """With a true minus sign, since a line may break at a hyphen."""
    if error is None:
        return ""
    return f"{error:.1e}".replace("-", "\u2212") if error else "0"


def _table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[Element]:
    yield _tag("h2", title)
    body = [_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows]
    table = _tag("table", _tag("tr", *(_tag("th", column) for column in columns)), *body)
    yield _tag("div", table, kind="scroll") if body else _tag("p", "None.", kind="quiet")


def _tag(tag: str, *children: Element | str, kind: str = "", **attributes: object) -> Element:
    """`children` are elements, or one text. `kind` is the CSS class."""
    element = Element(tag, {key: str(value) for key, value in attributes.items()} | ({"class": kind} if kind else {}))
    element.text = printable("".join(child for child in children if isinstance(child, str)).expandtabs(4))
    element.extend(child for child in children if not isinstance(child, str))
    return element
