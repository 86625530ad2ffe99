"""Carries symbolic numbers through PyTorch's argument parser where it insists on plain ones."""

from __future__ import annotations

from exporter.tracer.core.retrace import Plan, Retracer, Site
from shape_inference import Expr, Number, algebra

_FIRST = -(2**40)


class Sentinels:
    """Recognisable plain numbers, each swapped back for its expression when the call reaches the dispatcher."""

    def __init__(self, plan: Plan, retracer: Retracer) -> None:
        self.issued: dict[float, Expr] = {}
        """Those of the running call. PyTorch repeats one that it takes for a list, such as a kernel's size."""
        self._unredeemed: set[float] = set()
        self._plan, self._retracer = plan, retracer
        self._line: Site = None

    def issue(self, x: Expr, line: Site) -> float:
        number = _FIRST - len(self.issued)
        self.issued[number], self._line = x, line
        self._unredeemed.add(number)
        return x.kind(number)

    def redeem(self, number: float) -> Number:
        """The expression that a number stands for, or the number itself."""
        if number not in self.issued:
            return number
        self._unredeemed.discard(number)
        x = self.issued[number]
        return algebra.to_float(x) if type(number) is float else x

    def require_redeemed(self) -> None:
        self.issued.clear()
        if self._unredeemed:
            self._plan.plain_lines.add(self._line)
            self._retracer.now("PyTorch computes with a size before it dispatches the call")
