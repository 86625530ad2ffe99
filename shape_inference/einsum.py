"""Einsum equations."""

from __future__ import annotations

from collections.abc import Sequence

_ELLIPSIS_LABELS = "".join(map(chr, range(0x100, 0x140)))


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """One letter for each axis of each operand and of the result, with ellipses spelled out."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    widths = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    if not arrow:
        output = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))

    def spelled(term: str, width: int) -> str:
        return term.replace("...", _ELLIPSIS_LABELS[:width][::-1])

    return list(map(spelled, terms, widths)), spelled(output, max(widths))
