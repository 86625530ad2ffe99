"""The object inside a `torch.SymInt`, on which PyTorch's C++ does its arithmetic and asks its questions."""

from __future__ import annotations

import builtins
import threading
from collections.abc import Callable

from exporter.errors import UnsupportedError
from exporter.tracer.core.context import Session, active, current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.proxies.operations import ARITHMETIC, COMPARISONS, UNARY, pin
from shape_inference import Expr, Number, algebra, evaluate, kind_of

_ERRORS_OF_CHECKS = (RuntimeError, IndexError, ValueError)
"""Those of `torch._check` and its like."""


def refuse_other_threads(session: Session | None, tracing_thread: int) -> None:
    """What another thread computes from a number would be frozen."""
    if session is not None and session.is_tracing and threading.get_ident() != tracing_thread:
        session.refusal = UnsupportedError(
            "The model hands a size, or a number from a tensor, to another thread, where it cannot be traced. "
            "Do that work in the calling one."
        )
        raise session.refusal


class SymNode:
    """An expression, behind the interface of PyTorch's own `SymNode`."""

    shape_env = None
    unchecked_at: Site = None
    """For an integer that may not fit in 64 bits, the place at which a check of that was left out."""

    def __init__(self, expr: Number) -> None:
        self.expr = expr
        ctx = active.context
        self._session = ctx.session if ctx else None
        self._numbers = ctx.recorder.numbers if ctx else {}
        self._thread = threading.get_ident()

    def current(self) -> Number:
        """The expression, for a use that needs it to fit in 64 bits."""
        x = self.exact()
        if self.unchecked_at is not None and isinstance(x, Expr):
            current().plan.plain_lines.add(self.unchecked_at)
            current().retracer.now("a power may not fit in 64 bits")
        return x

    def exact(self) -> Number:
        """The expression. A number that outlives its export, in some cache, is the plain number that it was."""
        if active.context is not None and active.context.session is self._session:
            return self.expr
        refuse_other_threads(self._session, self._thread)
        return evaluate(self.expr, self._numbers)

    @acts_for_model
    def __getattr__(self, name: builtins.str) -> Callable[..., object]:
        short = name.removeprefix("int_").removeprefix("float_").removesuffix("_by_natural")
        short = {"sym_and": "and", "sym_or": "or"}.get(short, short)
        if binary := ARITHMETIC.get(short) or COMPARISONS.get(short):
            return lambda other: SymNode(binary(self.current(), other.current()))
        if short in UNARY:
            return lambda: SymNode(UNARY[short](self.current()))
        if name in ("wrap_int", "wrap_float", "wrap_bool"):
            return SymNode
        if name in ("is_int", "is_float", "is_bool", "is_nested_int"):
            return lambda: kind_of(self.expr).__name__ == name[3:]
        if name in ("guard_bool", "guard_size_oblivious", "bool_"):
            return lambda *_: current().conditions.decide(algebra.to_bool(self.current()))
        raise AttributeError(name)

    def guard_int(self, *_: object) -> float:
        """PyTorch wants a plain number. Its argument parser gets a sentinel, which is swapped back at dispatch."""
        ctx, x = current(), self.current()
        is_native = ctx.interception.is_native
        if isinstance(x, Expr) and not is_native and (line := ctx.line) not in ctx.plan.plain_lines:
            return ctx.sentinels.issue(x, line)
        return ctx.conditions.pin(x, "PyTorch needs a plain number here", try_rewriting=not is_native)

    guard_float = guard_int

    def int_(self) -> float:
        return pin(self.current(), "PyTorch")

    def guard_or_false(self, *_: object) -> bool:
        return self._guard_or(False)

    def guard_or_true(self, *_: object) -> bool:
        return self._guard_or(True)

    def _guard_or(self, default: bool) -> bool:
        ctx, condition = current(), algebra.to_bool(self.current())
        if ctx.autograd and ctx.autograd.takes_general_path() and ctx.recorder.facts.settle(condition) is None:
            return default
        return ctx.conditions.decide(condition)

    def expect_true(self, *_: object) -> bool:
        ctx, condition = current(), algebra.to_bool(self.current())
        if ctx.autograd and ctx.autograd.takes_general_path():
            return ctx.autograd.expect(condition)
        if not ctx.conditions.regions[-1].is_operator and any(map(ctx.catching.is_caught, _ERRORS_OF_CHECKS)):
            return ctx.conditions.decide(condition)
        return ctx.conditions.require(condition)

    def statically_known_true(self, *_: object) -> bool:
        return current().recorder.facts.settle(algebra.to_bool(self.current())) is True

    def maybe_as_int(self) -> int | None:
        return self.expr if type(self.expr) is int else None

    def has_hint(self) -> bool:
        return True

    def is_constant(self) -> bool:
        return False

    def clone(self) -> SymNode:
        return self

    def str(self) -> builtins.str:
        return repr(self.expr)
