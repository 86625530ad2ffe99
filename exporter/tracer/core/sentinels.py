"""Carries symbolic numbers through PyTorch's argument parser where it insists on plain ones."""

from __future__ import annotations

from exporter.tracer.core.retrace import Plan, Retracer, Site
from shape_inference import Expr, Number, algebra

_FIRST = -(2**40)


class Sentinels:
    """Recognisable plain numbers, each swapped back for its expression when the call reaches the dispatcher."""

    def __init__(self, plan: Plan, retracer: Retracer) -> None:
        self.pending: dict[float, Expr] = {}
        self._plan, self._retracer = plan, retracer
        self._line: Site = None

    def issue(self, x: Expr, line: Site) -> float:
        number = _FIRST - len(self.pending)
        self.pending[number], self._line = x, line
        return x.kind(number)

    def redeem(self, number: float) -> Number:
        """The expression that a number stands for, or the number itself."""
        if number not in self.pending:
            return number
        x = self.pending.pop(number)
        return algebra.to_float(x) if type(number) is float else x

    def require_redeemed(self) -> None:
        if self.pending:
            self._plan.plain_lines.add(self._line)
            self._retracer.now("PyTorch computes with a size before it dispatches the call")
